"""The `Camera` implementation for a calibrated `Device` with absolute moves."""

import asyncio
import math
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from activesearch.camera.calibration import Calibration, CalibrationHistory
from activesearch.camera.device import Device, MotorPosition, TimestampedImage
from activesearch.camera.frame_signature import MIN_SAME_VIEW_SCORE, FrameSignature
from activesearch.camera.guard import OperatorGuard
from activesearch.camera.landmarks import Landmarks, measure_displacement
from activesearch.camera.motor_controller import MotorController
from activesearch.camera.move_profiler import MoveProfile, profile_move
from activesearch.camera.protocol import (
    CameraError,
    CameraPreempted,
    CameraUnavailable,
    CameraUnsupported,
    CaptureFailed,
    Frame,
    LoginRefused,
)
from activesearch.camera.registration import KeyframeMap
from activesearch.camera.settings import DeviceSettings
from activesearch.camera.settle import SettledImage, Settler
from activesearch.camera.stream import StreamReader
from activesearch.geometry import Image, Pose, compute_angular_distance, wrap_angle

_MAX_WIDE_ZOOM = 1.25
"""A frame with a lower magnification is a wide frame."""
_REGISTRATION_INTERVAL_S = 60.0
"""A stream of wide frames is registered again after this long, which keeps its keyframe current."""
_MAX_DRIFT_DEG = 2.0
"""The largest drift that is corrected. A larger offset means that the mount has moved."""
_MIN_IDLE_S = 0.5
"""Without position reports, a last frame older than this is compared with the current image."""
_MAX_IDLE_SHIFT = 0.05
"""A larger shift between those two images, in frame widths, is an operator's move."""
_STREAM_DELAY_TOLERANCE_S = 0.25
"""A measured stream delay that exceeds the calibrated one by more than this replaces it."""
_PARK_ATTEMPTS, _PARK_RETRY_S = 5, 0.3
_RECALIBRATE_HINT = "run `activesearch calibrate` again"
_RECALIBRATE_RETRY_S = 60


class CalibratedCamera:
    """Aims with absolute moves, and refines each pose by registration. It connects on the first capture."""

    def __init__(
        self, device: Device, calibration: Calibration, state_directory: Path, settings: DeviceSettings
    ) -> None:
        self.clock = device.clock
        self.rig = calibration.build_rig(settings.max_zoom)
        self.calibration = calibration.id
        """The id of the calibration that poses refer to."""
        self._calibration = calibration
        self._history = CalibrationHistory(state_directory, calibration)
        self._has_position_reports = calibration.pace.tolerance is not None
        self._device = OperatorGuard(device, calibration.pace, settings.stand_back_s)
        self._controller = MotorController(
            self._device, calibration.turning, calibration.zooming, MotorPosition()
        )
        self._settler = Settler(self._controller, calibration.pace, settings.stand_back_s)
        self._keyframe_map = KeyframeMap(self.rig.lens, calibration.reference_landmarks)
        self._max_aim_error_deg = 5 * calibration.aim_error + 0.15
        self._drift = np.zeros(2)
        """The estimated (pan, tilt) offset of the true pose from the motor pose, in degrees."""
        self._last_pose: Pose | None = None
        """The last requested pose, or None if the head may have left it."""
        self._is_connected = self._is_calibration_verified = False
        self._reference: FrameSignature | None = None
        self._last_offset: Pose | None = None
        """Registered pose minus motor pose, if the last registered wide frame was too far off to correct."""
        self._last_settled: SettledImage | None = None
        self._is_registered = False
        """Whether `_last_settled` was registered, which shows that it has static structure."""
        self._stream: tuple[Pose, StreamReader] | None = None
        """The requested pose at which the head rests, and the reader of further frames there."""
        self._get_rectifier = lru_cache(maxsize=1)(calibration.optics.build_rectifier)

    async def capture_frame(self, pose: Pose) -> Frame:
        self._device.check_stand_back()
        pose = self.rig.clamp(pose)
        stream, self._stream = self._stream, None
        try:
            if stream and stream[0] == pose and (frame := await self._read_stream(stream[1])):
                self._stream = stream
                return frame
            await self._ensure_connected()
            await self._check_view_unchanged()
            if self._last_pose is None:
                await self._device.check_control()
            if not self._is_calibration_verified:
                await self._verify_calibration(pose)
            frame = await self._move_and_capture(pose)
            self._start_stream(pose, frame)
            return frame
        except BaseException as error:
            await self._reset_after_error(error)
            raise

    async def park(self, pose: Pose) -> None:
        self._device.check_stand_back()
        self._last_pose = self._stream = None
        self._settler.reset_state()
        for remaining_attempts in reversed(range(_PARK_ATTEMPTS)):
            try:
                await self._ensure_connected()
                await self._check_view_unchanged()
                await self._controller.start_move(self._compute_target(self.rig.clamp(pose)))
            except CameraError as error:
                if isinstance(error, CameraPreempted | LoginRefused) or not remaining_attempts:
                    raise
                await self.clock.sleep(_PARK_RETRY_S)
            else:
                return

    def transform_direction(self, old_id: str, pan: float, tilt: float) -> tuple[float, float] | None:
        """Convert a direction from calibration `old_id` to the current one, or return None if impossible."""
        return self._history.convert_direction(old_id, pan, tilt)

    async def close(self) -> None:
        self._stream = None
        if self._is_connected:
            self._is_connected = False
            await self._stop_motors()
        await self._device.close()

    def _start_stream(self, pose: Pose, frame: Frame) -> None:
        """Prepare to continue `frame`, the latest settled image, unless the stream delay is in doubt."""
        if self._last_settled and self._is_calibration_verified:
            is_wide = frame.pose.zoom < _MAX_WIDE_ZOOM
            expects_features = self._is_registered and (is_wide or not self._has_position_reports)
            self._stream = (
                pose,
                StreamReader(
                    self._device, self._calibration, self.rig, self._last_settled, frame, expects_features
                ),
            )

    async def _read_stream(self, reader: StreamReader) -> Frame | None:
        """Return the next frame of `reader`, or None if a frame must be settled and registered instead."""
        template = reader.template
        if (capture := await reader.read_image()) is None:
            return None
        self._settler.last_signature = reader.signature
        if self._reference:
            self._reference = reader.signature
        if template.pose.zoom < _MAX_WIDE_ZOOM and capture.time - template.time > _REGISTRATION_INTERVAL_S:
            return None
        image = await asyncio.to_thread(self._rectify, capture, template.pose.zoom)
        return replace(template, image=image, time=capture.time)

    async def _ensure_connected(self) -> None:
        if not self._is_connected:
            await self._device.connect()
            self._is_connected, self._is_calibration_verified = True, False

    async def _stop_motors(self) -> None:
        with suppress(CameraError):
            await self._device.stop()

    async def _reset_after_error(self, error: BaseException) -> None:
        """Invalidate the state that `error`, which may be a cancellation, makes unreliable."""
        self._last_pose = None
        self._settler.reset_state()
        if not self._has_position_reports:  # The distance of the next move is unknown.
            self._is_calibration_verified = False
        if isinstance(error, CameraUnavailable | LoginRefused):
            self._is_connected = False
        elif isinstance(error, CameraPreempted):
            self._device.start_stand_back()
        elif isinstance(error, CameraError):
            self._is_calibration_verified = False
            await self._stop_motors()
            if isinstance(error, CameraUnsupported):  # A booting camera may advertise fewer capabilities.
                self._is_connected = False

    def _set_reference(self, capture: TimestampedImage) -> None:
        """Store a registered image for `_check_view_unchanged`. An unregistered one may show only waves."""
        self._is_registered = True
        if not self._has_position_reports:
            self._reference = FrameSignature(capture)

    async def _check_view_unchanged(self) -> None:
        """Raise `CameraPreempted` if a head without position reports has left the view of the last frame."""
        reference, self._reference = self._reference, None
        if reference is None or self.clock.now() - reference.time < _MIN_IDLE_S:
            return
        current = FrameSignature(await self._device.read_image(self.clock.now() - _MIN_IDLE_S / 2))
        similarity = reference.compute_similarity(current)
        has_shifted = similarity.is_distinct and similarity.shift > _MAX_IDLE_SHIFT
        if not current.is_textureless and (similarity.score < MIN_SAME_VIEW_SCORE or has_shifted):
            raise self._device.start_stand_back()

    async def _verify_calibration(self, pose: Pose) -> None:
        """Make a small pan that ends at `pose`, to verify the stream delay and the pan direction."""
        lens = self.rig.lens
        step_deg, centre_pan = lens.hfov / 6, sum(self.rig.limits.pan) / 2
        end = pose._replace(zoom=1.0)
        start = end._replace(pan=end.pan - math.copysign(step_deg, end.pan - centre_pan))
        approach, test_move = await self._run_test_move(start, end)
        self._settler.reset_state()
        await self._device.check_control()
        if test_move.motion_end_s is not None:
            self._update_stream_delay(test_move, test_move.motion_end_s)
        elif not approach.is_ambiguous:
            await self._device.reopen_stream()
            raise CaptureFailed(
                f"a test move of {step_deg:.1f}° did not change the image: the stream is frozen or stale, "
                "or the camera ignores moves"
            )
        error_deg = await asyncio.to_thread(
            lambda: measure_displacement(
                Landmarks.from_image(self._rectify(approach.capture, 1), lens, start),
                Landmarks.from_image(self._rectify(test_move.capture, 1), lens, end),
            )
        )
        max_error_deg = 1.5 * step_deg + abs(self._calibration.pan.coast)
        if error_deg is not None and error_deg > max_error_deg:
            raise CameraUnsupported(
                f"the image moves the wrong way (error {error_deg:.1f}°, limit {max_error_deg:.1f}°), "
                f"as it does after a change of image flip; {_RECALIBRATE_HINT}",
                _RECALIBRATE_RETRY_S,
            )
        self._last_pose, self._is_calibration_verified = end, True

    def _update_stream_delay(self, test_move: MoveProfile, motion_end_s: float) -> None:
        """Use the stream delay of `test_move` if it is clearly longer than the calibrated one."""
        timing = self._calibration.pace
        if self._has_position_reports:
            delay_s = motion_end_s - test_move.arrival_s
        else:
            delay_s = motion_end_s - timing.compute_travel_time(test_move.distances)
        is_longer = delay_s > timing.delay_s + _STREAM_DELAY_TOLERANCE_S
        self._settler.timing = timing.model_copy(update={"delay_s": delay_s}) if is_longer else timing

    async def _run_test_move(self, start: Pose, end: Pose) -> tuple[MoveProfile, MoveProfile]:
        """Return the profiles of a move to `start` and of the move from there to `end`."""
        calibration, controller, timing = self._calibration, self._controller, self._calibration.pace
        # The current position is unknown, so assume the longest move.
        controller.position = controller.position._replace(zoom=calibration.zooms[-1][0])
        travel_s = 0 if self._has_position_reports else timing.compute_travel_time(MotorPosition(1, 1, 1))
        approach = await profile_move(
            controller, calibration.to_position(start), min_duration_s=travel_s + timing.delay_s
        )
        return approach, await profile_move(controller, calibration.to_position(end))

    def _rectify(self, capture: TimestampedImage, zoom: float) -> Image:
        optics, (height, width) = self._calibration.optics, capture.image.shape[:2]
        if (width, height) != (optics.width, optics.height):
            raise CameraUnsupported(
                f"the image size is now {width}×{height}, not {optics.width}×{optics.height} as calibrated; "
                f"{_RECALIBRATE_HINT}",
                _RECALIBRATE_RETRY_S,
            )
        return self._get_rectifier(zoom)(capture.image)

    async def _capture_settled_image(self, target: MotorPosition, pose: Pose) -> SettledImage:
        """Move to `target`, the motor position for `pose`, and wait for the image to settle."""
        last_pose, hfov = self._last_pose, self.rig.lens.get_fov(pose.zoom)[0]
        must_change_view = last_pose is not None and (
            abs(math.log(pose.zoom / last_pose.zoom)) > 0.25
            or compute_angular_distance(last_pose, pose) > 0.15 * hfov + 1.5 * self._max_aim_error_deg
        )
        settled = await self._settler.capture_settled_image(target, pose.zoom, must_change_view)
        self._last_pose, self._last_settled, self._is_registered = pose, settled, False
        if settled.is_late:
            self._is_calibration_verified = False
            if not self._has_position_reports:  # The late motion may be an operator's.
                raise self._device.start_stand_back()
        return settled

    async def _move_and_capture(self, pose: Pose) -> Frame:
        """Capture a frame at `pose`. If it may be stale, reopen the stream and retry once."""
        if frame := await self._attempt_capture(pose, is_retry=False):
            return frame
        await self._device.reopen_stream()
        if not self._has_position_reports:  # Only the image can show that an operator took control.
            raise self._device.start_stand_back()
        await self._verify_calibration(pose)
        frame = await self._attempt_capture(pose, is_retry=True)
        assert frame is not None
        return frame

    def _compute_target(self, pose: Pose) -> MotorPosition:
        """Return the motor position for `pose`, corrected for drift."""
        corrected_pose = Pose(pose.pan - self._drift[0], pose.tilt - self._drift[1], pose.zoom)
        return self._calibration.to_position(self.rig.limits.clamp(corrected_pose))

    async def _attempt_capture(self, pose: Pose, is_retry: bool) -> Frame | None:
        target = self._controller.position if pose == self._last_pose else self._compute_target(pose)
        settled = await self._capture_settled_image(target, pose)
        return await asyncio.to_thread(self._build_frame, settled, is_retry)

    def _build_frame(self, settled: SettledImage, is_retry: bool) -> Frame | None:
        """Rectify and register `settled`, update the drift estimate, and return the frame.

        A wide frame that registers far from the motor pose may be stale, and gives None. If the offset
        repeats, the frame has the uncorrected motor pose, so that the zones' mount-shift detector sees it.
        """
        motor_pose = self._calibration.to_pose(settled.position)
        pan_drift, tilt_drift = self._drift.tolist()
        pose = Pose(motor_pose.pan + pan_drift, motor_pose.tilt + tilt_drift, motor_pose.zoom)
        image = self._rectify(settled.capture, pose.zoom)
        zoom_error_deg = self._compute_zoom_error(pose.zoom)
        if pose.zoom < _MAX_WIDE_ZOOM:
            landmarks, assumed_pose = Landmarks.from_image(image, self.rig.lens, pose), pose
            max_offset_deg = self._max_aim_error_deg + _MAX_DRIFT_DEG
            estimate = self._keyframe_map.localize_wide_frame(landmarks, pose, max_offset_deg)
            if (
                estimate
                and compute_angular_distance(estimate.pose, motor_pose) + estimate.error_deg > max_offset_deg
            ):
                is_repeated = self._record_offset(estimate.pose, motor_pose)
                if not (is_retry or is_repeated):
                    return None
                estimate, pose, self._drift = None, motor_pose, np.zeros(2)
            elif estimate:
                self._last_offset = None
            self._keyframe_map.add_keyframe(
                image, landmarks, assumed_pose, estimate.pose if estimate else pose
            )
            registration_error = 0.0
        else:
            estimate = self._keyframe_map.localize_zoomed_frame(image, pose, self._max_aim_error_deg)
            unregistered_error = 2 * (self._calibration.aim_error + zoom_error_deg / 5)
            registration_error = estimate.error_deg if estimate else unregistered_error
        if estimate:
            self._set_reference(settled.capture)
            pose = estimate.pose._replace(pan=motor_pose.pan + wrap_angle(estimate.pose.pan - motor_pose.pan))
            self._update_drift(pose, motor_pose)
        # The true pose is within `_max_aim_error_deg` of the motor pose, even if registration was wrong.
        error_bound = self._max_aim_error_deg + compute_angular_distance(pose, motor_pose) + zoom_error_deg
        capture_time = settled.capture.time - self._settler.timing.delay_s
        return Frame(image, pose, capture_time, error_bound, registration_error)

    def _record_offset(self, registered_pose: Pose, motor_pose: Pose) -> bool:
        """Store the offset between the poses, and return whether it matches the previous one."""
        offset = Pose(
            wrap_angle(registered_pose.pan - motor_pose.pan), registered_pose.tilt - motor_pose.tilt
        )
        previous, self._last_offset = self._last_offset, offset
        return previous is not None and compute_angular_distance(previous, offset) < _MAX_DRIFT_DEG

    def _update_drift(self, registered_pose: Pose, motor_pose: Pose) -> None:
        residual = np.subtract(registered_pose[:2], motor_pose[:2])
        # Exponential moving average with leakage (0.88 + 0.1 < 1), so that pose errors of unregistered
        # keyframes do not accumulate in `_drift`.
        self._drift = np.clip(0.88 * self._drift + 0.1 * residual, -_MAX_DRIFT_DEG, _MAX_DRIFT_DEG)

    def _compute_zoom_error(self, zoom: float) -> float:
        """Return the degrees by which focal length error may displace the corners of a frame at `zoom`."""
        hfov_fraction = 0.005 if zoom == 1 else 0.02 if self._controller.is_absolute else 0.1
        return self.rig.lens.get_fov(zoom)[0] * hfov_fraction
