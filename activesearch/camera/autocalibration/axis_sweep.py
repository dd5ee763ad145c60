"""Chooses the directions of the wide keyframes from which the lens, axes and horizon are measured."""

import asyncio
import math

import numpy as np

from activesearch.camera.autocalibration.bundle_adjustment import adjust_bundle
from activesearch.camera.autocalibration.capability_probe import PAN
from activesearch.camera.autocalibration.view_graph import MIN_WIDE_KEYFRAME_COUNT, ViewGraph
from activesearch.camera.device import MotorPosition
from activesearch.camera.move_monitor import POLL_INTERVAL_S
from activesearch.geometry import Pose, to_angles, wrap_angle

_INITIAL_TILT_HYPOTHESES_DEG = 0, -50
"""Bundle adjustment starts from each, because a level start does not converge for a steep camera."""
_MAX_RELATIVE_PAN_DEG = 175
"""Without absolute moves, the pan sweep ends this far from its centre."""
_MAX_TILT_REPEATS = 20
_TILT_TOLERANCE_DEG = 0.03
"""The tilt sweep ends when the scale's standard error, over half of a frame's height, is below this."""
_SEAM_TEST_POSITION = 0.9


async def capture_initial_keyframes(view_graph: ViewGraph) -> None:
    """Capture keyframes around the current view, and fit initial estimates of the lens and the horizon."""
    hfov, vfov = view_graph.optics.build_lens().get_fov()
    await view_graph.capture_keyframe(view_graph.controller.position, Pose())
    for right, up in (1, 1), (-1, 1), (-1, -1), (1, -1), (0.3, 0.2):
        await view_graph.capture_wide_keyframe(0.25 * right * hfov, 0.22 * up * vfov)
    keyframes = view_graph.wide_keyframes
    if len(keyframes) >= MIN_WIDE_KEYFRAME_COUNT:
        level_poses, fits = [keyframe.pose for keyframe in keyframes], []
        for tilt in _INITIAL_TILT_HYPOTHESES_DEG:
            for keyframe, pose in zip(keyframes, level_poses, strict=True):
                keyframe.pose = Pose(pose.pan / math.cos(math.radians(tilt)), pose.tilt + tilt)
            fits.append(
                await asyncio.to_thread(adjust_bundle, view_graph.optics, keyframes, view_graph.pairs)
            )
        view_graph.apply_fit(min(fits, key=lambda fit: sum(fit.errors_px)), keyframes)
    await asyncio.to_thread(view_graph.refine_model)


def compute_landmark_centre(view_graph: ViewGraph) -> Pose:
    """Return the mean direction of the landmarks, with pan within 180° of the first keyframe's."""
    pan, tilt = to_angles(view_graph.collect_landmarks().rays.mean(0))
    first_pan = view_graph.keyframes[0].pose.pan
    return Pose(first_pan + wrap_angle(float(pan) - first_pan), float(tilt))


async def sweep_pan(view_graph: ViewGraph, time_budget_s: float) -> None:
    """Pan right and then left, alternating the tilt, until a keyframe cannot be localized."""
    hfov, vfov = view_graph.optics.build_lens().get_fov()
    centre, clock = compute_landmark_centre(view_graph), view_graph.controller.device.clock
    step_deg = 0.48 * hfov / max(math.cos(math.radians(centre.tilt)), 0.5)
    end_time = clock.now() + time_budget_s
    for pan_sign, deadline in (1, end_time - time_budget_s / 3), (-1, end_time):
        pan, tilt_sign = centre.pan + pan_sign * 0.2 * hfov, pan_sign
        while clock.now() < deadline:
            target_pan, target_tilt = view_graph.clamp_direction(
                pan + pan_sign * step_deg, centre.tilt + 0.25 * tilt_sign * vfov
            )
            is_at_limit = abs(target_pan - pan) < step_deg / 5
            is_half_turn = abs(target_pan - centre.pan) > _MAX_RELATIVE_PAN_DEG
            if is_at_limit or (is_half_turn and not view_graph.has_absolute_moves):
                break
            keyframe = await view_graph.capture_wide_keyframe(target_pan, target_tilt)
            if not keyframe.is_localized or pan_sign * (keyframe.pose.pan - pan) < 0.1 * step_deg:
                break
            pan = target_pan if view_graph.has_absolute_moves else keyframe.pose.pan
            tilt_sign = -tilt_sign


async def sweep_tilt(view_graph: ViewGraph, centre: Pose, time_budget_s: float) -> None:
    """Find the tilt range with features about `centre`, and alternate between its ends to average errors."""
    hfov, vfov = view_graph.optics.build_lens().get_fov()
    clock = view_graph.controller.device.clock
    deadline = clock.now() + time_budget_s
    end_tilts = []
    for sign in 1, -1:
        tilt = centre.tilt + sign * 0.2 * vfov
        for offset_frames in 0.42, 0.85, 1.3:
            target_pan, target_tilt = view_graph.clamp_direction(
                centre.pan, centre.tilt + sign * offset_frames * vfov
            )
            if sign * (target_tilt - tilt) < 1:
                break
            keyframe = await view_graph.capture_wide_keyframe(target_pan, target_tilt)
            if not keyframe.is_localized:
                break
            tilt = keyframe.pose.tilt
            if sign * (target_tilt - tilt) > 0.12 * vfov:  # The head stopped at a limit: stay 3° inside it.
                tilt -= sign * 3
                break
        end_tilts.append(tilt)
    for index in range(_MAX_TILT_REPEATS):
        is_precise = index >= 2 and _compute_tilt_scale_error(view_graph) * vfov / 2 < _TILT_TOLERANCE_DEG
        if clock.now() > deadline or is_precise:
            break
        await view_graph.capture_wide_keyframe(
            centre.pan + (index % 3 - 1) * 0.1 * hfov, end_tilts[index % 2]
        )


def _compute_tilt_scale_error(view_graph: ViewGraph) -> float:
    """Return the standard error of the tilt scale, as a fraction of the scale."""
    tilts = [keyframe.pose.tilt for keyframe in view_graph.wide_keyframes]
    return view_graph.aim_error / float(np.std(tilts)) / math.sqrt(len(tilts))


async def detect_endless_pan(view_graph: ViewGraph) -> bool:
    """Return whether the head crosses its pan seam, from the duration of a move between its two sides."""
    controller, settler, capabilities = view_graph.controller, view_graph.settler, view_graph.capabilities
    timing, clock = settler.timing, controller.device.clock
    pan_range = capabilities.max_position.pan - capabilities.min_position.pan
    if timing.tolerance is None or pan_range < 1.999 or abs(abs(view_graph.axes[PAN].scale) - 180) > 4:
        return False
    start_pan = math.copysign(_SEAM_TEST_POSITION, controller.position.pan)
    await settler.capture_settled_image(controller.position._replace(pan=start_pan), must_change_view=False)
    settler.reset_state()
    distances = await controller.start_move(controller.position._replace(pan=-start_pan))
    start_time = clock.now()
    while clock.now() < start_time + 2 * timing.compute_travel_time(distances):
        await clock.sleep(POLL_INTERVAL_S)
        position = await controller.device.get_position()
        if position and timing.is_within_tolerance(position, controller.position):
            break
    duration_s = clock.now() - start_time
    await clock.sleep(0.5)
    return duration_s < timing.compute_travel_time(MotorPosition(pan=_SEAM_TEST_POSITION))
