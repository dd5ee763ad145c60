"""Files that a release wrote, in `stored/FORMAT`, must load in every later one. Never regenerate them."""

import shutil
from contextlib import closing

import pytest

from activesearch.camera.calibration import load_calibration
from activesearch.camera.device import MotorPosition
from activesearch.models.store import read_metadata
from activesearch.perceive.classic import Classic
from activesearch.planning import site_memory_store
from activesearch.service.history import ObjectHistory
from activesearch.service.journal import Journal
from activesearch.service.settings import StoreSettings
from activesearch.zones.zone import Zone
from tests.common import ROOT
from tests.pipeline.synthetic_scene import (
    BACKGROUND_IMAGE,
    StepRecorder,
    SyntheticScene,
    create_camera,
    create_patrol,
)

DOOR = Zone(name="Door", kind="privacy", pan=(-25, -20), tilt=(0, 5))


@pytest.fixture
def state_directory(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/1", tmp_path / "state")


async def test_stored_events_feedback_and_pause_state_load(state_directory):
    with closing(Journal(state_directory, StoreSettings())) as journal:
        events, last_seq = await journal.read_events_after(0)
        assert [(event.topic, event.object, event.text) for event in events] == [
            ("object.new", "o1", "Größe"),
            ("object.new", "o2", None),
            ("object.gone", "o2", None),
        ]
        assert all(event.crop.startswith(b"\xff\xd8") for event in events)
        assert last_seq == 3
        assert journal.store.read_present_events() == events[:1]
        assert journal.store.get_metadata("paused") == 1
        assert (await ObjectHistory(journal).get_object("o1")).is_target


def test_stored_calibration_and_landmarks_load(state_directory):
    calibration = load_calibration(state_directory)
    assert calibration.to_pose(MotorPosition(0.5, 0.2, 1)) == pytest.approx((90, -24, 10))
    assert calibration.id == "first"
    assert len(calibration.reference_landmarks.rays) == 20
    assert calibration.build_rig().lens.hfov == pytest.approx(60)


async def test_stored_zones_and_site_memory_load(state_directory):
    search = create_patrol(
        create_camera(SyntheticScene(lambda time: [(10, -5, 1.5)])),
        30,
        state_directory=state_directory,
        zones=[DOOR],
        features="classic",
    )
    assert search.zone_store.operator_zones == (Zone(name="Pier", kind="prefer", pan=(5, 15), tilt=(-8, 0)),)
    context = site_memory_store.MemoryContext(calibration="", features="classic", privacy=repr([DOOR]))
    memory = site_memory_store.load_memory(state_directory, context, lambda calibration_id, box: box)
    assert len(memory.background_frames) == 1
    assert len(memory.evidence[""]) > 0
    assert memory.detections["pan"] == pytest.approx([10], abs=0.3)
    assert len((await StepRecorder.record_run(search)).get_events("new")) == 1


def test_stored_fitted_file_and_model_metadata_load(state_directory):
    extractor = Classic(state_directory / "fitted.json")
    assert (extractor.extract_features(BACKGROUND_IMAGE[:360, :640]).prior > 0).all()
    assert read_metadata(state_directory).kind == "features"
