"""Runs the stages of a calibration, and validates the result."""

import asyncio
import math
import secrets
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from activesearch.camera.autocalibration import axis_sweep
from activesearch.camera.autocalibration.bundle_adjustment import BundleFit
from activesearch.camera.autocalibration.capability_probe import (
    InsufficientFeatures,
    probe_device,
    select_zoom_mode,
)
from activesearch.camera.autocalibration.timing_probe import measure_timing
from activesearch.camera.autocalibration.view_graph import ViewGraph
from activesearch.camera.autocalibration.zoom_curve import ZoomCurveEstimator
from activesearch.camera.calibration import Calibration
from activesearch.camera.device import Device
from activesearch.camera.protocol import CameraError, CameraUnsupported
from activesearch.geometry import Pose, compute_rotation_matrix

ProgressCallback = Callable[[str, float], None]
"""Called at the start of each stage, with its name and the fraction of the work that is complete."""

_PAN_SWEEP_S, _TILT_SWEEP_S = 42, 28
_RELATIVE_MOVE_TIME_FACTOR = 3
"""Multiplies the sweeps' time budgets for a camera without absolute moves."""
_SQUARE_PIXEL_TOLERANCE = 0.015
"""A fitted aspect ratio this close to 1 is constrained to exactly 1."""
_MAX_FOCAL_STANDARD_ERROR = 0.02
_MAX_HORIZON_STANDARD_ERROR_DEG = 1
_MAX_MEDIAN_ERROR_PX = 1


async def calibrate(
    device: Device, report_progress: ProgressCallback = lambda stage, fraction: None
) -> Calibration:
    """Calibrate `device`, starting from its current view. Afterwards it is stopped, but not closed."""
    try:
        return await _run_stages(device, report_progress)
    finally:
        with suppress(CameraError):
            await device.stop()


async def _run_stages(device: Device, report_progress: ProgressCallback) -> Calibration:
    report_progress("Testing move modes", 0.0)
    probe = await probe_device(device)
    await select_zoom_mode(probe)

    report_progress("Timing the motors", 0.1)
    view_graph = ViewGraph(probe, await measure_timing(probe))

    report_progress("Measuring the lens", 0.33)
    await axis_sweep.capture_initial_keyframes(view_graph)
    centre = axis_sweep.compute_landmark_centre(view_graph)
    time_factor = 1 if view_graph.has_absolute_moves else _RELATIVE_MOVE_TIME_FACTOR

    report_progress("Measuring pan", 0.42)
    await axis_sweep.sweep_pan(view_graph, _PAN_SWEEP_S * time_factor)
    await asyncio.to_thread(view_graph.close_loops)
    await asyncio.to_thread(view_graph.refine_model)
    has_endless_pan = await axis_sweep.detect_endless_pan(view_graph)

    report_progress("Measuring tilt", 0.62)
    await axis_sweep.sweep_tilt(view_graph, centre, _TILT_SWEEP_S * time_factor)

    report_progress("Measuring zoom", 0.78)
    zoom_estimator = ZoomCurveEstimator(view_graph)
    await zoom_estimator.measure_zoom_curve()

    report_progress("Fitting", 0.98)
    fit = await asyncio.to_thread(view_graph.refine_model)
    if abs(view_graph.optics.aspect - 1) < _SQUARE_PIXEL_TOLERANCE:
        fit = await asyncio.to_thread(view_graph.refine_model, square_pixels=True)
    _validate_fit(fit, view_graph.aim_error)
    return _build_calibration(view_graph, zoom_estimator, has_endless_pan, probe.notes)


def _validate_fit(fit: BundleFit, aim_error_deg: float) -> None:
    if (
        fit.focal_standard_error > _MAX_FOCAL_STANDARD_ERROR
        or fit.horizon_standard_error_deg > _MAX_HORIZON_STANDARD_ERROR_DEG
        or float(np.median(fit.errors_px)) > _MAX_MEDIAN_ERROR_PX
    ):
        raise InsufficientFeatures
    max_aim_error_deg = fit.optics.build_lens().hfov / 10
    if aim_error_deg > max_aim_error_deg:
        raise CameraUnsupported(
            f"the pointing error is {aim_error_deg:.1f}° (limit {max_aim_error_deg:.1f}°); turn off the "
            "camera's tours and tracking, and check that its mount is rigid"
        )


def _build_calibration(
    view_graph: ViewGraph, zoom_estimator: ZoomCurveEstimator, has_endless_pan: bool, notes: list[str]
) -> Calibration:
    controller, limits = view_graph.controller, view_graph.compute_limits()
    pan_axis, tilt_axis = view_graph.axes
    # Pan 0 is the centre of the camera's own range, so that it is the same in successive calibrations.
    origin_deg = pan_axis.offset if view_graph.has_absolute_moves else view_graph.keyframes[0].pose.pan
    min_pan, max_pan = (limit - origin_deg for limit in limits.pan)
    pan_scale = pan_axis.scale
    if has_endless_pan:  # Its two units span exactly 360°.
        min_pan, max_pan, pan_scale = -180, 180, math.copysign(180, pan_scale)
        mean_position = float(np.mean([keyframe.position.pan for keyframe in view_graph.wide_keyframes]))
        origin_deg += (pan_axis.scale - pan_scale) * mean_position
    landmarks = view_graph.collect_landmarks().rotate(compute_rotation_matrix(Pose(-origin_deg)))
    return Calibration(
        id=secrets.token_hex(4),
        made=controller.device.clock.utc(),
        model=view_graph.capabilities.model,
        turning=controller.pan_tilt_mode,
        zooming=controller.zoom_mode,
        pan=pan_axis.model_copy(update={"scale": pan_scale, "offset": 0.0, "low": min_pan, "high": max_pan}),
        tilt=tilt_axis.model_copy(update={"low": limits.tilt[0], "high": limits.tilt[1]}),
        zooms=zoom_estimator.build_curve(),
        aim_error=view_graph.aim_error,
        optics=view_graph.optics,
        pace=view_graph.settler.timing.model_copy(update={"endless": has_endless_pan}),
        notes=[*notes, *filter(None, [zoom_estimator.limit_reason])],
        landmarks=landmarks.to_base64(),
    )
