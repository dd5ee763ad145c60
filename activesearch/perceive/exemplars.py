"""Feature vectors of exemplars: example images of the target, which have no direction in the scene."""

from collections.abc import Sequence

import numpy as np

from activesearch.geometry import Array, Image
from activesearch.perceive.cells import resize
from activesearch.perceive.extractor import Extractor

_SIZE_COUNT = 3
_MAX_EXEMPLARS = 10
_MIN_SIZE_PX = 2


def extract_exemplar_features(
    extractor: Extractor,
    exemplar_images: Sequence[Image],
    wide_image: Image,
    min_size_px: float,
    max_size_px: float,
) -> Array:
    """Return one feature row per exemplar and size, for three sizes between `min_size_px` and `max_size_px`.

    Features depend on scale and context, so the exemplars are pasted into a copy of `wide_image`, one column
    per exemplar and one row per size. At most `_MAX_EXEMPLARS` evenly spaced exemplars are used.
    """
    height, width = wide_image.shape[:2]
    indices = np.unique(np.linspace(0, len(exemplar_images) - 1, _MAX_EXEMPLARS).round().astype(int))
    slot_px = min(width / _MAX_EXEMPLARS, height / (_SIZE_COUNT + 1))
    sizes_px = np.geomspace(min_size_px, max_size_px, 2 * _SIZE_COUNT + 1)[1::2].clip(_MIN_SIZE_PX, slot_px)
    canvas, centres = wide_image.copy(), []
    for column, index in enumerate(indices):
        for row, size_px in enumerate(sizes_px):
            x_fraction, y_fraction = (column + 0.5) / len(indices), (row + 1) / (_SIZE_COUNT + 1)
            _paste(canvas, exemplar_images[index], size_px, x_fraction * width, y_fraction * height)
            centres.append((y_fraction, x_fraction))
    features = extractor.extract_features(canvas).features
    rows, columns = (np.array(centres) * features.shape[:2]).astype(int).T
    return np.asarray(features[rows, columns])


def _paste(canvas: Image, image: Image, size_px: float, centre_x: float, centre_y: float) -> None:
    """Draw `image` on `canvas`, resized so that its longer side is `size_px`."""
    width, height = (max(int(side * size_px / max(image.shape[:2])), 1) for side in image.shape[1::-1])
    left, top = max(int(centre_x - width / 2), 0), max(int(centre_y - height / 2), 0)
    canvas[top : top + height, left : left + width] = resize(image, (width, height))
