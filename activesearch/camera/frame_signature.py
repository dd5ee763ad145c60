"""Thumbnails and sharpness measures, for fast tests of motion, staleness and focus."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from activesearch.camera.device import TimestampedImage
from activesearch.camera.view_monitor import MAX_SIDE_PX, ViewMonitor
from activesearch.geometry import Array
from activesearch.images import shrink

MIN_SAME_VIEW_SCORE = 0.3
"""Two images with a lower `Similarity.score` show different views."""
MAX_STATIC_SHIFT = 0.012
"""The largest `Similarity.shift` between images from a stationary head, in frame widths."""
_MAX_FEATURE_SHIFT = MAX_STATIC_SHIFT / 2
_SHARPNESS_MAX_SIDE_PX = 960
_THUMBNAIL_WIDTH, _THUMBNAIL_HEIGHT = 128, 80
_BORDER_PX = 14
"""The thumbnail border excluded from the template. It is the search range, and holds text overlays."""
_MIN_CONTRAST = 0.6
"""A thumbnail with a lower standard deviation, in grey levels, contains only noise."""
_MAX_SECOND_PEAK_RATIO = 0.85
_MAX_SWAY_SPEED = 0.02
"""The maximum speed of mast sway, in wide-frame widths per second."""
_MAX_CORRELATION_INTERVAL_S = 0.5
"""Over a longer interval, waves decorrelate two images as much as a move does."""
_ZOOM_TEST_SCALE = 1.06
_MIN_ZOOM_SCORE_GAIN = 0.03
"""The lens is zooming if rescaling by `_ZOOM_TEST_SCALE` raises the similarity score by more than this."""


def find_peak(scores: Array, radius: int) -> tuple[float, tuple[int, int], float]:
    """Return the maximum of `scores`, its (x, y), and the maximum more than `radius` pixels from it."""
    _, peak_score, _, (x, y) = cv2.minMaxLoc(scores)
    suppressed = scores.copy()
    suppressed[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1] = -1
    return peak_score, (x, y), float(suppressed.max())


def apply_high_pass(grey: Array, sigma: float) -> Array:
    """Subtract a Gaussian blur of `sigma` pixels, which removes shading that changes with exposure."""
    values = grey.astype(np.float32)
    return np.asarray(values - cv2.GaussianBlur(values, (0, 0), sigma))


class Similarity(NamedTuple):
    """The best template match between two thumbnails."""

    score: float
    """The normalised cross-correlation."""
    shift: float
    """The displacement of the match, in frame widths."""
    is_distinct: bool
    """False if another displacement matches almost as well, as it does along an empty horizon."""


class FrameSignature:
    """The time, sharpness and high-pass thumbnail of one image."""

    def __init__(self, capture: TimestampedImage) -> None:
        self.time = capture.time
        grey = shrink(cv2.cvtColor(capture.image, cv2.COLOR_BGR2GRAY), _SHARPNESS_MAX_SIDE_PX)
        half_size = cv2.pyrDown(grey)
        edge_strengths = [
            cv2.meanStdDev(cv2.Laplacian(level, cv2.CV_16S, ksize=3))[1].item()
            for level in (grey, half_size, cv2.pyrDown(half_size))
        ]
        self.sharpness = np.log(np.add(edge_strengths, 1.0))
        """Log edge strength at three pyramid levels, because noise masks heavy blur at the finest."""
        self.grey = shrink(grey, MAX_SIDE_PX)
        """The input of `ViewMonitor`."""
        thumbnail = cv2.resize(half_size, (_THUMBNAIL_WIDTH, _THUMBNAIL_HEIGHT), interpolation=cv2.INTER_AREA)
        self._thumbnail = apply_high_pass(thumbnail, 4)
        self._template = self._thumbnail[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX]
        self.is_textureless = float(self._template.std()) < _MIN_CONTRAST

    def is_duplicate(self, other: FrameSignature) -> bool:
        """Return whether the thumbnails are identical. Sensor noise prevents that in a live stream."""
        return not self.is_textureless and np.array_equal(self._thumbnail, other._thumbnail)

    def compute_similarity(self, other: FrameSignature, scale: float = 1.0) -> Similarity:
        """Match the centre of this thumbnail, magnified by `scale`, against `other`."""
        template = self._template if scale == 1 else cv2.resize(self._template, None, fx=scale, fy=scale)
        scores = cv2.matchTemplate(other._thumbnail, template, cv2.TM_CCOEFF_NORMED)
        score, (x, y), second_peak = find_peak(scores, 4)
        shift = np.hypot(x - scores.shape[1] // 2, y - scores.shape[0] // 2) / _THUMBNAIL_WIDTH
        is_distinct = not self.is_textureless and second_peak < _MAX_SECOND_PEAK_RATIO * score
        return Similarity(score, float(shift), is_distinct)

    def is_ambiguous(self) -> bool:
        """Return whether the image has too little structure to reveal a shift."""
        return not self.compute_similarity(self).is_distinct

    def detect_motion(self, later: FrameSignature, zoom: float) -> bool:
        """Return whether the head or lens moved between this image and `later`, at magnification `zoom`."""
        if not self._detect_thumbnail_motion(later, zoom):
            return False
        # A high-contrast moving object dominates the thumbnails' correlation, but not the feature count.
        return not ViewMonitor(self.grey, self.time, _MAX_FEATURE_SHIFT).is_view_static(
            later.grey, later.time
        )

    def _detect_thumbnail_motion(self, later: FrameSignature, zoom: float) -> bool:
        if self.is_textureless and later.is_textureless:
            return False
        interval_s = later.time - self.time
        similarity = self.compute_similarity(later)
        if similarity.score < MIN_SAME_VIEW_SCORE:
            return interval_s < _MAX_CORRELATION_INTERVAL_S
        max_sway = _MAX_SWAY_SPEED * zoom * min(interval_s, _MAX_CORRELATION_INTERVAL_S)
        if similarity.is_distinct and similarity.shift > MAX_STATIC_SHIFT + max_sway:
            return True
        return any(
            self.compute_similarity(later, scale).score > similarity.score + _MIN_ZOOM_SCORE_GAIN
            for scale in (_ZOOM_TEST_SCALE, 1 / _ZOOM_TEST_SCALE)
        )


def get_signature_at(signatures: Sequence[FrameSignature], time: float) -> FrameSignature:
    """Return the last of the time-ordered `signatures` at or before `time`, or the first if there is none."""
    return next((signature for signature in reversed(signatures) if signature.time <= time), signatures[0])
