"""Draws antialiased polygons into a frame."""

import cv2
import numpy as np

from activesearch.geometry import Array, Image

type Colour = tuple[float, float, float]

DIAMOND_OUTLINE = np.array([[0, 0.5], [0.5, 0], [1, 0.5], [0.5, 1]])
_SUPERSAMPLING = 4


def draw_polygons(frame: Image, box: Array, polygons: list[tuple[Array, Colour]]) -> None:
    """Draw convex (outline, colour) pairs, supersampled so that partly covered pixels are blended.

    An outline's points are fractions of `box`, which is in frame pixels.
    """
    frame_size = np.array(frame.shape[1::-1])
    if not ((box[:2] < frame_size).all() and (box[:2] + box[2:] > 0).all()):
        return
    start = np.maximum(box[:2], 0).astype(int)
    end = np.minimum(np.ceil(box[:2] + box[2:]), frame_size).astype(int)
    region = frame[start[1] : end[1], start[0] : end[0]]
    supersampled = region.repeat(_SUPERSAMPLING, 0).repeat(_SUPERSAMPLING, 1)
    for outline, colour in polygons:
        fixed_points = ((box[:2] - start + outline * box[2:]) * _SUPERSAMPLING - 0.5) * 16
        cv2.fillConvexPoly(supersampled, fixed_points.round().astype(np.int32), colour, shift=4)
    region[:] = cv2.resize(supersampled, region.shape[1::-1], interpolation=cv2.INTER_AREA)
