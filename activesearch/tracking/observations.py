"""One frame's detections, as directions."""

from collections.abc import Sequence
from dataclasses import dataclass

from activesearch.camera.protocol import Frame
from activesearch.geometry import AngularBox


@dataclass(frozen=True)
class Observation:
    """A hit, converted to pan and tilt and associated with the tracks."""

    label: str
    score: float
    angular_box: AngularBox
    size_px: float
    """The longer side of the hit's box in its frame."""
    is_confident: bool = True
    """Whether `score` reached the label's threshold. A weak detection only prompts a look at higher zoom."""
    is_new: bool = True
    """Whether it matched no existing track."""


@dataclass(frozen=True)
class FrameObservations:
    """The result of one look."""

    frame: Frame
    observations: Sequence[Observation] = ()
    missed_count: int = 0
    """The number of tracks that should have been detected in `frame` and were not."""
