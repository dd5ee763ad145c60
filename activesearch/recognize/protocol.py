"""The recognizer interface: its input and output types, and the client that the search loop calls."""

import math
from dataclasses import dataclass
from typing import Protocol

from activesearch.errors import ActiveSearchError
from activesearch.geometry import Box, Image, Lens, Pose


@dataclass(frozen=True)
class Needs:
    """The labels and object sizes that a recognizer detects. A size is the longer side of the box."""

    labels: tuple[str, ...]
    min_px: float
    max_px: float = math.inf
    input_px: int | None = None
    """The longer side to which it downscales a larger frame. `min_px` and `max_px` apply after that."""
    whole: bool = True
    """Whether an object must be entirely inside the frame. If not, its centre is sufficient."""

    def compute_size_range(self, lens: Lens) -> tuple[float, float]:
        """Return the minimum and maximum detectable size, in pixels of the frames of `lens`."""
        longer_side_px = max(lens.width, lens.height)
        downscale_factor = max(1.0, longer_side_px / (self.input_px or longer_side_px))
        return self.min_px * downscale_factor, self.max_px * downscale_factor


@dataclass(frozen=True)
class Look:
    """A frame that is submitted for recognition, with the pose at which it was captured."""

    id: int
    image: Image
    pose: Pose
    hfov: float
    """The horizontal field of view of this frame, in degrees."""
    camera: str = ""


@dataclass(frozen=True)
class Hit:
    """One detection. `box` is (x, y, width, height), in pixels of the look's image."""

    label: str
    score: float
    box: Box
    text: str | None = None


class Recognizer(Protocol):
    """Runs inside a worker. An `activesearch.recognizers` entry point builds one from keyword options."""

    @property
    def needs(self) -> Needs: ...

    def recognize(self, look: Look) -> list[Hit]:
        """Return all detections in `look`; an empty list if it contains no target. Raise on failure."""


class RecognitionFailed(ActiveSearchError):
    """A request produced no result. This is never evidence that the frame contains no target."""


class RecognizerClient(Protocol):
    """The search loop's access to a recognizer, through a worker pool or in this process."""

    @property
    def needs(self) -> Needs: ...

    async def request_detections(self, look: Look) -> list[Hit]:
        """Return the hits in `look`, or raise `RecognitionFailed`, in bounded time. Calls may overlap."""
