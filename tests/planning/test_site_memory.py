"""The site memory: its file, its limits and its effect on a search."""

import numpy as np
import pytest

from activesearch.errors import InputError
from activesearch.geometry import AngularBox, Pose
from activesearch.perceive.extractor import FeatureMaps
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.planning import site_memory, site_memory_store
from activesearch.planning.settings import SearchSettings
from activesearch.zones.zone import Zone
from tests.pipeline.synthetic_scene import (
    BACKGROUND_IMAGE,
    FakeRecognizer,
    StepRecorder,
    SyntheticScene,
    create_camera,
    create_patrol,
)

CONTEXT = site_memory_store.MemoryContext(calibration="", features="learnt", privacy="[]")


def load_memory(state_directory, transform_box=lambda calibration_id, box: box, **context_changes):
    context = CONTEXT.model_copy(update=context_changes)
    return site_memory_store.load_memory(state_directory, context, transform_box)


async def count_looks_to_detection(state_directory, pan, tilt):
    """Search for one target that is invisible in the first wide frame."""
    scene = SyntheticScene(
        lambda time: [(pan, tilt, 1.0)],
        lambda frame, time: frame if time > 2 else BACKGROUND_IMAGE[:135, :240],
    )
    settings = SearchSettings(max_targets=1, max_looks=400)
    search = SearchLoop(create_camera(scene), FakeRecognizer(), settings, state_directory=state_directory)
    [event] = (await StepRecorder.record_run(search)).get_events("new")
    return event.look_id


async def test_restart_searches_past_detections_first_and_still_finds_new_location(tmp_path):
    cold_count, *_, warm_count = [await count_looks_to_detection(tmp_path, 24, -12) for _ in range(3)]
    assert warm_count <= 3 < cold_count
    assert await count_looks_to_detection(tmp_path, -20, 9) > warm_count


async def test_load_keeps_only_parts_valid_in_new_context(tmp_path):
    await count_looks_to_detection(tmp_path, 5, 0)
    original = load_memory(tmp_path)
    assert (len(original.detections), len(original.background_frames), len(original.evidence)) == (1, 1, 1)
    shifted = load_memory(tmp_path, lambda _, box: box._replace(pan=box.pan + 7), calibration="new")
    assert shifted.detections["pan"] == pytest.approx(original.detections["pan"] + 7)
    assert shifted.background_frames == []
    assert not len(load_memory(tmp_path, lambda _, box: None, calibration="new").detections)
    assert not load_memory(tmp_path, features="deep").evidence


@pytest.mark.parametrize("is_operator_zone", [False, True])
async def test_new_privacy_zone_immediately_deletes_stored_frames(tmp_path, is_operator_zone):
    def read_frames():
        with np.load(tmp_path / site_memory_store.FILE_NAME) as file:
            return {file[name].tobytes() for name in file if name.startswith("jpeg")}

    def assert_old_frames_deleted(step):
        assert not old_frames & read_frames()

    await StepRecorder.record_run(create_patrol(create_camera(SyntheticScene()), 5, state_directory=tmp_path))
    old_frames, zones = read_frames(), [Zone(kind="privacy", pan=(5, 15), tilt=(-5, 5))]
    assert old_frames
    config_zones, operator_zones = ([], zones) if is_operator_zone else (zones, [])
    search = create_patrol(create_camera(SyntheticScene()), 5, state_directory=tmp_path, zones=config_zones)
    search.set_operator_zones(operator_zones)
    await StepRecorder.record_run(search, assert_old_frames_deleted)


def test_memory_is_bounded():
    memory = site_memory.SiteMemory()
    feature_maps = FeatureMaps(np.ones((4, 4, 1), np.float32), np.ones(1), np.ones((4, 4, 1)))
    for index in range(600):
        memory.add_detection(AngularBox(index / 10, 0, 1, 1), 10)
    for pan in [0] * 30 + [*range(1, 100)]:
        memory.apply_novelty(Pose(pan), BACKGROUND_IMAGE[:16, :640], feature_maps)
        first_view_count = sum(view == Pose() for view, _ in memory.background_frames)
        assert first_view_count <= site_memory.MAX_BACKGROUND_FRAMES_PER_VIEW
    assert len(memory.detections) == site_memory.MAX_DETECTIONS
    assert len(memory.background_frames) == site_memory.MAX_BACKGROUND_FRAMES


@pytest.mark.parametrize("remaining_fraction", [0, 0.5])
def test_corrupt_file_is_renamed_and_newer_format_is_rejected(tmp_path, remaining_fraction):
    path = tmp_path / site_memory_store.FILE_NAME
    site_memory_store.save_memory(site_memory.SiteMemory(), tmp_path, CONTEXT)
    truncated = path.read_bytes()[: int(remaining_fraction * path.stat().st_size)]
    path.write_bytes(truncated)
    assert not len(load_memory(tmp_path).detections)
    assert (tmp_path / "memory.npz.damaged").read_bytes() == truncated
    np.savez(path, format=2)
    with pytest.raises(InputError, match="format 2; upgrade"):
        load_memory(tmp_path)
