"""An image with its annotations, and the helpers that the COCO and YOLO readers share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from activesearch.geometry import Array


@dataclass(frozen=True)
class AnnotatedImage:
    """One image and its boxes, in the pixels of the upright image."""

    path: Path
    width: int
    height: int
    boxes: Array
    """Shaped (n, 4)."""
    labels: tuple[str, ...]
    is_crowd: Array
    """Per box, whether it is a region to ignore."""
    categories: tuple[str, ...]
    """All labels of the dataset, including those absent from this image."""
    fields: dict[str, Any] = field(default_factory=dict)
    """The image's other COCO fields, such as `time` or `camera`."""
    box_fields: tuple[dict[str, Any], ...] = ()
    """Each box's other COCO fields, unparsed."""

    def get_target_boxes(self, *labels: str) -> Array:
        """Return the boxes that have any of `labels`, excluding crowd regions."""
        requested = set(map(normalize_name, labels))
        is_requested = np.array([normalize_name(name) in requested for name in self.labels], bool)
        return np.asarray(self.boxes[is_requested & ~self.is_crowd])


def normalize_name(name: str) -> str:
    """Return `name` in NFC, case-folded and stripped, so that names from different tools compare equal."""
    return normalize("NFC", name).strip().casefold()


def compute_bounding_box(points: Any) -> list[float]:
    """Return [x, y, width, height] of the polygon `points`."""
    pairs = np.asarray(points, float).reshape(-1, 2)
    return [*pairs.min(0), *np.ptp(pairs, axis=0)]
