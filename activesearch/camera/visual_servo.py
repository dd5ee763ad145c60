"""The `Camera` implementation for heads with only relative or timed moves, positioned by visual servoing."""

import asyncio
import math
from typing import NamedTuple

from activesearch.camera.calibrated import CalibratedCamera
from activesearch.camera.calibration import Axis
from activesearch.camera.device import MotorPosition
from activesearch.camera.landmarks import FEATURE_IMAGE_WIDTH, Landmarks
from activesearch.camera.move_profiler import MoveProfile, profile_move
from activesearch.camera.protocol import CaptureFailed, Frame
from activesearch.geometry import Image, Pose, compute_angular_distance

_MAX_CORRECTION_COUNT = 4
_MAX_RELOCALIZATION_VIEWS = 8
_SEARCH_RADIUS_DEG, _RELOCALIZATION_RADIUS_DEG = 15, 120
_MAX_LOCALIZATION_ERROR_DEG = 1
_LOCALIZATION_RETRY_S = 10
_NEGLIGIBLE_COAST_DEG = 0.3
_MIN_MOVE_DEG = 0.1
_BACK_OFF_DEG = 2


class _LocalizedImage(NamedTuple):
    pose: Pose
    image: Image
    received_time: float


class VisualServoCamera(CalibratedCamera):
    """Pans and tilts only at zoom 1, where landmarks give its pose, and zooms in after arriving.

    It returns a frame only if the direction was estimated from an image.
    """

    _current_pose: Pose | None = None
    """The last pose estimated from landmarks, or None if the pose is unknown."""

    async def park(self, pose: Pose) -> None:
        """Capture a frame at `pose`: without absolute moves, reaching it requires image feedback."""
        await self.capture_frame(pose)

    async def _run_test_move(self, start: Pose, end: Pose) -> tuple[MoveProfile, MoveProfile]:
        controller, zoom_curve = self._controller, self._calibration.zooms
        controller.position = controller.position._replace(zoom=zoom_curve[-1][0])
        zoom_out = await profile_move(controller, controller.position._replace(zoom=zoom_curve[0][0]))
        self._current_pose = None
        pan_delta = (end.pan - start.pan) / self._calibration.pan.scale
        target = controller.position._replace(pan=controller.position.pan + pan_delta)
        return zoom_out, await profile_move(controller, target)

    async def _move_and_capture(self, pose: Pose) -> Frame:
        controller, calibration, lens = self._controller, self._calibration, self.rig.lens
        start_pose, self._current_pose = self._current_pose, None
        zoomed_out = controller.position._replace(zoom=calibration.zooms[0][0])
        tolerance_deg = max(0.1 * lens.get_fov(pose.zoom)[1], 1.5 * calibration.aim_error)
        current_pose, image, received_time = await self._move_and_localize(
            zoomed_out, start_pose or Pose(), is_lost=start_pose is None, is_zoom_only=True
        )
        for _ in range(_MAX_CORRECTION_COUNT):
            if compute_angular_distance(current_pose, pose) < tolerance_deg:
                break
            current_pose, image, received_time = await self._correct_direction(current_pose, pose)
        registration_error, error_bound = 0.0, 0.3 + self._compute_zoom_error(1)
        if pose.zoom > 1:
            self._reference = None
            current_pose = current_pose._replace(zoom=pose.zoom)
            target = controller.position._replace(zoom=calibration.to_position(pose).zoom)
            capture = (await self._capture_settled_image(target, current_pose)).capture
            image, received_time = await asyncio.to_thread(self._rectify, capture, pose.zoom), capture.time
            zoom_error_deg = self._compute_zoom_error(pose.zoom)
            registration_error = lens.hfov / FEATURE_IMAGE_WIDTH + 2 * zoom_error_deg / 5
            error_bound += zoom_error_deg
        self._current_pose = current_pose
        capture_time = received_time - self._settler.timing.delay_s
        return Frame(image, current_pose, capture_time, error_bound, registration_error)

    async def _correct_direction(self, current_pose: Pose, target_pose: Pose) -> _LocalizedImage:
        """Pan and tilt by the difference between the poses, and localize the resulting wide frame."""
        calibration, limits = self._calibration, self.rig.limits
        pan_error_deg = limits.clamp_pan(target_pose.pan) - limits.clamp_pan(current_pose.pan)
        first_pan, second_pan = _split_move(calibration.pan, pan_error_deg)
        first_tilt, second_tilt = _split_move(calibration.tilt, target_pose.tilt - current_pose.tilt)
        position = self._controller.position
        if first_pan or first_tilt:
            position = position._replace(pan=position.pan + first_pan, tilt=position.tilt + first_tilt)
            distances = await self._controller.start_move(position)
            await self.clock.sleep(calibration.pace.compute_travel_time(distances))
        position = position._replace(pan=position.pan + second_pan, tilt=position.tilt + second_tilt)
        return await self._move_and_localize(position, target_pose)

    async def _move_and_localize(
        self, target: MotorPosition, assumed_pose: Pose, is_lost: bool = False, is_zoom_only: bool = False
    ) -> _LocalizedImage:
        """Move to `target`, and estimate the pose of a wide frame from landmarks near `assumed_pose`.

        If `is_lost`, pan alternately to each side until a view is recognised.
        """
        assumed_pose, lens = assumed_pose._replace(zoom=1.0), self.rig.lens
        search_radius_deg = _RELOCALIZATION_RADIUS_DEG if is_lost else _SEARCH_RADIUS_DEG
        for view_index in range(_MAX_RELOCALIZATION_VIEWS if is_lost else 1):
            self._reference = None
            if is_lost or not is_zoom_only:
                self._last_pose = None
            capture = (await self._capture_settled_image(target, assumed_pose)).capture
            image = await asyncio.to_thread(self._rectify, capture, 1)
            landmarks = await asyncio.to_thread(Landmarks.from_image, image, lens, assumed_pose)
            estimate = await asyncio.to_thread(
                self._keyframe_map.localize_wide_frame, landmarks, assumed_pose, search_radius_deg
            )
            if estimate and estimate.error_deg < _MAX_LOCALIZATION_ERROR_DEG:
                self._set_reference(capture)
                self._keyframe_map.add_keyframe(image, landmarks, assumed_pose, estimate.pose)
                return _LocalizedImage(estimate.pose, image, capture.time)
            pan_step_deg = (-1) ** view_index * (view_index + 1) * lens.hfov
            target = target._replace(pan=target.pan + pan_step_deg / self._calibration.pan.scale)
        raise CaptureFailed(
            "this camera has no working AbsoluteMove, so it is steered by landmarks, and none is in view; "
            "it cannot search open water, sky or darkness",
            _LOCALIZATION_RETRY_S,
        )


def _split_move(axis: Axis, angle_deg: float) -> tuple[float, float]:
    """Return two consecutive relative moves, in device units, that turn `axis` by `angle_deg`.

    A head that coasts cannot make a small move, so it first moves the opposite way and the overshoots cancel.
    """
    if abs(angle_deg) > axis.coast + 1 or axis.coast < _NEGLIGIBLE_COAST_DEG:
        return 0.0, axis.compute_relative_move(angle_deg)
    if abs(angle_deg) < _MIN_MOVE_DEG:
        return 0.0, 0.0
    back_off_deg = math.copysign(_BACK_OFF_DEG, angle_deg)
    return -back_off_deg / axis.scale, (back_off_deg + angle_deg) / axis.scale
