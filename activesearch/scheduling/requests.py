"""What the scheduler asks of the camera."""

from dataclasses import dataclass
from enum import StrEnum, auto

from activesearch.geometry import Pose


class Purpose(StrEnum):
    """Why a frame is captured."""

    WIDE = auto()
    SEARCH = auto()
    """A view that the policy selected, for targets that stay where they are."""
    INTERCEPT = auto()
    """A view of where candidates or traffic will be."""
    DWELL = auto()
    """Waiting zoomed in for traffic to pass."""
    VERIFY = auto()
    """A centred view of an object that a frame's border truncated."""
    RECHECK = auto()
    FOLLOW = auto()
    CUE = auto()
    MOUNT_CHECK = auto()


@dataclass(frozen=True)
class CaptureRequest:
    """A frame to capture. It is passed back to the scheduler with its frame, result or failure."""

    pose: Pose
    purpose: Purpose
    sector: int | None = None
    """The index of the wide view, if it is one of the layout's."""
    is_stream: bool = False
    """Whether it is the next frame at the pose of the last one. Such a frame need not be recognized."""
    dwell_s: float = 0.0
    """How long to keep reading the stream after this frame before choosing again."""
    route: tuple[Pose, ...] = ()
    """The views that are planned to follow this one."""

    @property
    def is_wide(self) -> bool:
        return self.purpose is Purpose.WIDE


@dataclass(frozen=True)
class Proposal:
    """A request with its expected gain, in targets, and its cost."""

    request: CaptureRequest
    gain: float
    duration_s: float
    priced_s: float = 0.0
    """Its motor time plus its time zoomed in, during which nothing watches the wide view."""
