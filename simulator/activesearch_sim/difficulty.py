"""Estimates the search difficulty of a labelled image under each kind of features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.typing import ArrayLike

from activesearch import images, plugins
from activesearch.errors import InputError
from activesearch.geometry import Array, Image
from activesearch.perceive.extractor import Extractor
from activesearch.search.difficulty import Difficulty, difficulty
from activesearch_sim.tile_descriptors import DESCRIPTORS, TILE_SIZE_PX

FEATURES = ("classic", *DESCRIPTORS)
"""The features that need no download. `assess` also accepts any installed extractor."""
_WIDE_FRAME_PX = 640
_MAX_EASY_FRACTION, _MAX_MODERATE_FRACTION = 0.1, 0.4


@dataclass(frozen=True)
class Suitability:
    """The difficulty of an image under one kind of features."""

    features: str
    difficulty: Difficulty

    @property
    def share(self) -> float:
        """The fraction of the candidates within which FLNN is guaranteed to find a target."""
        return self.difficulty.cover[1] / self.difficulty.candidates


def grade(share: float) -> str:
    """Return `easy`, `moderate` or `hard` for a `Suitability.share`."""
    if share <= _MAX_EASY_FRACTION:
        return "easy"
    return "moderate" if share <= _MAX_MODERATE_FRACTION else "hard"


def assess(
    image: Image, targets: ArrayLike, ignore: ArrayLike = (), features: Sequence[str] = FEATURES
) -> list[Suitability]:
    """Return a result per name in `features`, easiest first, or none if no target's centre is in `image`.

    The candidates are the 16 px tiles of a wide frame 640 px long. A tile that contains the centre of a box
    of `targets` is a target. Any other tile that overlaps a box of `targets` or `ignore` is excluded.
    """
    names = list(dict.fromkeys(name.casefold() for name in features))
    available_names = {*FEATURES, *_list_extractor_names()}
    if unknown := set(names) - available_names:
        raise InputError(
            f"unknown features {min(unknown)!r}; expected any of: {', '.join(sorted(available_names))}"
        )
    image_size = np.array(image.shape[1::-1])
    column_count, row_count = (
        max(1, round(count)) for count in image_size * _WIDE_FRAME_PX / TILE_SIZE_PX / image_size.max()
    )
    tiles_per_pixel = np.tile([column_count, row_count] / image_size, 2)
    target_boxes, ignored_boxes = (
        np.reshape(boxes, (-1, 4)) * tiles_per_pixel for boxes in (targets, ignore)
    )
    is_target, is_candidate = _label_tiles(target_boxes, ignored_boxes, row_count, column_count)
    if not is_target.any():
        return []
    wide_image = cv2.resize(
        images.shrink(image, _WIDE_FRAME_PX), (column_count * TILE_SIZE_PX, row_count * TILE_SIZE_PX)
    )
    results = [
        Suitability(
            name, difficulty(_describe_tiles(name, wide_image, is_candidate), is_target[is_candidate])
        )
        for name in names
    ]
    return sorted(results, key=lambda result: (result.share, result.difficulty.flnn_mean))


def _label_tiles(
    target_boxes: Array, ignored_boxes: Array, row_count: int, column_count: int
) -> tuple[Array, Array]:
    """Return masks of the target tiles and of the candidate tiles. The boxes are in units of tiles."""
    is_target = np.zeros((row_count, column_count), bool)
    is_candidate = np.ones_like(is_target)
    for x, y, width, height in np.vstack([target_boxes, ignored_boxes]):
        left, top, right, bottom = np.maximum([x, y, np.ceil(x + width), np.ceil(y + height)], 0).astype(int)
        is_candidate[top:bottom, left:right] = False
    for x, y in target_boxes[:, :2] + target_boxes[:, 2:] / 2:
        if 0 <= x < column_count and 0 <= y < row_count:
            is_target[int(y), int(x)] = is_candidate[int(y), int(x)] = True
    return is_target, is_candidate


def _describe_tiles(name: str, wide_image: Image, is_candidate: Array) -> Array:
    """Return a row of the features `name` per candidate tile."""
    if name in DESCRIPTORS:
        return np.asarray(DESCRIPTORS[name](wide_image)[is_candidate.ravel()])
    extractor = _load_extractor(name)
    channels = np.moveaxis(extractor.extract_features(wide_image).features.astype(np.float32), -1, 0)
    grid_size = is_candidate.shape[::-1]
    rows = np.column_stack(
        [cv2.resize(channel, grid_size, interpolation=cv2.INTER_AREA)[is_candidate] for channel in channels]
    )
    return np.asarray(rows / (rows.std(axis=0) + 1e-6) / extractor.length_scales[0])


@cache
def _list_extractor_names() -> list[str]:
    return plugins.list_names("features")


@cache
def _load_extractor(name: str) -> Extractor:
    extractor: Extractor = plugins.load("features", name)()
    return extractor
