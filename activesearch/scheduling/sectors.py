"""Tiles the search zones with wide views, one per sector, and estimates the time that they take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from activesearch.errors import InputError
from activesearch.geometry import Array, Pose, Rig, compute_separation, wrap_angle
from activesearch.scheduling.settings import PatrolSettings
from activesearch.zones.zone import Zone, filter_by_kind, is_monitored

_ROW_HEIGHT_FRACTION = 0.84
"""A row's height as a fraction of the vertical field of view. A frame spans less tilt at its corners."""
_COLUMN_WIDTH_FRACTION = 0.95
"""The spacing of a row's views, as a fraction of the pan range that one view contains."""
_RASTER_STEP_FRACTION = 0.9
"""The spacing of a raster's views, as a fraction of the field of view."""
_MAX_UTILIZATION = 0.9
"""The fraction of `wide_every_s` that a wide scan and one zoomed look may take."""
_MIN_DEFAULT_INTERVAL_S = 60.0
_DEFAULT_INTERVAL_FACTOR = 3
"""The default `wide_every_s` is at least this multiple of the shortest feasible one."""
_HOME_TOLERANCE_DEG = 0.01
_AREA_SAMPLE_STEP_DEG = 0.5
_ZONE_SAMPLES_PER_FOV = 30


@dataclass(frozen=True)
class SectorLayout:
    """The wide views in capture order. Durations are in seconds of camera time."""

    views: tuple[Pose, ...]
    home: Pose
    wide_scan_s: float
    """The duration of one pass over all of `views`."""
    wide_interval_s: float
    """The maximum interval between wide frames of a sector."""
    max_zoom_sweep_s: float
    """The duration of an uninterrupted raster of the search area at maximum zoom."""

    @property
    def sector_count(self) -> int:
        return len(self.views)


def compute_sector_layout(rig: Rig, patrol: PatrolSettings, zones: Sequence[Zone] = ()) -> SectorLayout:
    """Return the layout for `zones`. Raise `InputError` if the camera cannot meet `patrol` or `zones`."""
    requested_home = Pose(*patrol.home) if patrol.home else rig.limits.clamp(Pose())
    home = rig.limits.clamp(requested_home)
    if compute_separation(*home[:2], *requested_home[:2]) > _HOME_TOLERANCE_DEG:
        raise InputError(
            f"patrol.home is out of reach at pan {requested_home.pan:g}°, tilt {requested_home.tilt:g}°; "
            f"{describe_limits(rig)}"
        )
    views = _tile_search_zones(rig, zones) or [home]
    if not patrol.home:
        home = views[0]

    moves = zip(views, [*views[1:], views[0]], strict=True)
    wide_scan_s = sum(float(rig.compute_look_time(start, end)) for start, end in moves)
    motor_s = wide_scan_s - len(views) * rig.timing.dwell_s
    busy_s = wide_scan_s + 2 * estimate_max_move_time(rig, views)
    min_interval_s = max(busy_s / _MAX_UTILIZATION, motor_s / patrol.motor_share)
    default_interval_s = max(_MIN_DEFAULT_INTERVAL_S, _DEFAULT_INTERVAL_FACTOR * min_interval_s)
    interval_s = patrol.wide_every_s or default_interval_s
    if interval_s < min_interval_s:
        raise InputError(
            f"patrol.wide_every_s = {interval_s:g} is too short: {len(views)} wide views take "
            f"{wide_scan_s:.0f} s, and zooming needs time and movement budget too; "
            f"use at least {math.ceil(min_interval_s)}"
        )
    return SectorLayout(tuple(views), home, wide_scan_s, interval_s, _estimate_raster_time(rig, views, zones))


def describe_limits(rig: Rig) -> str:
    """Return the pan and tilt limits as text for an error message."""
    return "the camera pans from {:.1f}° to {:.1f}° and tilts from {:.1f}° to {:.1f}°".format(
        *rig.limits.pan, *rig.limits.tilt
    )


def estimate_max_move_time(rig: Rig, views: Sequence[Pose]) -> float:
    """Return an approximate upper bound, in seconds, on the time of one look within `views`."""
    pans, tilts, _ = np.array(views).T
    hfov, vfov = rig.lens.get_fov()
    pairwise_times_s = rig.compute_look_time((pans, tilts, 1.0), (pans[:, None], tilts[:, None], 1.0))
    view_crossing_s = max(hfov / rig.timing.pan_speed, vfov / rig.timing.tilt_speed)
    full_zoom_s = float(rig.compute_look_time(Pose(), Pose(zoom=rig.lens.max_zoom)))
    return max(float(pairwise_times_s.max()) + view_crossing_s, full_zoom_s)


def _estimate_raster_time(rig: Rig, views: Sequence[Pose], zones: Sequence[Zone]) -> float:
    """Return the seconds that a raster at maximum zoom takes over the monitored part of `views`."""
    lens, step_deg = rig.lens, _AREA_SAMPLE_STEP_DEG
    area_deg2 = math.prod(lens.get_fov())
    if zones:
        pans, tilts = np.meshgrid(
            np.arange(-180, 180, step_deg) + step_deg / 2, np.arange(-90, 90, step_deg) + step_deg / 2
        )
        is_sample_monitored = is_monitored(zones, pans, tilts)
        pans, tilts = pans[is_sample_monitored], tilts[is_sample_monitored]
        is_visible = np.any([lens.contains_direction(view, pans, tilts) for view in views], axis=0)
        area_deg2 = float(np.cos(np.radians(tilts[is_visible])).sum()) * step_deg**2
    pan_step_deg, tilt_step_deg = (_RASTER_STEP_FRACTION * angle for angle in lens.get_fov(lens.max_zoom))
    view_count = max(math.ceil(area_deg2 / (pan_step_deg * tilt_step_deg)), 1)
    return view_count * float(rig.compute_look_time(Pose(), Pose(pan_step_deg)))


def _tile_search_zones(rig: Rig, zones: Sequence[Zone]) -> list[Pose]:
    """Return rows of wide views over the search zones, in serpentine order. Empty without search zones."""
    search_zones = filter_by_kind(zones, "search")
    if not search_zones:
        return []
    pans, tilts = np.vstack([_sample_search_zone(rig, zone, zones) for zone in search_zones]).T
    if not len(pans):
        raise InputError("ignore and privacy zones cover all of the search zones, so nothing is monitored")
    _, vfov = rig.lens.get_fov()
    row_count = max(math.ceil(np.ptp(tilts) / (_ROW_HEIGHT_FRACTION * vfov)), 1)
    row_edges = np.linspace(tilts.max(), tilts.min(), row_count + 1)
    views: list[Pose] = []
    for row in range(row_count):
        top, bottom = row_edges[row], row_edges[row + 1]
        is_in_row = (tilts <= top) & (tilts >= bottom)
        if is_in_row.any():
            row_views = _tile_row(rig, pans[is_in_row], top, bottom)
            views += reversed(row_views) if row % 2 else row_views
    return list(dict.fromkeys(views))


def _sample_search_zone(rig: Rig, search_zone: Zone, zones: Sequence[Zone]) -> Array:
    """Return rows of (pan, tilt) on a grid over the part of `search_zone` that is visible and monitored."""
    hfov, vfov = rig.lens.get_fov()
    step_deg = min(hfov, vfov) / _ZONE_SAMPLES_PER_FOV
    axes = (
        np.linspace(low + 1e-6, high - 1e-6, math.ceil((high - low) / step_deg) + 1)
        for low, high in (search_zone.pan, search_zone.tilt)
    )
    pans, tilts = (axis.ravel() for axis in np.meshgrid(*axes))
    is_visible = abs(wrap_angle(rig.limits.clamp_pan(pans) - pans)) < hfov / 2
    is_visible &= abs(np.clip(tilts, *rig.limits.tilt) - tilts) < vfov / 2
    if not is_visible.any():
        zone_name = search_zone.name or list(search_zone.pan)
        raise InputError(f"the search zone {zone_name} is out of reach; {describe_limits(rig)}")
    return np.asarray(np.column_stack([pans, tilts])[is_visible & is_monitored(zones, pans, tilts)])


def _tile_row(rig: Rig, pans: Array, top: float, bottom: float) -> list[Pose]:
    """Return wide views, from left to right, that contain `pans` at all tilts from `top` to `bottom`."""
    tilt = rig.limits.clamp(Pose(0, float(top + bottom) / 2)).tilt
    view_span_deg = _compute_view_span(rig, tilt, top, bottom)
    sorted_pans = np.unique(rig.limits.clamp_pan(pans))
    if rig.limits.endless:
        # Start after the widest gap, so that the seam splits no run of samples.
        widest_gap_index = int(np.diff(sorted_pans, prepend=sorted_pans[-1] - 360).argmax())
        sorted_pans = np.roll(sorted_pans, -widest_gap_index)
        sorted_pans = sorted_pans[0] + (sorted_pans - sorted_pans[0]) % 360
    views = []
    for run in np.split(sorted_pans, np.flatnonzero(np.diff(sorted_pans) > view_span_deg) + 1):
        view_count = max(math.ceil(np.ptp(run) / view_span_deg), 1)
        centres = run[0] + (np.arange(view_count) + 0.5) * np.ptp(run) / view_count
        views += [rig.limits.clamp(Pose(float(pan), tilt)) for pan in centres]
    return views


def _compute_view_span(rig: Rig, tilt: float, top: float, bottom: float) -> float:
    """Return the degrees of pan over which a wide view at `tilt` contains `top` to `bottom`.

    The result is at least half the horizontal field of view, even if the tilt limits cut the row off.
    """
    pan_offsets = np.arange(0, 180, rig.lens.hfov / 200)
    sample_tilts = np.linspace(top, bottom, 5)[:, None]
    is_contained = np.asarray(
        rig.lens.contains_direction(Pose(0, tilt), pan_offsets, sample_tilts).all(axis=0)
    )
    max_offset_deg = pan_offsets[is_contained.argmin() - 1] if is_contained[0] else 0.0
    return float(2 * max(_COLUMN_WIDTH_FRACTION * max_offset_deg, rig.lens.hfov / 4))
