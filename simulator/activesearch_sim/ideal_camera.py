"""A `Camera` that renders a scene, and models only timing and aim error."""

import math
from collections import deque
from typing import Literal, NamedTuple

import numpy as np

from activesearch.camera.protocol import Frame
from activesearch.clock import Clock
from activesearch.errors import InputError
from activesearch.geometry import Lens, Pose, Rig, Timing
from activesearch.recognize.protocol import Look
from activesearch_sim.scenes.rendering import PinholeGeometry, Scene

TimingPreset = Literal["fast", "typical", "budget"]

# Zoom times are for the full range of a 25× lens. The dwell is command delay + focus time + stream delay.
TIMINGS: dict[str, Timing] = {
    "fast": Timing(400, 300, 1.5 / math.log(25), 0.05 + 0.3 + 0.15),
    "typical": Timing(80, 80, 3.6 / math.log(25), 0.15 + 0.8 + 0.3),
    "budget": Timing(40, 25, 8 / math.log(25), 0.3 + 2 + 0.8),
}
AIM_ERRORS: dict[str, float] = {"fast": 0.1, "typical": 0.2, "budget": 1.0}
"""The standard deviation per axis of each preset, in degrees."""
_DEFAULT_HFOV, _DEFAULT_HEIGHT_RATIO = 60.0, 9 / 16
_POSE_ERROR_SIGMAS = 2.0
_CAPTURE_HISTORY_LENGTH = 64


def build_rig(
    scene: Scene | PinholeGeometry,
    sensor_width: int = 640,
    max_zoom: float | None = 10.0,
    timing: str = "typical",
    aim_error: float = 0.0,
) -> Rig:
    """Return a rig whose wide view is the whole of a pinhole scene, or 60° at 16:9 of any other scene.

    If `max_zoom` is None, it is the zoom at which one scene pixel spans two frame pixels.
    """
    hfov, height_ratio = _DEFAULT_HFOV, _DEFAULT_HEIGHT_RATIO
    if isinstance(scene, PinholeGeometry):
        hfov, height_ratio = scene.lens.hfov, scene.lens.height / scene.lens.width
        if not 1 / 16 <= height_ratio <= 4:
            raise InputError(
                f"an image of {scene.lens.width}×{scene.lens.height} is too narrow to be a camera's view; "
                "crop it to an aspect ratio between 16:1 and 1:4"
            )
    height = max(1, round(sensor_width * height_ratio))
    if max_zoom is None:
        max_zoom = max(1.0, round(2 * scene.focal / Lens(sensor_width, height, hfov).get_focal_length(), 1))
    return Rig(Lens(sensor_width, height, hfov, max_zoom), TIMINGS[timing], scene.limits, aim_error)


class CaptureTruth(NamedTuple):
    """The true pose of a frame, and its scene time in seconds."""

    pose: Pose
    time: float


class _CaptureRecord(NamedTuple):
    image_id: int
    commanded_pose: Pose
    truth: CaptureTruth


class IdealCamera:
    """Each move ends with a Gaussian error of `rig.aim_error`. Frames report only the commanded pose.

    With `is_settled`, it starts at rest on the wide view, so a first frame there needs no dwell.
    """

    def __init__(self, scene: Scene, rig: Rig, clock: Clock, seed: int = 0, is_settled: bool = False) -> None:
        self.scene, self.rig, self.clock = scene, rig, clock
        self.pose = Pose()
        """The latest commanded pose."""
        self.travel_deg = 0.0
        """The total rotation of the pan and tilt motors."""
        self.motor_s = 0.0
        """The total time during which any motor ran, including the zoom motor."""
        self._true_pose, self._is_settled = self.pose, is_settled
        self._start_time = clock.now()
        self._rng = np.random.default_rng(seed)
        self._captures: deque[_CaptureRecord] = deque(maxlen=_CAPTURE_HISTORY_LENGTH)

    async def capture_frame(self, pose: Pose) -> Frame:
        rig = self.rig
        pose = rig.clamp(pose)
        if pose == self.pose and self._captures:
            next_frame_time = self._start_time + self._captures[0].truth.time + rig.timing.frame_interval_s
            await self.clock.sleep(max(next_frame_time - self.clock.now(), 0))
        elif pose != self.pose or not self._is_settled:
            await self._move_to(pose)
        now = self.clock.now()
        truth = CaptureTruth(self._true_pose, now - self._start_time)
        image = self.scene.render(rig.lens, truth.pose, truth.time)
        self._captures.appendleft(_CaptureRecord(id(image), pose, truth))
        return Frame(image, pose, now, _POSE_ERROR_SIGMAS * rig.aim_error)

    async def _move_to(self, pose: Pose) -> None:
        rig = self.rig
        look_time_s = float(rig.compute_look_time(self.pose, pose))
        await self.clock.sleep(look_time_s)
        pan_travel_deg = float(rig.limits.compute_pan_travel(self.pose.pan, pose.pan))
        self.travel_deg += pan_travel_deg + abs(pose.tilt - self.pose.tilt)
        self.motor_s += look_time_s - rig.timing.dwell_s
        if pose != self.pose:
            pan_error, tilt_error = self._rng.normal(0, rig.aim_error, 2).tolist()
            self.pose, self._true_pose = pose, Pose(pose.pan + pan_error, pose.tilt + tilt_error, pose.zoom)

    def get_capture_truth(self, frame: Frame | Look) -> CaptureTruth:
        """Return the true pose and time of a recent frame. Only oracles and scoring may call this.

        The frame is matched by image identity or by pose, since masking replaces the image and registration
        replaces the pose. Of equal matches, the newest wins.
        """

        def count_matches(capture: _CaptureRecord) -> int:
            return (capture.commanded_pose == frame.pose) + (capture.image_id == id(frame.image))

        return max(self._captures, key=count_matches).truth

    async def close(self) -> None:
        """Do nothing, since there is no device."""
