"""The steps that the search loop yields. Times are seconds on the camera's clock."""

from dataclasses import dataclass
from typing import Literal

from activesearch.camera.protocol import Frame
from activesearch.geometry import Pose
from activesearch.recognize.protocol import Hit
from activesearch.scheduling.requests import Purpose
from activesearch.tracking.events import TrackEvent


@dataclass(frozen=True)
class LookResult:
    """A masked frame and its recognition result. Results are yielded in order; look 0 is a wide frame."""

    look_id: int
    frame: Frame
    is_wide: bool
    hits: list[Hit] | None
    """The hits that passed the target filter, or None if recognition failed."""
    time: float
    """When the result was received."""
    route: tuple[Pose, ...] = ()
    """The views that were planned to follow this one."""
    purpose: Purpose = Purpose.WIDE


@dataclass(frozen=True)
class LoopStatus:
    """The loop's new state. `detail` gives the reason."""

    state: Literal["searching", "paused", "resting", "waiting", "done"]
    detail: str = ""


type Step = LookResult | TrackEvent | LoopStatus
