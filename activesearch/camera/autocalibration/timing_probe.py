"""Measures a device's axis speeds, latencies and position tolerance."""

import numpy as np

from activesearch.camera.autocalibration.capability_probe import (
    PAN,
    TILT,
    ZOOM,
    InsufficientFeatures,
    ProbeResult,
    step_towards_centre,
)
from activesearch.camera.move_profiler import MoveProfile, profile_move
from activesearch.camera.timing import CameraTiming

_MAX_POSITION_ERROR = 0.03
"""Position reports are not used if a move ends further than this from its target, in device units."""
_MIN_POSITION_TOLERANCE = 0.002
_POSITION_RESOLUTIONS = 0.02, 0.01, 0.005
_UNOBSERVED_MOVE_S = 5
"""The wait for a move whose end shows neither in the image nor in the reported position."""
_TIMED_MOVE_SPEED = 1e3
"""Effectively infinite: a timed move has already ended when its command returns."""


async def measure_timing(probe: ProbeResult) -> CameraTiming:
    """Time short and long moves that all end at the current view, and derive the camera's timing."""
    controller, home = probe.controller, probe.controller.position
    profiles = await _profile_test_moves(probe)
    short_pan, long_pan, long_tilt, short_zoom, long_zoom = profiles
    if short_pan.motion_end_s is None:
        raise InsufficientFeatures

    position_error = 1.0
    if controller.is_absolute and all(map(_has_intermediate_positions, (long_pan, long_tilt, long_zoom))):
        position_error = float(abs(np.subtract([profile.positions[-1] for profile in profiles], home)).max())
    has_position_reports = position_error < _MAX_POSITION_ERROR

    def get_duration(profile: MoveProfile) -> float:
        if has_position_reports:
            return profile.arrival_s
        is_zoom = profile is short_zoom or profile is long_zoom
        return profile.focus_end_s if is_zoom else profile.motion_end_s or 0

    pan_speed = _compute_speed(
        long_pan.distances.pan - short_pan.distances.pan, get_duration(long_pan) - get_duration(short_pan)
    )
    overhead_s = get_duration(short_pan) - short_pan.distances.pan / pan_speed
    tilt_speed = _compute_speed(long_tilt.distances.tilt, get_duration(long_tilt) - overhead_s)
    zoom_speed = _compute_speed(
        long_zoom.distances.zoom - short_zoom.distances.zoom,
        get_duration(long_zoom) - get_duration(short_zoom),
    )
    speeds = pan_speed, tilt_speed, zoom_speed
    stop_times_s = [
        profile.arrival_s if has_position_reports else max(np.divide(profile.distances, speeds))
        for profile in profiles
    ]
    delay_s = max(short_pan.motion_end_s - stop_times_s[0], 0)
    focus_times_s = [
        max(profile.focus_end_s - stop_s - delay_s, 0)
        for profile, stop_s in zip(profiles, stop_times_s, strict=True)
    ]
    tolerance = None
    if has_position_reports:
        tolerance = max(2 * position_error, 1.1 * _detect_resolution(profiles), _MIN_POSITION_TOLERANCE)
    return CameraTiming(
        speeds=speeds,
        command_s=max(overhead_s, 0) if has_position_reports else 0,
        delay_s=delay_s,
        focus_s=float(np.median(focus_times_s[:3])),
        refocus_s=max(focus_times_s[3:]),
        tolerance=tolerance,
    )


async def _profile_test_moves(probe: ProbeResult) -> list[MoveProfile]:
    """Return the profiles of a short pan, a long pan, a long tilt, a short zoom and a long zoom."""
    controller, capabilities, home = probe.controller, probe.capabilities, probe.controller.position
    height, width = probe.capture.image.shape[:2]
    pan_units_per_frame, tilt_units_per_frame = (
        1 / abs(probe.gains[PAN]),
        height / width / abs(probe.gains[TILT]),
    )
    zoom_range = capabilities.max_position.zoom - capabilities.min_position.zoom
    long_move_frames = 1.5 if controller.pan_tilt_mode == "absolute" else 0.6
    steps = [
        (PAN, 0.2 * pan_units_per_frame),
        (PAN, long_move_frames * pan_units_per_frame),
        (TILT, long_move_frames * tilt_units_per_frame),
        (ZOOM, 0.15 * zoom_range),
        (ZOOM, 0.7 * zoom_range),
    ]
    profiles: list[MoveProfile] = []
    min_duration_s = 0.0
    for axis, step in steps:
        start = step_towards_centre(home, axis, step, capabilities)
        if (await profile_move(controller, start, min_duration_s=min_duration_s)).is_ambiguous:
            is_position_tracked = bool(profiles) and _has_intermediate_positions(profiles[-1])
            await controller.device.clock.sleep(0 if is_position_tracked else _UNOBSERVED_MOVE_S)
        profiles.append(await profile_move(controller, home, min_duration_s=min_duration_s))
        min_duration_s = profiles[0].motion_end_s or 0.0
    return profiles


def _has_intermediate_positions(profile: MoveProfile) -> bool:
    """Return whether positions were reported during the move, and not only at its two ends."""
    return len(profile.positions) > 2


def _detect_resolution(profiles: list[MoveProfile]) -> float:
    """Return the quantisation step of the reported positions, or 0 if they are not coarsely rounded."""
    values = np.array([position for profile in profiles for position in profile.positions])
    for resolution in _POSITION_RESOLUTIONS:
        if np.allclose(values / resolution, np.rint(values / resolution), atol=1e-3):
            return resolution
    return 0


def _compute_speed(distance: float, duration_s: float) -> float:
    """Return device units per second. A `distance` of 0 indicates a timed move."""
    return distance / max(duration_s, 0.05) if distance > 0 else _TIMED_MOVE_SPEED
