"""Waits for the first image that was captured after a move ended and focus stabilised."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from activesearch.camera.device import MotorPosition, TimestampedImage
from activesearch.camera.frame_signature import FrameSignature, get_signature_at
from activesearch.camera.motor_controller import MotorController
from activesearch.camera.move_monitor import (
    POLL_INTERVAL_S,
    MoveMonitor,
    build_preempted_error,
    has_position_changed,
)
from activesearch.camera.protocol import CaptureFailed
from activesearch.camera.timing import CameraTiming

STALE_TIMEOUT_S = 5.0
"""The stream is reopened if the image is still unchanged this long after the move should be visible."""
_FOCUS_TIMEOUT_S = 12.0
"""The capture fails if the image is still moving or sharpening this long after the move should have ended."""
_SAMPLE_INTERVAL_S = 0.2
_MIN_SAMPLE_INTERVAL_S = 0.03
_MIN_FOCUS_WINDOW_S = 0.07
"""The shortest interval over which the change of sharpness is measured."""
_MIN_STALE_SCORE = 0.85
"""An image with a higher similarity to the one before the move still shows the old view."""
_SLOW_FOCUS_GAIN_RANGE = 0.03, 0.4
"""A gain in log sharpness within this range may be the start of a slow autofocus."""
_MAX_RELATIVE_FOCUS_RATE = 0.3
"""Focus is stable below this fraction of the mean rate of sharpening since the head stopped."""
_SHARPNESS_NOISE = 0.01
_MAX_SHARPNESS_DROP = 0.15
_MAX_POSITION_AGE_S = 1.0
"""A position polled more recently than this is reused as the start of the next move."""
_MIN_LATE_S = 0.5
"""The least delay beyond the calibrated timing that sets `SettledImage.is_late`."""


class SettledImage(NamedTuple):
    capture: TimestampedImage
    position: MotorPosition
    """The target, or the reported position if the head stopped short."""
    is_late: bool
    """Whether the image settled later than the calibrated timing predicts."""
    signature: FrameSignature
    move: MoveMonitor | None
    """None without position reports."""


class _ImageMonitor:
    """Tracks staleness, motion and focus in the images received since a move was commanded.

    Motion that lasts beyond `max_motion_s` after the first new view is the scene's, such as a crowd's.
    """

    def __init__(
        self, before_move: FrameSignature, zoom: float, must_change_view: bool, max_motion_s: float
    ) -> None:
        self._max_motion_s, self._motion_deadline = max_motion_s, math.inf
        self._before_move, self._zoom = before_move, zoom
        self._history = deque([before_move], maxlen=64)
        self._first_static: FrameSignature | None = None
        self.is_stale = must_change_view and not before_move.is_ambiguous()
        """Whether the stream still shows the view from before the move."""
        self.is_frozen = False
        """Whether the stream repeats one identical image."""
        self.last_motion_time = -math.inf
        """The time of the last image that was stale or moving."""

    def add_signature(self, current: FrameSignature, is_after_move: bool) -> None:
        """Record `current`. `is_after_move` is whether the timing predicts that it was captured at rest."""
        previous = get_signature_at(self._history, current.time - _SAMPLE_INTERVAL_S / 2)
        older = get_signature_at(self._history, current.time - 2 * _SAMPLE_INTERVAL_S)
        self.is_frozen = current.is_duplicate(older) and current.is_duplicate(previous)
        if self.is_stale:
            score = self._before_move.compute_similarity(current).score
            self.is_stale = score > _MIN_STALE_SCORE and not previous.detect_motion(current, self._zoom)
        if self.is_stale:
            self.last_motion_time, self._first_static = current.time, None
        else:
            self._motion_deadline = min(self._motion_deadline, current.time + self._max_motion_s)
        if is_after_move and not self.is_stale:
            if self._first_static is None:
                self._first_static = current
            elif self._first_static.time <= previous.time < self._motion_deadline and previous.detect_motion(
                current, self._zoom
            ):
                self.last_motion_time, self._first_static = previous.time, current
        self._history.append(current)

    def is_focus_stable(self) -> bool:
        """Return whether sharpness is changing much more slowly than on average since the head stopped."""
        current, first = self._history[-1], self._first_static
        if first is None or self.is_frozen or current.time - first.time < _SAMPLE_INTERVAL_S / 2:
            return False
        elapsed_s = current.time - first.time
        total_gain = np.maximum(current.sharpness - first.sharpness, 0)
        may_be_slow = _SLOW_FOCUS_GAIN_RANGE[0] < total_gain.max() < _SLOW_FOCUS_GAIN_RANGE[1]
        window_s = max(_MIN_FOCUS_WINDOW_S, (0.5 if may_be_slow else 0.08) * elapsed_s)
        baseline = get_signature_at(self._history, current.time - window_s)
        max_gain = _MAX_RELATIVE_FOCUS_RATE * total_gain * (current.time - baseline.time) / elapsed_s
        gain = current.sharpness - baseline.sharpness
        is_stable = (gain < np.maximum(max_gain, _SHARPNESS_NOISE)) & (gain > -_MAX_SHARPNESS_DROP)
        return baseline.time >= first.time and bool(is_stable.all())


class Settler:
    """Moves a head to a motor position and returns the first usable image."""

    def __init__(self, controller: MotorController, timing: CameraTiming, stand_back_s: float = 60.0) -> None:
        self.timing = timing
        self._controller, self._stand_back_s = controller, stand_back_s
        self._device, self._clock = controller.device, controller.device.clock
        self.last_signature: FrameSignature | None = None
        """That of the latest image at rest. The image after the next move must differ from it."""
        self._last_move: MoveMonitor | None = None

    def reset_state(self) -> None:
        """Discard the last image and position. Call it after the head was moved without this object."""
        self.last_signature = self._last_move = None

    async def capture_settled_image(
        self, target: MotorPosition, zoom: float = 1.0, must_change_view: bool = True
    ) -> SettledImage:
        """Move to `target`, whose magnification is about `zoom`, and wait for a static, focused image.

        With `must_change_view`, an image that matches the one before the move is treated as stale.
        """
        controller, timing = self._controller, self.timing
        before_move, last_move = self.last_signature, self._last_move
        self.reset_state()
        start = await self._read_start_position(last_move)
        if before_move is None:
            capture = await self._device.read_image(self._clock.now() - _SAMPLE_INTERVAL_S)
            before_move = FrameSignature(capture)
        focus_s = timing.refocus_s if target.zoom != controller.position.zoom else timing.focus_s
        if last_move and target == controller.position:  # Only a new image is needed.
            move: MoveMonitor | None = last_move
            travel_s = focus_s = 0.0
        else:
            controller.position = start or controller.position
            travel_s = timing.compute_travel_time(await controller.start_move(target))
            move = MoveMonitor(self._device, timing, start, target, self._stand_back_s) if start else None
        # Position reports show that the head has stopped, so only our own move can still be in the stream.
        max_motion_s = 1.1 * travel_s if move else math.inf
        images = _ImageMonitor(before_move, zoom, must_change_view, max_motion_s)
        capture, signature, is_late = await self._wait_until_settled(images, move, travel_s, focus_s)
        self.last_signature, self._last_move = signature, move
        return SettledImage(capture, (move and move.final_position) or target, is_late, signature, move)

    async def _read_start_position(self, last_move: MoveMonitor | None) -> MotorPosition | None:
        """Return the reported position, or None if there is none. Raise `CameraPreempted` if it has moved."""
        timing = self.timing
        if timing.tolerance is None:
            return None
        if last_move and self._clock.now() - last_move.polled_time < _MAX_POSITION_AGE_S:
            return last_move.position
        position = await self._device.get_position()
        if last_move is None and position:
            await self._clock.sleep(_SAMPLE_INTERVAL_S)
            previous, position = position, await self._device.get_position()
            if (
                position
                and has_position_changed(previous, position)
                and not timing.is_within_tolerance(previous, position)
            ):
                raise build_preempted_error(self._stand_back_s)
        elif last_move and position and not timing.is_within_tolerance(position, last_move.position):
            raise build_preempted_error(self._stand_back_s)
        return position

    async def _wait_until_settled(
        self, images: _ImageMonitor, move: MoveMonitor | None, travel_s: float, focus_s: float
    ) -> tuple[TimestampedImage, FrameSignature, bool]:
        """Poll and read until settled. Return the image, its signature, and whether it was late."""
        clock, delay_s = self._clock, self.timing.delay_s
        start_time = image_time = clock.now()
        deadline = start_time + 4 * travel_s + 2 * _FOCUS_TIMEOUT_S
        while True:
            was_moving = _is_moving(move)
            if move and (was_moving or clock.now() - move.polled_time > _SAMPLE_INTERVAL_S):
                await move.poll_position()
            stop_time = move.changed_time if move else start_time + 1.1 * travel_s
            # The time at which the first image of the head at rest reaches the host.
            rest_time = max(start_time, delay_s + stop_time)
            if clock.now() > deadline or (not was_moving and image_time > rest_time + _FOCUS_TIMEOUT_S):
                raise _build_timeout_error(was_moving, clock.now() - start_time)
            is_unchanged = images.is_stale or images.is_frozen
            if is_unchanged and not was_moving and image_time > rest_time + STALE_TIMEOUT_S:
                await self._device.reopen_stream()
                raise CaptureFailed(
                    f"the image is frozen or stale {STALE_TIMEOUT_S:.0f} s after a move, or the camera "
                    "ignored the move; reopening the stream"
                )

            ready_time = max(rest_time, images.last_motion_time) + focus_s
            sample_time = _choose_sample_time(image_time, rest_time, ready_time, images.is_stale)
            is_long_move = sample_time == rest_time > image_time + 1
            if _is_moving(move) and (sample_time > clock.now() or is_long_move):
                await clock.sleep(POLL_INTERVAL_S)
                continue
            if sample_time > clock.now() + _SAMPLE_INTERVAL_S:
                await clock.sleep(_SAMPLE_INTERVAL_S)
                continue

            capture = await self._device.read_image(sample_time)
            signature, image_time = FrameSignature(capture), capture.time
            images.add_signature(signature, is_after_move=image_time > rest_time)
            is_ready = image_time >= max(rest_time, images.last_motion_time) + focus_s
            if is_ready and not images.is_stale and not _is_moving(move) and images.is_focus_stable():
                if move and move.polled_time < image_time - delay_s:
                    await move.poll_position()  # Verify that the head was still at rest at the capture time.
                return capture, signature, images.last_motion_time > rest_time + max(focus_s, _MIN_LATE_S)


def _is_moving(move: MoveMonitor | None) -> bool:
    return move is not None and move.final_position is None


def _choose_sample_time(image_time: float, rest_time: float, ready_time: float, is_stale: bool) -> float:
    """Return the time of the image to read after the one at `image_time`.

    Sample once at `rest_time`, periodically during focusing, and densely from just before `ready_time`.
    """
    periodic_time = image_time + _SAMPLE_INTERVAL_S
    if is_stale:
        return periodic_time
    if image_time < rest_time:
        return rest_time
    return min(periodic_time, max(ready_time - _MIN_FOCUS_WINDOW_S, image_time + _MIN_SAMPLE_INTERVAL_S))


def _build_timeout_error(is_moving: bool, elapsed_s: float) -> CaptureFailed:
    if is_moving:
        return CaptureFailed(
            f"the head was still moving after {elapsed_s:.0f} s; turn off the camera's tours and tracking"
        )
    return CaptureFailed(
        f"the image was still moving or focus had not stabilised after {elapsed_s:.0f} s; "
        "if this recurs, limit the camera's focus range"
    )
