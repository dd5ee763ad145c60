"""Times a move from its images, without using a calibration."""

from dataclasses import dataclass

import numpy as np

from activesearch.camera.device import MotorPosition, TimestampedImage
from activesearch.camera.frame_signature import (
    MAX_STATIC_SHIFT,
    MIN_SAME_VIEW_SCORE,
    FrameSignature,
    get_signature_at,
)
from activesearch.camera.motor_controller import MotorController
from activesearch.camera.move_monitor import has_position_changed
from activesearch.camera.protocol import CaptureFailed

_MOTION_TIMEOUT_S = 5.0
"""If the image has not moved this long after the command, the move had no effect."""
_SAMPLE_INTERVAL_S = 0.07
_COMPARISON_INTERVAL_S = 0.2
"""Motion is detected between images this far apart."""
_MIN_STATIC_S = 0.6
"""How long the image and the position must be unchanged before the move counts as finished."""
_SHARPNESS_TOLERANCE = 0.05
"""In the log units of `FrameSignature.sharpness`."""
_MIN_UNMOVED_SCORE = 0.5
"""The minimum similarity between the images before and after a timed move that had no effect."""
_ASSUMED_ZOOM = 3.0
"""The magnification assumed at any zoom position above 0, for the sway allowance."""


@dataclass(frozen=True)
class MoveProfile:
    """The measurements of one move. Times are seconds after its last command was sent."""

    capture: TimestampedImage
    """The final, settled image."""
    distances: MotorPosition
    """The distance per axis that remained after the last command."""
    motion_end_s: float | None
    """When the image stopped moving, or None if it never moved."""
    focus_end_s: float
    arrival_s: float
    """When the reported position last changed."""
    positions: list[MotorPosition]
    """Each distinct reported position, starting with the one before the move."""
    is_ambiguous: bool
    """Whether the final image has too little structure to show that the head has stopped."""


async def profile_move(
    controller: MotorController, target: MotorPosition, timeout_s: float = 30.0, min_duration_s: float = 0.0
) -> MoveProfile:
    """Move to `target`, and read images for at least `min_duration_s`, until they are static and focused.

    Raise `CaptureFailed` after `timeout_s`.
    """
    device, clock = controller.device, controller.device.clock
    start = await device.get_position()
    signatures = [FrameSignature(await device.read_image(clock.now() - _SAMPLE_INTERVAL_S))]
    distances = await controller.start_move(target)
    sent_time = arrival_time = clock.now()
    positions = [start] if start else []
    motion_end_time: float | None = None
    while clock.now() < sent_time + timeout_s:
        capture = await device.read_image(signatures[-1].time + _SAMPLE_INTERVAL_S)
        current = FrameSignature(capture)
        if (motion_time := _find_motion_time(signatures, current, sent_time, target)) is not None:
            motion_end_time = motion_time
        signatures.append(current)
        position = await device.get_position() if positions else None
        if position and has_position_changed(position, positions[-1]):
            positions.append(position)
            arrival_time = clock.now()

        if motion_end_time is None:
            static_s = current.time - (sent_time + _MOTION_TIMEOUT_S - _MIN_STATIC_S)
        else:
            static_s = current.time - max(motion_end_time, sent_time)
        baseline = get_signature_at(signatures, current.time - max(_MIN_STATIC_S, static_s / 2))
        # A reported position that never stops changing is ignored after half of the timeout.
        is_position_steady = current.time > min(arrival_time, sent_time + timeout_s / 2) + _MIN_STATIC_S
        is_focused = (current.sharpness - baseline.sharpness).max() < _SHARPNESS_TOLERANCE
        has_min_duration = current.time > sent_time + min_duration_s
        if is_position_steady and has_min_duration and static_s > _MIN_STATIC_S and is_focused:
            focus_time = _find_focus_time(signatures, motion_end_time or sent_time, baseline.time)
            return MoveProfile(
                capture=capture,
                distances=distances,
                motion_end_s=None if motion_end_time is None else motion_end_time - sent_time,
                focus_end_s=focus_time - sent_time,
                arrival_s=arrival_time - sent_time,
                positions=positions,
                is_ambiguous=current.is_ambiguous(),
            )
    await device.stop()
    raise CaptureFailed(f"the image was still moving or focusing {timeout_s:.0f} s after a move")


def _find_motion_time(
    signatures: list[FrameSignature], current: FrameSignature, sent_time: float, target: MotorPosition
) -> float | None:
    """Return the time of any motion between the earlier `signatures` and `current`, or None."""
    earlier = get_signature_at(signatures, current.time - _COMPARISON_INTERVAL_S)
    if earlier is signatures[0] and current.time - earlier.time > 2 * _COMPARISON_INTERVAL_S:
        # After a timed move, or with slow snapshots, the only earlier image predates the command.
        similarity = earlier.compute_similarity(current)
        has_moved = similarity.score < _MIN_UNMOVED_SCORE or similarity.shift > MAX_STATIC_SHIFT
        return max(sent_time, current.time - _COMPARISON_INTERVAL_S) if has_moved else None
    zoom = _ASSUMED_ZOOM if target.zoom else 1.0
    if earlier.detect_motion(current, zoom) or _is_different_view(earlier, current):
        return min(earlier.time + 2 * _SAMPLE_INTERVAL_S, current.time)
    return None


def _is_different_view(earlier: FrameSignature, current: FrameSignature) -> bool:
    """Return whether two images are uncorrelated, at any interval. A false positive only costs time."""
    if earlier.is_textureless and current.is_textureless:
        return False
    return earlier.compute_similarity(current).score < MIN_SAME_VIEW_SCORE


def _find_focus_time(signatures: list[FrameSignature], start_time: float, baseline_time: float) -> float:
    """Return the first time from `start_time` at which sharpness reached its median since `baseline_time`."""
    final_sharpness = np.median(
        [signature.sharpness for signature in signatures if signature.time >= baseline_time], axis=0
    )
    for signature in signatures:
        is_focused = (final_sharpness - signature.sharpness).max() < _SHARPNESS_TOLERANCE
        if signature.time >= start_time and is_focused:
            return signature.time
    return signatures[-1].time
