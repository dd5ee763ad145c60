"""No file written while a privacy zone is in force holds anything derived from inside it."""

import asyncio
import json
import threading
import time

import numpy as np
import pytest

from activesearch import files
from activesearch.camera.landmarks import Landmarks
from activesearch.camera.protocol import CameraUnavailable
from activesearch.clock import RealClock, VirtualClock
from activesearch.errors import InputError
from activesearch.geometry import Pose, to_angles
from activesearch.pipeline.outputs import LoopStatus
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.pipeline.site_state import SiteState
from activesearch.planning.settings import SearchSettings
from activesearch.tracking.events import TrackEvent
from activesearch.zones.zone import Zone
from activesearch_sim.ideal_camera import IdealCamera, build_rig
from tests.common import ROOT
from tests.pipeline.synthetic_scene import (
    FakeRecognizer,
    StepRecorder,
    SyntheticScene,
    create_camera,
    create_patrol,
)

PRIVACY_ZONE = Zone(kind="privacy", pan=(5, 15), tilt=(-5, 5))
SCENE = SyntheticScene(lambda time: [(10, 0, 6), (-20, 0, 6)])


def read_landmarks(state_directory):
    views = json.loads((state_directory / "zones.json").read_text())["landmarks"]
    return [Landmarks.from_base64(encoded) for landmark_sets in views.values() for encoded in landmark_sets]


def read_memory_rows(state_directory, prefix):
    with np.load(state_directory / "memory.npz") as file:
        return [row for name in file if name.startswith(prefix) for row in file[name]]


def count_private_rows(state_directory):
    rows = read_memory_rows(state_directory, ("finds", "evidence"))
    return sum(bool(PRIVACY_ZONE.contains_direction(row["pan"], row["tilt"], 0.5)) for row in rows)


def count_private_landmarks(state_directory):
    landmark_sets = read_landmarks(state_directory)
    directions = [to_angles(landmarks.rays) for landmarks in landmark_sets]
    return sum(PRIVACY_ZONE.contains_direction(pans, tilts, 3).sum() for pans, tilts in directions)


async def test_stored_landmarks_do_not_depend_on_private_pixels(tmp_path):
    encoded_by_run = []
    for squares in [], [(7, 3, 3), (13, -3, 3)]:
        state_directory, scene = (
            tmp_path / str(len(squares)),
            SyntheticScene(lambda time, squares=squares: squares),
        )
        await StepRecorder.record_run(
            create_patrol(create_camera(scene), 1, zones=[PRIVACY_ZONE], state_directory=state_directory)
        )
        assert count_private_landmarks(state_directory) == 0
        encoded_by_run.append([landmarks.to_base64() for landmarks in read_landmarks(state_directory)])
    assert encoded_by_run[0] == encoded_by_run[1] != []


@pytest.mark.parametrize("is_operator_zone", [False, True])
async def test_new_zone_removes_earlier_landmarks_and_memory(tmp_path, is_operator_zone):
    ignore_zone = Zone(kind="ignore", pan=(100, 110), tilt=(0, 5))
    await StepRecorder.record_run(
        create_patrol(create_camera(SCENE), 4, zones=[ignore_zone], state_directory=tmp_path)
    )
    assert count_private_rows(tmp_path) > 0
    assert count_private_landmarks(tmp_path) > 0
    search = create_patrol(
        create_camera(SCENE),
        4,
        zones=[ignore_zone] + [PRIVACY_ZONE] * (not is_operator_zone),
        state_directory=tmp_path,
    )
    search.set_operator_zones([PRIVACY_ZONE] * is_operator_zone)
    await StepRecorder.record_run(search, lambda step: True)
    assert (count_private_rows(tmp_path), count_private_landmarks(tmp_path)) == (0, 0)
    assert read_memory_rows(tmp_path, "finds")


async def test_zone_set_just_before_stop_applies_to_last_save(tmp_path):
    search = create_patrol(create_camera(SCENE), 60, state_directory=tmp_path)
    await StepRecorder.record_run(
        search,
        lambda step: isinstance(step, TrackEvent) and (search.set_operator_zones([PRIVACY_ZONE]) or True),
    )
    assert count_private_rows(tmp_path) == 0
    assert read_memory_rows(tmp_path, "jpeg") == []


async def test_zone_applies_during_camera_backoff(tmp_path):
    class BackoffClock(VirtualClock):
        async def sleep(self, seconds):
            await (RealClock().sleep(seconds) if seconds > 1000 else super().sleep(seconds))

    class FailingCamera(IdealCamera):
        failure_count = 0

        async def capture_frame(self, pose):
            if self.clock.now() > 4:
                self.failure_count += 1
                raise CameraUnavailable("rebooting", 3600)
            return await super().capture_frame(pose)

    def set_zones_during_backoff(step):
        if step == LoopStatus("waiting", "rebooting"):
            asyncio.get_running_loop().call_later(0.1, search.set_operator_zones, [PRIVACY_ZONE])
            deadline.reschedule(asyncio.get_running_loop().time() + 20)
        if is_gone := isinstance(step, TrackEvent) and step.kind == "gone":
            assert count_private_rows(tmp_path) == 0
        return is_gone

    camera = create_camera(SCENE, camera_class=FailingCamera, clock=BackoffClock())
    search = create_patrol(camera, 60, state_directory=tmp_path)
    async with asyncio.timeout(None) as deadline:
        steps = await StepRecorder.record_run(search, set_zones_during_backoff)
    assert (round(steps[-1].angular_box.pan), camera.failure_count) == (10, 1)


async def test_replace_zones_masks_at_once_and_does_not_block(tmp_path):
    camera = create_camera(SCENE)
    search, frame = create_patrol(camera, 5, state_directory=tmp_path), await camera.capture_frame(Pose())
    zones = [
        PRIVACY_ZONE,
        *(Zone(kind="ignore", pan=(index / 2, index / 2 + 0.3), tilt=(20, 21)) for index in range(60)),
    ]
    start_time = time.thread_time()
    edit = search.replace_zones(zones)
    assert not search.mask_frame(frame).image[67, 157].any()
    await edit
    assert time.thread_time() - start_time < 0.1
    assert search.zone_store.operator_zones == tuple(zones)


async def test_rejected_zones_are_rolled_back(tmp_path):
    search = create_patrol(create_camera(SCENE), 5, state_directory=tmp_path)
    with pytest.raises(InputError, match="nothing is monitored"):
        await search.replace_zones([PRIVACY_ZONE, Zone(kind="search", pan=(6, 8), tilt=(0, 1))])
    assert (search.zone_store.all_zones, search.zone_store.privacy.is_active) == ((), False)


async def test_last_save_waits_for_running_thread(tmp_path, monkeypatch):
    is_applying, is_released, is_write_concurrent = threading.Event(), threading.Event(), []
    is_saved, apply_result, write_atomic = threading.Event(), SiteState.apply_result, files.write_atomic

    def apply_result_slowly(*args):
        is_applying.set()
        is_released.wait(30)
        return apply_result(*args)

    def record_write(path, data):
        is_write_concurrent.append(not is_released.is_set())
        write_atomic(path, data)
        is_saved.set()

    search = create_patrol(create_camera(SCENE), 60, state_directory=tmp_path)
    monkeypatch.setattr(SiteState, "apply_result", apply_result_slowly)
    monkeypatch.setattr(files, "write_atomic", record_write)
    task = asyncio.create_task(StepRecorder.record_run(search))
    await asyncio.to_thread(is_applying.wait, 30)
    task.cancel()
    await asyncio.wait([task])
    is_released.set()
    await asyncio.to_thread(is_saved.wait, 30)
    assert is_write_concurrent == [False]


async def test_evidence_is_dropped_when_fitted_file_changes(tmp_path):
    fitted_path, state_directory = tmp_path / "fitted.json", tmp_path / "state"
    fields = json.loads((ROOT / "tests/stored/1/fitted.json").read_text())
    fitted_path.write_text(json.dumps(fields))

    def create_search():
        return SearchLoop(
            create_camera(SCENE),
            FakeRecognizer(),
            SearchSettings(max_looks=1, fitted=fitted_path),
            state_directory=state_directory,
        )

    await StepRecorder.record_run(create_search())
    create_search()
    assert read_memory_rows(state_directory, "evidence")
    fields["kernel"]["look"] *= 0.5
    fitted_path.write_text(json.dumps(fields))
    create_search()
    assert not read_memory_rows(state_directory, "evidence")
    assert read_memory_rows(state_directory, "finds")


async def test_landmarks_of_deleted_views_are_dropped(tmp_path):
    for pan in 0, 70, 140:
        camera = IdealCamera(SCENE, build_rig(SCENE, 240, 1), VirtualClock())
        zones = [Zone(kind="search", pan=(pan - 5, pan + 5), tilt=(-5, 5))]
        await StepRecorder.record_run(create_patrol(camera, 1, zones=zones, state_directory=tmp_path))
    assert len(read_landmarks(tmp_path)) == 1
