"""Random training crops. Each depends only on the seed and its index."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image

from .model import CELL_PX, CLASS_COUNT, FRAME_PX
from .sources import SourceImage
from .synthesis import Target, TargetPaster, draw_shapes, draw_text

GROUP_COUNT = CLASS_COUNT + 3
"""The classes, then up to three synthetic shapes."""
_MAX_TARGETS, _TARGET_PX = 96, (1.5, 76)
_SCALE_RANGE = 0.5, 2.0
_PASTE_PROBABILITY, _SHAPE_PROBABILITY, _TEXT_PROBABILITY, _JPEG_PROBABILITY = 0.5, 0.35, 0.15, 0.25
_CENTRING_PROBABILITY = 0.55
_UNLABELLED_WEIGHT = 0.2
"""The weight of the loss of a class that the dataset does not label: it is probably absent."""
_FILTERS = Image.Resampling.BOX, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.HAMMING


class Crop(NamedTuple):
    pixels: Any
    """8-bit RGB, shaped (height, width, 3)."""
    targets: Any
    """Rows of the fields of `Target` and a weight, which is 0 for padding rows."""
    ignored: Any
    """1 for each cell in a crowd region."""
    class_weights: Any
    """The loss weight of each named class."""


class CropDataset:
    """`count` crops whose width and height are `size`."""

    def __init__(self, sources: Sequence[SourceImage], size: tuple[int, int], count: int, seed: int) -> None:
        self._sources, self._size, self._count, self._seed = sources, size, count, seed
        weights = np.array([source.weight for source in sources])
        self._probabilities, self._paster = weights / weights.sum(), TargetPaster(sources)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Crop:
        random = np.random.default_rng([self._seed, index])
        source = self._sources[random.choice(len(self._sources), p=self._probabilities)]
        image, boxes = self._crop_source(source, random)
        ignored = np.zeros((image.height // CELL_PX, image.width // CELL_PX), np.float32)
        for x, y, w, h in boxes[source.is_crowd]:
            left, top, right, bottom = (np.array([x, y, x + w + CELL_PX, y + h + CELL_PX]) // CELL_PX).clip(0)
            ignored[int(top) : int(bottom), int(left) : int(right)] = 1
        targets = [
            Target(x + w / 2, y + h / 2, max(w, h), group)
            for (x, y, w, h), group in zip(
                boxes[~source.is_crowd], source.classes[~source.is_crowd], strict=True
            )
            if 0 <= x + w / 2 < image.width
            and 0 <= y + h / 2 < image.height
            and _TARGET_PX[0] < max(w, h) < _TARGET_PX[1]
        ]
        pixels = np.array(self._add_objects(image, targets, random))
        kept = random.permutation(np.reshape(targets, (-1, 4)))[:_MAX_TARGETS]
        rows = np.zeros((_MAX_TARGETS, 5), np.float32)
        rows[: len(kept), :4], rows[: len(kept), 4] = kept, len(targets) / max(len(kept), 1)
        if random.random() < 0.5:
            pixels, ignored, rows[:, 0] = (
                pixels[:, ::-1].copy(),
                ignored[:, ::-1].copy(),
                image.width - rows[:, 0],
            )
        return Crop(
            pixels, rows, ignored, np.where(source.is_labelled, 1, _UNLABELLED_WEIGHT).astype(np.float32)
        )

    def _crop_source(self, source: SourceImage, random: Generator) -> tuple[Image.Image, Any]:
        """A crop at a random scale, padded with grey if need be, and all the boxes in its pixels."""
        is_rescaled = random.random() < 0.7
        zoom = math.exp(random.uniform(*np.log(_SCALE_RANGE)) if is_rescaled else random.normal(0, 0.15))
        size, source_size = np.array(self._size), np.array(source.image.size)
        stretch = random.lognormal(0, 0.08) ** np.array([1, -1])
        scaled_size = (source_size * stretch * zoom * FRAME_PX / source_size.max()).astype(int).clip(1)
        scale = scaled_size / source_size
        boxes = source.boxes * np.tile(scale, 2)
        small = np.flatnonzero(~source.is_crowd & (boxes[:, 2:].max(axis=1) < 48))
        if len(small) and random.random() < _CENTRING_PROBABILITY:
            weights = 1 / np.bincount(source.classes[small])[source.classes[small]]
            box = boxes[random.choice(small, p=weights / weights.sum())]
            origin = box[:2] + box[2:] / 2 - random.uniform(0, size)
        else:
            origin = random.uniform(-0.7 * size, scaled_size - 0.3 * size)
        origin = origin.clip(np.minimum(scaled_size - size, 0), np.maximum(scaled_size - size, 0)).astype(int)
        start, end = origin.clip(0), np.minimum(origin + size, scaled_size)
        region = *(start / scale), *np.minimum(end / scale, source_size)
        resampling = _FILTERS[random.integers(len(_FILTERS))] if scale[0] < 0.7 else Image.Resampling.BICUBIC
        image = Image.new("RGB", self._size, (int(random.integers(160)),) * 3)
        part = source.image.resize((end - start).tolist(), resampling, region)
        image.paste(part, tuple((start - origin).tolist()))
        return image, boxes - [*origin, 0, 0]

    def _add_objects(self, image: Image.Image, targets: list[Target], random: Generator) -> Image.Image:
        if targets and random.random() < _PASTE_PROBABILITY:
            image = self._paster.paste_targets(image, targets, random)
        if random.random() < _SHAPE_PROBABILITY:
            for group in range(CLASS_COUNT, random.integers(CLASS_COUNT, GROUP_COUNT) + 1):
                draw_shapes(
                    image,
                    targets,
                    group,
                    self._sources[int(random.integers(len(self._sources)))].image,
                    random,
                )
        if random.random() < _TEXT_PROBABILITY:
            draw_text(image, random)
        if random.random() < _JPEG_PROBABILITY:
            encoded = io.BytesIO()
            image.save(encoded, "JPEG", quality=int(random.integers(50, 96)))
            return Image.open(encoded)
        return image
