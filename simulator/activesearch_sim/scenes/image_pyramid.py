"""Extracts regions of a large image at any scale, without aliasing."""

import math

import cv2
import numpy as np

from activesearch.geometry import TO_INDEX, Array, Image

_MARGIN_PX = 3
"""Extra pixels around a region, for interpolation at its border."""


class ImagePyramid:
    """An image and its successive halvings, which are computed on demand."""

    def __init__(self, image: Image) -> None:
        self._levels = {0: image}
        self._size = np.array(image.shape[1::-1])

    def _get_level(self, index: int) -> Image:
        if index not in self._levels:
            finer_level = self._get_level(index - 1)
            size = (finer_level.shape[1] + 1) // 2, (finer_level.shape[0] + 1) // 2
            self._levels[index] = cv2.resize(finer_level, size, interpolation=cv2.INTER_AREA)
        return self._levels[index]

    def extract_region(
        self,
        top_left: Array,
        bottom_right: Array,
        downscale: float,
        use_finer_level: bool,
        wraps_x: bool = False,
    ) -> tuple[Image, Array]:
        """Return a region, reduced by `downscale`, and the matrix from image pixels to its indices.

        `use_finer_level` averages from the next finer level, which is slower and sharper.
        """
        level = self._get_level(max(0, math.floor(math.log2(downscale) + 1e-6) - use_finer_level))
        level_size = np.array(level.shape[1::-1])
        level_scale = level_size / self._size
        unclipped_start = np.floor(top_left * level_scale).astype(int) - _MARGIN_PX
        unclipped_end = np.ceil(bottom_right * level_scale).astype(int) + _MARGIN_PX
        start = np.clip(unclipped_start, 0, level_size - 1)
        end = np.clip(unclipped_end, start + 1, level_size)
        region = level[start[1] : end[1], start[0] : end[0]]
        if wraps_x and (unclipped_start[0] < 0 or unclipped_end[0] > level_size[0]):
            start[0], end[0] = unclipped_start[0], unclipped_end[0]
            region = level[start[1] : end[1]].take(np.arange(start[0], end[0]), axis=1, mode="wrap")
        region_size = end - start
        output_size = np.maximum(np.rint(region_size / np.maximum(downscale * level_scale, 1)).astype(int), 1)
        if (output_size != region_size).any():
            region = cv2.resize(
                region, (int(output_size[0]), int(output_size[1])), interpolation=cv2.INTER_AREA
            )
        resize_scale = output_size / region_size
        (scale_x, scale_y), (offset_x, offset_y) = level_scale * resize_scale, -start * resize_scale
        return region, TO_INDEX @ np.array([[scale_x, 0, offset_x], [0, scale_y, offset_y], [0, 0, 1]])
