"""The mount-shift detector, in the search loop."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from activesearch.clock import VirtualClock
from activesearch.geometry import Lens, Rig
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.planning.policy import Plan
from activesearch.planning.settings import SearchSettings
from activesearch.scheduling.settings import PatrolSettings
from activesearch.zones.zone import Zone
from activesearch_sim.ideal_camera import TIMINGS, IdealCamera
from activesearch_sim.scenes.coast import Coast
from activesearch_sim.scenes.rendering import Panorama
from tests.camera.virtual_cameras import create_in_process_camera
from tests.pipeline.synthetic_scene import BACKGROUND_IMAGE, FakeRecognizer, StepRecorder, SyntheticScene

IGNORE_ZONE = Zone(kind="ignore", pan=(20, 25), tilt=(0, 5))


class FinishedPolicy:
    """A policy with nothing to zoom in on, so that the patrol takes only wide frames."""

    def process_wide_frame(self, frame):
        pass

    def apply_observations(self, observations):
        pass

    def plan_views(self, current_pose, pending):
        return Plan((current_pose,), 0.0, True)


class ShiftingCamera(IdealCamera):
    """From `shift_time` on, its mount is turned by `shift_deg` degrees."""

    shift_deg, shift_time = 0.0, 20.0

    async def capture_frame(self, pose):
        shift_deg = self.shift_deg * (self.clock.now() > self.shift_time)
        frame = await super().capture_frame(pose._replace(pan=pose.pan + shift_deg))
        return replace(frame, pose=pose)


def create_search(camera, zones, duration_s):
    recognizer, settings = FakeRecognizer(lambda look: []), SearchSettings(max_seconds=duration_s)
    return SearchLoop(
        camera, recognizer, settings, policy=FinishedPolicy(), patrol=PatrolSettings(), zones=zones
    )


async def run_patrol(scene, zones, duration_s, shift_deg=0.0, width=320):
    camera = ShiftingCamera(
        scene, Rig(Lens(width, width * 9 // 16, 60, 2), TIMINGS["typical"]), VirtualClock()
    )
    camera.shift_deg = shift_deg
    return await StepRecorder.record_run(
        create_search(camera, zones, duration_s), lambda step: getattr(step, "state", "") == "paused"
    )


def build_panorama(edit_image):
    image = BACKGROUND_IMAGE.copy()
    edit_image(image)
    return Panorama(image)


def draw_fence(image):
    """Repeat a strip of 4° over the lower half."""
    image[700:] = np.tile(image[700:, :32], (1, 90, 1))


async def test_shift_is_detected_when_another_view_has_no_landmarks(tmp_path):
    class CalmSea(Coast):
        def render(self, lens, pose, time=0.0):
            image = super().render(lens, pose, time)
            return np.full_like(image, 90) if pose.tilt < -30 else image

    def shift_mount(step):
        if device.clock.now() > 25 and not shift_times:
            device.head.mount_offset = 7.0, 0.0
            shift_times.append(device.clock.now())
        return getattr(step, "state", "") == "paused"

    (camera, device), shift_times = create_in_process_camera(tmp_path, scene=CalmSea()), []
    zones = [Zone(kind="search", pan=(-15, 15), tilt=tilt) for tilt in [(-10, 10), (-55, -45)]]
    steps = await StepRecorder.record_run(create_search(camera, zones, 120), shift_mount)
    assert steps[-1].state == "paused"
    assert "the mount has moved" in steps[-1].detail
    assert len([look for look in steps.looks if look.frame.time > shift_times[0]]) <= 2


async def test_shift_is_detected_behind_text_overlay():
    def draw_overlay(image, time):
        image[:16] = 0
        return cv2.putText(image, "2030-06-01 Quay 12:34:56 CAM 7 #8", (2, 13), 0, 0.5, (255, 255, 255))

    steps = await run_patrol(SyntheticScene(postprocess=draw_overlay), [IGNORE_ZONE], 60, shift_deg=7)
    assert steps.states[-1] == "paused"


@pytest.mark.parametrize("shift_deg", [0, 8])
async def test_repeating_texture_neither_causes_nor_hides_shift(shift_deg):
    zones = [Zone(kind="search", pan=(-40, 40), tilt=(-10, 5))]
    steps = await run_patrol(build_panorama(draw_fence), zones, 60, shift_deg)
    assert steps.states[-1] == ("paused" if shift_deg else "done")


@pytest.mark.parametrize("land_tilt_range", [(40, 50), (-60, -50)], ids=["water", "clouds"])
async def test_moving_scenery_does_not_pause(land_tilt_range):
    steps = await run_patrol(Coast(land_tilt_range=land_tilt_range), [IGNORE_ZONE], 200, width=640)
    assert steps.states[-1] == "done"
    assert len(steps.looks) > 20
