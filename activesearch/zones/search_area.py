"""The directions in which targets are sought, and how much a target matters in each."""

from collections.abc import Sequence

import numpy as np

from activesearch.geometry import Array, Lens, Pose
from activesearch.zones.zone import Zone, filter_by_kind, is_inside_any, is_monitored

PREFERRED_ZONE_WEIGHT = 4.0
"""The weight of a target in a `prefer` zone, relative to one elsewhere."""


class SearchArea:
    """The `search` zones, or else the wide view at `home`, without the `ignore` and `privacy` zones."""

    def __init__(self, lens: Lens, home: Pose, zones: Sequence[Zone]) -> None:
        self._lens, self._zones = lens, zones
        self._view = None if filter_by_kind(zones, "search") else home

    def contains_direction(self, pans: Array, tilts: Array) -> Array:
        is_inside = is_monitored(self._zones, pans, tilts)
        return is_inside & self._lens.contains_direction(self._view, pans, tilts) if self._view else is_inside

    def compute_weights(self, pans: Array, tilts: Array) -> Array:
        """Return 0 outside the area, `PREFERRED_ZONE_WEIGHT` in a `prefer` zone, and 1 elsewhere."""
        is_preferred = is_inside_any(filter_by_kind(self._zones, "prefer"), pans, tilts)
        weights = np.where(is_preferred, PREFERRED_ZONE_WEIGHT, 1)
        return np.asarray(self.contains_direction(pans, tilts) * weights)
