"""Target labels and detection matching for the benchmarks that use the real detector."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from activesearch_sim import labels
from activesearch_sim.labels import AnnotatedImage

type JsonObject = dict[str, Any]
"""A detection or a result, in its JSON form."""
CATEGORY_BY_LABEL = {"person": "person", "boat": "boat"} | dict.fromkeys(
    ("car", "truck", "bus"), "land_vehicle"
)
"""The dataset category of each DETR label that is a target."""
MIN_MATCH_IOU = 0.3
"""Low, because many targets are under 15 px, where an offset of two pixels halves the IoU."""
FALSE_POSITIVE = -1


def load_stills(directories: Sequence[Path], sample_size: int | None = None) -> list[AnnotatedImage]:
    """Return the images of the datasets in `directories` in a seeded random order, at most `sample_size`."""
    stills = [still for directory in directories for still in labels.load_annotations(directory)]
    random.Random(0).shuffle(stills)
    return stills[:sample_size]


def get_group_name(still: AnnotatedImage) -> str:
    """Return the dataset name and image size, by which results are grouped."""
    return f"{still.path.parents[1].name} {still.width}×{still.height}"


def get_target_labels(still: AnnotatedImage) -> list[str]:
    return [label for label, category in CATEGORY_BY_LABEL.items() if category in still.categories]


def match_detections(still: AnnotatedImage, detections: Sequence[JsonObject]) -> list[int | None]:
    """Return, per detection, the index of its ground-truth box, `FALSE_POSITIVE`, or None if it is ignored.

    Detections are matched greedily in order of score, and each box once. An unmatched detection is ignored
    if more than half of it lies in a crowd region.
    """
    matches: list[int | None] = [FALSE_POSITIVE] * len(detections)
    is_unavailable = still.is_crowd.copy()
    top_left, bottom_right = still.boxes[:, :2], still.boxes[:, :2] + still.boxes[:, 2:]
    for index in sorted(range(len(detections)), key=lambda index: -detections[index]["score"]):
        x, y, width, height = detections[index]["box"]
        category = CATEGORY_BY_LABEL[detections[index]["label"]]
        has_category = np.array([label == category for label in still.labels], bool)
        overlap_sizes = np.minimum(bottom_right, (x + width, y + height)) - np.maximum(top_left, (x, y))
        intersections = np.clip(overlap_sizes, 0, None).prod(axis=1)
        unions = width * height + still.boxes[:, 2:].prod(axis=1) - intersections
        ious = has_category * ~is_unavailable * intersections / unions
        if ious.max(initial=0) >= MIN_MATCH_IOU:
            matches[index] = int(ious.argmax())
            is_unavailable[ious.argmax()] = True
        elif (has_category & still.is_crowd & (intersections > width * height / 2)).any():
            matches[index] = None
    return matches
