"""The true targets of a scene, for oracles and scoring."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from activesearch.geometry import Array
from activesearch_sim.labels import AnnotatedImage
from activesearch_sim.scenes.rendering import PinholeGeometry


@dataclass(frozen=True)
class GroundTruth:
    """The targets in a pinhole scene at one time."""

    scene: PinholeGeometry
    boxes: Array
    """In scene pixels, shaped (targets, 4)."""
    labels: Sequence[str]

    @classmethod
    def from_annotations(cls, annotations: AnnotatedImage, hfov: float = 60.0) -> GroundTruth:
        """Return the targets of an image that is `hfov` degrees wide, excluding crowd regions."""
        indices = np.flatnonzero(~annotations.is_crowd)
        scene = PinholeGeometry(annotations.width, annotations.height, hfov)
        return cls(scene, annotations.boxes[indices], [annotations.labels[index] for index in indices])


type GroundTruthSource = GroundTruth | Callable[[float], GroundTruth]
"""Constant targets, or a function of the scene time in seconds."""


class TargetBoxes(NamedTuple):
    """The moving targets that are present at one time."""

    ids: Array
    boxes: Array
    """In scene pixels, shaped (targets, 4)."""
    is_visible: Array
    """False for a target that is occluded or not scored, which the oracle does not report."""


class TargetTracks(Protocol):
    """The true tracks of the moving targets of one label."""

    @property
    def scene(self) -> PinholeGeometry: ...

    @property
    def label(self) -> str: ...

    def get_boxes(self, time: float) -> TargetBoxes:
        """Return the targets at `time` seconds."""

    def compute_intervals(self, min_size_px: float, duration_s: float) -> dict[int, tuple[float, float]]:
        """Return the arrival and departure time, by id, of each target to score in a run of `duration_s`.

        A target is present only while its longer side is at least `min_size_px` scene pixels.
        """


def get_visible_targets(tracks: TargetTracks, time: float) -> GroundTruth:
    """Return the targets that the oracle may report at `time`."""
    _, boxes, is_visible = tracks.get_boxes(time)
    return GroundTruth(tracks.scene, boxes[is_visible], [tracks.label] * int(is_visible.sum()))
