"""Zone geometry: ranges of pan and tilt to search, prefer, ignore or mask."""

from collections.abc import Iterable, Sequence
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from activesearch.geometry import Array, wrap_angle
from activesearch.settings import Settings

DEFAULT_EXTRA_MARGIN_DEG = 0.5
"""The default of `patrol.privacy_margin`."""

ZoneKind = Literal["search", "prefer", "ignore", "privacy"]


# `memory.npz` stores `repr()` of the privacy zones, so the class name and the field order must not change.
class Zone(Settings):
    """A range of directions."""

    name: str = Field("", max_length=100)
    """The name shown on the page and in error messages."""
    kind: ZoneKind
    """`search`: search only inside such zones. `prefer`: search here sooner. `ignore`: neither search nor
    report here. `privacy`: as `ignore`, and also mask it in every frame."""
    pan: tuple[float, float]
    """The left and right edges, in degrees. Across the pan seam, go past 180: `[170, 190]`."""
    tilt: tuple[float, float]
    """The lower and upper edges, in degrees above the horizon."""

    @model_validator(mode="after")
    def _validate_edges(self) -> Self:
        (left, right), (lower, upper) = self.pan, self.tilt
        if not 0 < right - left <= 360:
            raise ValueError(
                f"pan = [{left:g}, {right:g}] must be [left, right] with 0 < right - left ≤ 360; "
                "across the seam, write [170, 190]"
            )
        if not -90 <= lower < upper <= 90:
            raise ValueError(
                f"tilt = [{lower:g}, {upper:g}] must be [lower, upper] with -90 ≤ lower < upper ≤ 90"
            )
        return self

    def contains_direction(self, pan: ArrayLike, tilt: ArrayLike, margin_deg: ArrayLike = 0.0) -> Array:
        """Return whether each direction lies in the zone, or within `margin_deg` of it."""
        # A disc of radius r at tilt t spans ±asin(sin r / cos t) of pan, or all pans if it contains a pole.
        sine = np.sin(np.radians(np.minimum(margin_deg, 90))) / np.maximum(np.cos(np.radians(tilt)), 1e-12)
        pan_margin_deg = np.where(sine < 1, np.degrees(np.arcsin(np.minimum(sine, 1))), 180)
        pan_offset_deg = abs(wrap_angle(np.subtract(pan, sum(self.pan) / 2)))
        is_in_pan_range = pan_offset_deg <= (self.pan[1] - self.pan[0]) / 2 + pan_margin_deg
        is_above_lower_edge = np.add(tilt, margin_deg) >= self.tilt[0]
        is_below_upper_edge = np.subtract(tilt, margin_deg) <= self.tilt[1]
        return np.asarray(is_in_pan_range & is_above_lower_edge & is_below_upper_edge)


def filter_by_kind(zones: Iterable[Zone], *kinds: ZoneKind) -> list[Zone]:
    return [zone for zone in zones if zone.kind in kinds]


def is_inside_any(
    zones: Iterable[Zone], pan: ArrayLike, tilt: ArrayLike, margin_deg: ArrayLike = 0.0
) -> Array:
    """Return whether each direction lies in any of `zones`, or within `margin_deg` of one."""
    is_inside = np.zeros(np.broadcast_shapes(np.shape(pan), np.shape(tilt)), bool)
    for zone in zones:
        is_inside |= zone.contains_direction(pan, tilt, margin_deg)
    return is_inside


def is_monitored(zones: Sequence[Zone], pan: ArrayLike, tilt: ArrayLike) -> Array:
    """Return whether each direction is outside all ignore and privacy zones, and in a search zone if any."""
    is_allowed = ~is_inside_any(filter_by_kind(zones, "ignore", "privacy"), pan, tilt)
    if search_zones := filter_by_kind(zones, "search"):
        return np.asarray(is_allowed & is_inside_any(search_zones, pan, tilt))
    return np.asarray(is_allowed)
