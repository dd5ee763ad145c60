"""Verifies from the images of a stream that the view has not moved, despite moving objects and waves."""

import cv2
import numpy as np

from activesearch.geometry import Array

MAX_SIDE_PX = 320
"""The size to which grey images are shrunk before they are passed to `ViewMonitor`."""
_BORDER_FRACTION = 0.1
"""No feature is selected in this border, which holds text overlays."""
_MAX_FEATURE_COUNT, _FEATURE_SPACING_PX, _MIN_FEATURE_QUALITY = 150, 14, 0.005
_WINDOW_SIZE = 15, 15
_NOISE_LEVELS = 1.0
"""Added to the local contrast, in grey levels, so that normalisation does not amplify noise."""
_NORMALISED_CONTRAST = 40
_MAX_RELATIVE_RESIDUAL = 0.6
"""A feature is lost if its mean absolute residual exceeds this fraction of its contrast."""
_MIN_FEATURE_COUNT = 6
_MIN_STATIC_FRACTION = 0.2
"""The view is static if this fraction of the tracked features is. The others may be on moving objects."""
_REFERENCE_LIFETIME_S = 10.0


class ViewMonitor:
    """Tracks corner features from a reference image, which is replaced as the light changes.

    `max_shift` is the displacement of a frame corner, in frame widths, from which the view counts as moved.
    It is measured from the first image, `grey`, so a slow pan or zoom accumulates.
    """

    def __init__(self, grey: Array, time: float, max_shift: float) -> None:
        height, width = grey.shape
        self._max_shift_px = max_shift * width
        self._frame_corners = np.array([[0, 0], [width, 0], [0, height], [width, height]], np.float32)
        self._reference_corners: Array = self._frame_corners
        """The corners of the first image, in the pixels of the reference."""
        self.static_count = 0
        """The number of features that the last call of `is_view_static` found in place."""
        self.replace_reference(grey, time)

    def is_view_static(self, grey: Array, time: float) -> bool | None:
        """Return whether `grey` shows the first view, or None if too few features can be tracked."""
        origins, positions = self._track_features(grey)
        is_static = np.hypot(*(positions - origins).T) < self._max_shift_px
        self.static_count = int(is_static.sum())
        if len(origins) < _MIN_FEATURE_COUNT:
            return None
        if self.static_count < max(_MIN_FEATURE_COUNT, _MIN_STATIC_FRACTION * len(origins)):
            return False
        # A zoom leaves the central features in place, so extrapolate their motion to the frame's corners.
        matrix, _ = cv2.estimateAffinePartial2D(origins[is_static], positions[is_static], method=cv2.LMEDS)
        if matrix is None:
            return None
        corners = self._reference_corners @ matrix[:, :2].T + matrix[:, 2]
        if np.hypot(*(corners - self._frame_corners).T).max() >= self._max_shift_px:
            return False
        if time - self._reference_time > _REFERENCE_LIFETIME_S:
            self._reference_corners = corners
            self.replace_reference(grey, time)
        return True

    def replace_reference(self, grey: Array, time: float) -> None:
        """Assume that `grey` shows the view of the current reference, and track features from it."""
        border_y, border_x = (max(round(_BORDER_FRACTION * length), 1) for length in grey.shape)
        mask = np.zeros_like(grey)
        mask[border_y:-border_y, border_x:-border_x] = 1
        features = cv2.goodFeaturesToTrack(
            grey, _MAX_FEATURE_COUNT, _MIN_FEATURE_QUALITY, _FEATURE_SPACING_PX, mask=mask
        )
        self._features: Array = np.zeros((0, 2), np.float32) if features is None else features.reshape(-1, 2)
        self._reference, self._reference_time = _normalise_contrast(grey), time
        contrast = cv2.blur(abs(self._reference.astype(np.float32) - 128), _WINDOW_SIZE)
        x, y = self._features.astype(int).T
        self._max_residuals = _MAX_RELATIVE_RESIDUAL * contrast[y, x]

    def _track_features(self, grey: Array) -> tuple[Array, Array]:
        """Return the (n, 2) positions in the reference and in `grey` of the features that are found."""
        if not len(self._features):
            return self._features, self._features
        positions, is_found, residuals = cv2.calcOpticalFlowPyrLK(
            self._reference,
            _normalise_contrast(grey),
            self._features,
            self._features.copy(),
            winSize=_WINDOW_SIZE,
            maxLevel=2,
        )
        is_tracked = (is_found.ravel() == 1) & (residuals.ravel() < self._max_residuals)
        return self._features[is_tracked], positions[is_tracked]


def _normalise_contrast(grey: Array) -> Array:
    """Return an 8-bit image with mean 128 that is independent of exposure and shading."""
    values = grey.astype(np.float32)
    detail = values - cv2.GaussianBlur(values, (0, 0), 5)
    contrast = cv2.blur(abs(detail), _WINDOW_SIZE) + _NOISE_LEVELS
    return np.asarray(np.clip(128 + _NORMALISED_CONTRAST * detail / contrast, 0, 255), np.uint8)
