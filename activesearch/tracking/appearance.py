"""Appearance cues for association: a coarse colour layout, and template matching."""

import cv2
import numpy as np
from scipy.spatial.distance import cdist, pdist

from activesearch.boxes import get_slices
from activesearch.geometry import Array, Box, Image

_GRID = 2, 5
"""Columns and rows of mean colours."""
DESCRIPTOR_LENGTH = 3 * _GRID[0] * _GRID[1]
_INSET = np.array([0.2, 0.08])
"""The fraction of the width and height that is left out on each side, as mostly background."""
_MIN_VISIBLE_FRACTION = 0.8
_CHROMA_WEIGHT = 3.0
_PRIOR_DISTANCE, _MIN_NEUTRAL_DISTANCE = 40.0, 12.0
"""Root-mean-square distances in 8-bit Lab levels. The first is that of two objects, until tracks show it."""
_NEUTRAL_FRACTION = 0.7
"""A distance of this fraction of that between two objects is as likely for one object as for two."""
_MAX_SCALE_SAMPLES = 20
_LOG_RATIO_SLOPE = 3.0
_MAX_LOG_RATIO = 2.5
_TEMPLATE_SIZE_PX = 24
_MIN_TEMPLATE_CORRELATION = 0.85


def compute_descriptors(image: Image, boxes: Array) -> Array:
    """Return a descriptor for each (x, y, width, height), or NaN where too little of it is in `image`."""
    height, width = image.shape[:2]
    inner = np.hstack([boxes[:, :2] + _INSET * boxes[:, 2:], (1 - 2 * _INSET) * boxes[:, 2:]])
    visible = np.minimum(inner[:, :2] + inner[:, 2:], (width, height)) - np.maximum(inner[:, :2], 0)
    is_visible = (visible >= _MIN_VISIBLE_FRACTION * inner[:, 2:]).all(axis=1)
    descriptors = np.full((len(boxes), DESCRIPTOR_LENGTH), np.nan, np.float32)
    for index in np.flatnonzero(is_visible):
        crop = image[get_slices(tuple(inner[index]), 0, width, height)]
        colours = cv2.cvtColor(cv2.resize(crop, _GRID, interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2Lab)
        descriptors[index] = (colours * np.array([1, _CHROMA_WEIGHT, _CHROMA_WEIGHT])).ravel()
    return descriptors


def compute_log_ratios(descriptors: Array, others: Array) -> Array:
    """Return the log likelihood ratio of "same object" to "another" for each pair; 0 where unknown."""
    distances = cdist(descriptors, others) / np.sqrt(DESCRIPTOR_LENGTH)
    unrelated = pdist(others[:_MAX_SCALE_SAMPLES]) / np.sqrt(DESCRIPTOR_LENGTH)
    typical_distance = np.median([*unrelated[np.isfinite(unrelated)], *[_PRIOR_DISTANCE] * 3])
    neutral_distance = max(_NEUTRAL_FRACTION * typical_distance, _MIN_NEUTRAL_DISTANCE)
    log_ratios = _LOG_RATIO_SLOPE * np.log(neutral_distance / np.maximum(distances, 1e-3))
    return np.asarray(np.nan_to_num(log_ratios).clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO))


def matches_template(image: Image, box: Box, tolerance_px: float, template: Image, scale: float) -> bool:
    """Return whether `template`, enlarged by `scale`, is in `image` within `tolerance_px` of `box`."""
    reduction = min(_TEMPLATE_SIZE_PX / (max(template.shape[:2]) * scale), 1.0)
    region = image[get_slices(box, tolerance_px + max(box[2:]) / 4, image.shape[1], image.shape[0])]
    if min(template.shape[:2]) * scale * reduction < 4 or min(region.shape[:2]) * reduction < 4:
        return False
    factor = scale * reduction
    template = cv2.resize(template, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    region = cv2.resize(region, None, fx=reduction, fy=reduction, interpolation=cv2.INTER_AREA)
    if template.std(axis=(0, 1)).max() < 4 or np.less(region.shape, template.shape).any():
        return False
    region, template = (cv2.GaussianBlur(source, (3, 3), 0.8) for source in (region, template))
    return bool(cv2.matchTemplate(region, template, cv2.TM_CCOEFF_NORMED).max() >= _MIN_TEMPLATE_CORRELATION)
