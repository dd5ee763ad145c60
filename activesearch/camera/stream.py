"""Reads the images that follow a settled one, for as long as the head provably stays at rest."""

import asyncio
from dataclasses import replace
from functools import cached_property

from activesearch.camera.calibration import Calibration
from activesearch.camera.device import TimestampedImage
from activesearch.camera.frame_signature import FrameSignature
from activesearch.camera.guard import OperatorGuard
from activesearch.camera.move_monitor import has_position_changed
from activesearch.camera.protocol import CaptureFailed, Frame
from activesearch.camera.settle import STALE_TIMEOUT_S, SettledImage
from activesearch.camera.view_monitor import ViewMonitor
from activesearch.geometry import Rig

_MAX_SHIFT_DEG, _MAX_SHIFT = 0.3, 0.02
"""The view has moved once it is displaced by either: in degrees, and in frame widths."""
_MAX_POLL_GAP_S = 1.0
"""In a longer gap between position polls, an operator could move the head away and back."""
_MAX_DUPLICATE_WAIT_S = 1.0
"""Repeated images are skipped for this long. An encoder may repeat a static scene until its next keyframe."""
_VIEW_RETURN_TIMEOUT_S = 3.0
"""A changed view is withheld for this long, in which an occlusion may end or a late position arrive."""
_MIN_RELIABLE_FEATURE_COUNT = 20


class StreamReader:
    """Continues `first_frame`, which was built from `settled`. Discard it after any move or error.

    `expects_features` is whether `first_frame` is known to show static structure.
    """

    def __init__(
        self,
        device: OperatorGuard,
        calibration: Calibration,
        rig: Rig,
        settled: SettledImage,
        first_frame: Frame,
        expects_features: bool,
    ) -> None:
        self._device, self._clock, self._move = device, device.clock, settled.move
        self._first_signature, self._interval_s = settled.signature, rig.timing.frame_interval_s
        self._delay_s = settled.capture.time - first_frame.time
        hfov, _ = rig.lens.get_fov(first_frame.pose.zoom)
        self._max_shift = min(_MAX_SHIFT_DEG / hfov, _MAX_SHIFT)
        deg_per_unit = max(abs(calibration.pan.scale), abs(calibration.tilt.scale))
        undetected_deg = max(self._max_shift * hfov, (calibration.pace.tolerance or 0) * deg_per_unit)
        self.template = replace(first_frame, pose_error_bound=first_frame.pose_error_bound + undetected_deg)
        """The pose and errors of each further frame. The bound covers a move too small to be detected."""
        self.signature = settled.signature
        """That of the last image that `read_image` returned."""
        self._expects_features = expects_features
        self._rest_position = self._move.position if self._move else None
        self._polled_since = first_frame.time
        """The start of the period in which the position was polled without a gap."""
        self._changed_time = settled.capture.time
        self._due_time = settled.capture.time + self._interval_s

    async def read_image(self) -> TimestampedImage | None:
        """Return the next image with its capture time, or None if the pose must be estimated again.

        Raise `CameraPreempted` if another client has moved the head, `CaptureFailed` if the stream is frozen.
        """
        start_time = self._clock.now()
        if self._move and start_time - self._move.polled_time > _MAX_POLL_GAP_S:
            self._polled_since = start_time
            if not await self._is_position_unchanged():
                return None
        while True:
            # The position is polled after the image has arrived, so the poll is later than the capture.
            capture = await self._read_due_image()
            if not await self._is_position_unchanged():
                return None
            if capture.time - self._delay_s < self._polled_since:
                continue
            signature = await asyncio.to_thread(FrameSignature, capture)
            if not signature.is_duplicate(self.signature):
                self._changed_time = capture.time
                break
            if capture.time - self._changed_time > STALE_TIMEOUT_S:
                await self._device.reopen_stream()
                raise CaptureFailed(
                    f"the image has been frozen for {STALE_TIMEOUT_S:.0f} s; reopening the stream"
                )
            if capture.time - start_time > _MAX_DUPLICATE_WAIT_S:
                break
        if not await asyncio.to_thread(self._is_view_unchanged, signature):
            if restored := await self._wait_for_view():
                capture, signature = restored
            elif self._move:
                return None
            else:
                raise self._device.start_stand_back()
        self.signature = signature
        return capture._replace(time=capture.time - self._delay_s)

    async def _read_due_image(self) -> TimestampedImage:
        """Keep the mean interval exact, even if it is not a multiple of the camera's frame period."""
        capture = await self._device.read_image(self._due_time)
        self._due_time = max(self._due_time + self._interval_s, capture.time + self._interval_s / 2)
        return capture

    async def _is_position_unchanged(self) -> bool:
        """Poll the position, if there are reports. A change beyond the tolerance raises `CameraPreempted`."""
        if self._move is None or self._rest_position is None:
            return True
        await self._move.poll_position()
        if has_position_changed(self._move.position, self._rest_position):
            self._move.final_position = self._move.position  # The next frame's pose is derived from it.
            return False
        return True

    def _is_view_unchanged(self, signature: FrameSignature) -> bool:
        """With position reports, only the abrupt loss of many features counts: a crowd can hide them all."""
        view_monitor = self._view_monitor
        if is_static := view_monitor.is_view_static(signature.grey, signature.time):
            self._expects_features = (
                not self._move or view_monitor.static_count >= _MIN_RELIABLE_FEATURE_COUNT
            )
            return True
        if self._expects_features:
            return False
        zoom = self.template.pose.zoom
        if not self._move and (is_static is False or self.signature.detect_motion(signature, zoom)):
            return False
        view_monitor.replace_reference(signature.grey, signature.time)  # Features may appear later.
        return True

    async def _wait_for_view(self) -> tuple[TimestampedImage, FrameSignature] | None:
        """Return the first image that shows the view again, or None if none does or the position changes."""
        deadline = self._clock.now() + _VIEW_RETURN_TIMEOUT_S
        while self._clock.now() < deadline:
            capture = await self._read_due_image()
            if not await self._is_position_unchanged():
                return None
            signature = await asyncio.to_thread(FrameSignature, capture)
            if await asyncio.to_thread(self._view_monitor.is_view_static, signature.grey, signature.time):
                return capture, signature
        return None

    @cached_property
    def _view_monitor(self) -> ViewMonitor:
        """It is created on first use, since most moves are followed by a single frame."""
        return ViewMonitor(self._first_signature.grey, self._first_signature.time, self._max_shift)
