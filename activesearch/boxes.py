"""Boxes in a frame's pixels. `corners` arrays have rows of (left, top, right, bottom)."""

import math

import numpy as np

from activesearch.geometry import Array, Box, Lens, Pose, compute_separation


def to_corners(boxes: Array) -> Array:
    """Convert rows of (x, y, width, height) to corners."""
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def to_angular_boxes(lens: Lens, pose: Pose, boxes: Array) -> Array:
    """Convert rows of (x, y, width, height) to rows of (pan, tilt, width, height) in degrees."""
    fractions = np.array([[0.5, 0.5], [0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1]])
    points = boxes[:, None, :2] + fractions * boxes[:, None, 2:]
    pans, tilts = lens.to_directions(pose, points[..., 0], points[..., 1])
    extents = compute_separation(pans[:, 1::2], tilts[:, 1::2], pans[:, 2::2], tilts[:, 2::2])
    return np.column_stack([pans[:, 0], tilts[:, 0], extents])


def compute_iou(corners: Array) -> Array:
    """Return the intersection over union of each pair of boxes."""
    low, high = corners[:, :2], corners[:, 2:]
    overlap = np.minimum(high[:, None], high) - np.maximum(low[:, None], low)
    intersection, areas = overlap.clip(0).prod(axis=-1), (high - low).prod(axis=-1)
    return np.asarray(intersection / np.maximum(areas[:, None] + areas - intersection, 1e-12))


def find_truncated_sides(lens: Lens, corners: Array) -> Array:
    """Return which sides of each box end at the frame's border, so that the object may extend past them."""
    return np.asarray(abs(corners - (0, 0, lens.width, lens.height)) <= max(2.0, lens.width / 200))


def get_slices(box: Box, padding_px: float, width: int, height: int) -> tuple[slice, slice]:
    """Return the rows and columns of `box` grown by `padding_px`. They hold at least one pixel."""
    x, y, box_width, box_height = box
    left = min(max(int(x - padding_px), 0), width - 1)
    top = min(max(int(y - padding_px), 0), height - 1)
    right = min(math.ceil(x + box_width + padding_px), width)
    bottom = min(math.ceil(y + box_height + padding_px), height)
    return slice(top, max(bottom, top + 1)), slice(left, max(right, left + 1))
