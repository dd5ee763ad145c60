"""Guard tours: fixed sequences of views, which are the baselines for the search."""

from collections.abc import Sequence

import numpy as np

from activesearch.camera.protocol import Frame
from activesearch.geometry import Lens, Pose
from activesearch.planning.policy import Plan
from activesearch.tracking.observations import FrameObservations

OVERLAP_FRACTION = 0.1


def plan_sweep(lens: Lens, zoom: float, centre: Pose = Pose()) -> list[Pose]:
    """Return views at `zoom` that tile the wide view at `centre`, in serpentine order from the top left."""
    wide_half_fov = np.array(lens.get_fov()) / 2
    view_half_fov = np.array(lens.get_fov(zoom)) / 2
    view_counts = np.ceil(wide_half_fov / view_half_fov / (1 - OVERLAP_FRACTION)).astype(int)
    pans, tilts = (
        ((np.arange(count) + 0.5) / count * 2 - 1) * half_fov
        for count, half_fov in zip(view_counts, wide_half_fov, strict=True)
    )
    return [
        Pose(centre.pan + float(pan), centre.tilt + float(tilt), zoom)
        for row, tilt in enumerate(tilts[::-1])
        for pan in (pans[::-1] if row % 2 else pans)
    ]


class GuardTour:
    """A policy that cycles through `views` indefinitely and ignores all observations."""

    def __init__(self, views: Sequence[Pose]) -> None:
        self.views = tuple(views)
        self._planned_count = 0

    @classmethod
    def from_zooms(
        cls,
        lens: Lens,
        zooms: Sequence[float],
        start_fraction: float = 0.0,
        centres: Sequence[Pose] = (Pose(),),
    ) -> GuardTour:
        """Return a tour with one sweep per zoom. Each sweep starts `start_fraction` through its views."""
        views = []
        for zoom in zooms:
            sweep = [view for centre in centres for view in plan_sweep(lens, zoom, centre)]
            start_index = int(np.ceil(round(len(sweep) * start_fraction, 9)))
            views += sweep[start_index:] + sweep[:start_index]
        return cls(views)

    def process_wide_frame(self, frame: Frame) -> None:
        pass

    def apply_observations(self, frame_observations: FrameObservations) -> None:
        pass

    def plan_views(self, current_pose: Pose, pending: Sequence[Pose]) -> Plan:
        view = self.views[self._planned_count % len(self.views)]
        self._planned_count += 1
        return Plan((view,), covered=self._planned_count > len(self.views))

    def get_priority_map(self) -> None:
        return None


def build_raster_tour(
    lens: Lens, start_fraction: float = 0.0, centres: Sequence[Pose] = (Pose(),)
) -> GuardTour:
    """Return a tour with one sweep at `lens.max_zoom`."""
    return GuardTour.from_zooms(lens, [lens.max_zoom], start_fraction, centres)


def build_pyramid_tour(
    lens: Lens, start_fraction: float = 0.0, centres: Sequence[Pose] = (Pose(),)
) -> GuardTour:
    """Return a tour with sweeps at 1/4, 1/2 and 1 times `lens.max_zoom`, the best known fixed tour."""
    zooms = [lens.max_zoom / divisor for divisor in (4, 2) if lens.max_zoom / divisor > 1]
    return GuardTour.from_zooms(lens, [*zooms, lens.max_zoom], start_fraction, centres)


TOUR_BUILDERS = {"pyramid": build_pyramid_tour, "raster": build_raster_tour}
