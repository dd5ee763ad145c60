"""The protocol by which the search loop selects views."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from activesearch.camera.protocol import Frame
from activesearch.geometry import Array, Pose
from activesearch.tracking.observations import FrameObservations


@dataclass(frozen=True)
class Plan:
    """The result of `Policy.plan_views`."""

    route: tuple[Pose, ...]
    """The next view, then the views that are predicted to follow it."""
    gain: float = 0.0
    """The expected number of new targets in the first view."""
    covered: bool = False
    """Whether the completed and pending looks cover every size in the whole search area."""


@dataclass(frozen=True)
class PriorityMap:
    """The expected number of undetected targets per cell. Rows run down in tilt, and columns right in pan."""

    values: Array
    pan: tuple[float, float]
    """The left and right edges in degrees. The right edge is the greater, so it may exceed 180."""
    tilt: tuple[float, float]
    """The top and bottom edges in degrees."""


class Policy(Protocol):
    """Selects views. The search loop makes one call at a time, in a worker thread."""

    def process_wide_frame(self, frame: Frame) -> None:
        """Start a new search of the sector that the wide `frame` shows."""

    def apply_observations(self, frame_observations: FrameObservations) -> None:
        """Apply the result of a look, wide or zoomed. This is not called if recognition failed."""

    def plan_views(self, current_pose: Pose, pending: Sequence[Pose]) -> Plan:
        """Select the views to follow `current_pose`. The looks at `pending` have no result yet."""

    def get_priority_map(self) -> PriorityMap | None:
        """Return the map behind the latest plan, or None if there is none. Any thread may call this."""
