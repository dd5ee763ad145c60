"""Tests which of a device's advertised move modes work, by making small moves."""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from activesearch.camera.autocalibration.keyframes import Keyframe, match_keyframes
from activesearch.camera.device import Capabilities, Device, MotorPosition, MoveMode, TimestampedImage
from activesearch.camera.frame_signature import FrameSignature
from activesearch.camera.landmarks import detect_features
from activesearch.camera.motor_controller import MotorController
from activesearch.camera.move_profiler import profile_move
from activesearch.camera.optics import Optics
from activesearch.camera.protocol import CameraUnsupported, CaptureFailed
from activesearch.geometry import Array, Pose

PAN, TILT, ZOOM = range(3)
"""Indices of the axes in a `MotorPosition`."""
MOVE_NAMES = {"absolute": "AbsoluteMove", "relative": "RelativeMove", "continuous": "ContinuousMove"}
NO_ZOOM_MESSAGE = "the camera accepts zoom commands, but its image does not change"
_MIN_FEATURE_COUNT = 40
_FEATURE_SEARCH_OFFSETS = (0, 0.4), (0, -0.4), (0.35, 0), (-0.35, 0), (0, 0)
"""The (pan, tilt) offsets, in device units, that are tried if the initial view has too few features."""
_NADIR_TILT_STEP = 0.8
"""The tilt, in device units, by which a camera that faces straight down is raised."""
_MIN_IMAGE_SHIFT = 0.04
"""The smallest image shift from which a gain is computed, in frame widths."""
_MAX_ZOOMED_SCORE = 0.7
"""A zoom command worked if the similarity of the images before and after it is lower than this."""


class InsufficientFeatures(CameraUnsupported):
    """The scene has too few static features for calibration."""

    def __init__(self) -> None:
        super().__init__(
            "there is too little fixed detail in view to calibrate; point the camera at land or buildings, "
            "in daylight, and try again"
        )


class _MoveModeRejected(Exception):
    """A move mode did not have the expected effect on the image."""


@dataclass(frozen=True)
class ProbeResult:
    """A controller with a working pan-tilt mode. The head is zoomed out, on a view with enough features."""

    controller: MotorController
    capabilities: Capabilities
    gains: tuple[float, float]
    """The approximate shift of the view per device unit, in frame widths: right for pan, up for tilt."""
    capture: TimestampedImage
    """An image of the current view."""
    notes: list[str]
    """The reasons for which move modes were rejected."""


def step_towards_centre(
    position: MotorPosition, axis: int, step: float, capabilities: Capabilities
) -> MotorPosition:
    """Return `position` moved by `step` device units along `axis`, towards the centre of its range."""
    centre = (capabilities.min_position[axis] + capabilities.max_position[axis]) / 2
    coordinates = list(position)
    coordinates[axis] += math.copysign(step, centre - position[axis])
    return MotorPosition(*coordinates).clamp(capabilities.min_position, capabilities.max_position)


async def probe_device(device: Device) -> ProbeResult:
    """Connect, and select the first advertised pan-tilt mode that moves the image on both axes."""
    capabilities = await device.connect()
    if not capabilities.pan_tilt_modes or not capabilities.zoom_modes:
        missing_axes = "zoom" if capabilities.pan_tilt_modes else "pan and tilt"
        raise CameraUnsupported(f"{capabilities.model} offers no way to {missing_axes}")
    position = await device.get_position()
    if position is None or max(map(abs, position)) > 1.001:
        position = MotorPosition()
    # Assume full zoom, so that the first timed zoom runs long enough to reach the wide limit.
    position = position.clamp(capabilities.min_position, capabilities.max_position)
    position = position._replace(zoom=capabilities.max_position.zoom)
    notes: list[str] = []
    for mode in capabilities.pan_tilt_modes:
        start = position if mode == "absolute" else MotorPosition(zoom=position.zoom)
        controller = MotorController(device, mode, capabilities.zoom_modes[0], start)
        try:
            capture = await _find_textured_view(controller, capabilities)
            pan_gain, capture = await _measure_gain(controller, capabilities, PAN, capture)
            tilt_gain, capture = await _measure_gain(controller, capabilities, TILT, capture)
        except InsufficientFeatures:
            raise
        except (_MoveModeRejected, CaptureFailed, CameraUnsupported) as error:
            notes.append(f"{MOVE_NAMES[mode]} is not used: {error}")
            await device.stop()
            continue
        return ProbeResult(controller, capabilities, (pan_gain, tilt_gain), capture, notes)
    raise CameraUnsupported(
        f"no move mode works ({'; '.join(notes)}); if the camera did move, its images are stale: "
        "try the other value of camera.frames"
    )


async def _find_textured_view(controller: MotorController, capabilities: Capabilities) -> TimestampedImage:
    """Zoom out, and try nearby views until one has `_MIN_FEATURE_COUNT` features. Return its image."""
    min_position, max_position = capabilities.min_position, capabilities.max_position
    start = controller.position._replace(zoom=min_position.zoom)
    try:
        profile = await profile_move(controller, start)
    except CameraUnsupported:
        fallback_zoom_mode = capabilities.zoom_modes[-1]
        if controller.pan_tilt_mode == "absolute" or controller.zoom_mode == fallback_zoom_mode:
            raise
        controller.zoom_mode, controller.position = fallback_zoom_mode, start._replace(zoom=max_position.zoom)
        profile = await profile_move(controller, start)
    for pan_offset, tilt_offset in _FEATURE_SEARCH_OFFSETS:
        points, _ = await asyncio.to_thread(detect_features, profile.capture.image)
        if len(points) >= _MIN_FEATURE_COUNT:
            return profile.capture
        target = start._replace(pan=start.pan + pan_offset, tilt=start.tilt + tilt_offset)
        profile = await profile_move(controller, target.clamp(min_position, max_position))
    raise InsufficientFeatures


def _compute_view_flow(before: TimestampedImage, after: TimestampedImage) -> Array | None:
    """Return each matched point's position in `before` minus that in `after`, in frame widths, or None.

    Static points are used only if too few points moved.
    """
    first, second = (
        Keyframe(MotorPosition(), time, *detect_features(image), Pose(), direction_id=0, is_wide=True)
        for image, time in (before, after)
    )
    height, width = before.image.shape[:2]
    optics = Optics(width=width, height=height, focal=1)
    pair = match_keyframes(first, second, optics) or match_keyframes(first, second, optics, keep_static=True)
    return pair.points[0] / width - pair.points[1] / width if pair else None


async def _measure_gain(
    controller: MotorController, capabilities: Capabilities, axis: int, before: TimestampedImage
) -> tuple[float, TimestampedImage]:
    """Step `axis` until the image shifts measurably. Return frame widths per unit, and the last image."""
    axis_name, is_absolute = MotorPosition._fields[axis], controller.pan_tilt_mode == "absolute"
    step = 0.03 if controller.pan_tilt_mode == "continuous" else 0.04 if axis == PAN else 0.1
    for _ in range(4):
        start = controller.position
        target = step_towards_centre(start, axis, step, capabilities)
        after = (await profile_move(controller, target, timeout_s=12)).capture
        if not is_absolute:
            await controller.device.stop()
        flow = await asyncio.to_thread(_compute_view_flow, before, after)
        if flow is None:
            if not is_absolute:
                raise _MoveModeRejected(
                    f"a {axis_name} of {step:.2g} units left no overlap between the images"
                )
            before, step = (await profile_move(controller, start)).capture, step / 3
            continue
        before = after
        shift = float(np.median(flow[:, axis])) * (1 if axis == PAN else -1)
        if axis == PAN and np.median(np.hypot(*flow.T)) > max(0.02, 2 * abs(shift)):
            # The camera faces straight down, where a pan only rotates the image.
            target = step_towards_centre(controller.position, TILT, _NADIR_TILT_STEP, capabilities)
            before = (await profile_move(controller, target)).capture
            continue
        if abs(shift) > _MIN_IMAGE_SHIFT:
            return shift / (controller.position[axis] - start[axis]), before
        step *= 3
    if flow is None:
        raise InsufficientFeatures
    raise _MoveModeRejected(f"the command is accepted, but the image does not {axis_name}")


async def select_zoom_mode(probe: ProbeResult) -> None:
    """Set the controller's `zoom_mode` to the first that changes the image. The lens ends zoomed out."""
    controller, advertised_modes = probe.controller, probe.capabilities.zoom_modes
    zoomed_out, max_zoom_position = controller.position, probe.capabilities.max_position.zoom
    modes: tuple[MoveMode, ...] = advertised_modes[advertised_modes.index(controller.zoom_mode) :]
    for mode in modes:
        controller.zoom_mode = mode
        is_only_mode = mode == modes[-1] == advertised_modes[0]
        if is_only_mode or controller.is_absolute:
            return  # Measuring the zoom curve will test it.
        controller.position = zoomed_out._replace(zoom=max_zoom_position)
        with suppress(CameraUnsupported):
            before = FrameSignature((await profile_move(controller, zoomed_out)).capture)
            zoomed_in = zoomed_out._replace(zoom=0.3 * max_zoom_position)
            after = FrameSignature((await profile_move(controller, zoomed_in)).capture)
            if before.compute_similarity(after).score < _MAX_ZOOMED_SCORE:
                await profile_move(controller, zoomed_out)
                return
        probe.notes.append(f"{MOVE_NAMES[mode]} is not used to zoom: the image does not change")
    raise CameraUnsupported(NO_ZOOM_MESSAGE)
