"""The candidates of the VSLE paper's appendix: dilated bounding boxes of segments, with scale ranges."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.cluster.hierarchy import DisjointSet
from scipy.ndimage import find_objects

from activesearch.geometry import Array, Image
from activesearch.perceive.histograms import to_grey

_MIN_SIDE_PX = 12
_MAX_ASPECT_RATIO = 3


@dataclass(frozen=True)
class Candidates:
    """Boxes with a short side s₁ and a long side s₂, and the region and scales to search in each."""

    boxes: Array
    """Shaped (n, 4)."""

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def dilated(self) -> Array:
        """Each box, grown by s₂/2 in every direction. It may extend beyond the image."""
        return np.asarray(self.boxes + self.boxes[:, 2:].max(axis=1, keepdims=True) * [-0.5, -0.5, 1, 1])

    @property
    def scales(self) -> Array:
        """The minimum and maximum object size, s₁ and 1.5 s₂, as (n, 2)."""
        return np.asarray(np.sort(self.boxes[:, 2:], axis=1) * [1, 1.5])

    def reach(self, objects: ArrayLike) -> Array:
        """Return an (n, m) mask of the m boxes `objects` that lie in each dilated box and scale range."""
        x, y, object_width, object_height = np.asarray(objects, float).reshape(-1, 4).T
        left, top, width, height = self.dilated.T[:, :, None]
        min_size, max_size = self.scales.T[:, :, None]
        size = np.maximum(object_width, object_height)
        is_inside_x = (x >= left) & (x + object_width <= left + width)
        is_inside_y = (y >= top) & (y + object_height <= top + height)
        return np.asarray(is_inside_x & is_inside_y & (size >= min_size) & (size <= max_size))


def segment_candidates(segments: Array) -> Candidates:
    """Return the bounding boxes of the label map `segments` in raster order, except s₁ < 12 or s₂ > 3 s₁."""
    slices = [bounds for bounds in find_objects(segments.astype(np.int64) + 1) if bounds]
    corners = np.array(sorted((y.start, x.start, y.stop, x.stop) for y, x in slices), float).reshape(-1, 4)
    origins = corners[:, [1, 0]]
    sides = corners[:, [3, 2]] - origins
    short_sides, long_sides = sides.min(axis=1), sides.max(axis=1)
    is_valid = (short_sides >= _MIN_SIDE_PX) & (long_sides <= _MAX_ASPECT_RATIO * short_sides)
    return Candidates(np.hstack([origins, sides])[is_valid])


def pyramid_segments(image: Image, levels: int = 4, threshold: float = 17, rounds: int = 4) -> Array:
    """Return a segment label for each pixel, by the pyramid linking of Burt, Hong and Rosenfeld.

    This replaces `cvPyrSegmentation`, which OpenCV removed. In each of `rounds` iterations, every node links
    to the most similar of its four parents, and every parent becomes the mean of its pixels. Adjacent
    top-level nodes are then merged, most similar first, while their groups' means are within `threshold`.
    """
    pyramid: list[Array] = [to_grey(image).astype(np.float32)]
    for _ in range(levels):
        pyramid.append(cv2.pyrDown(pyramid[-1]))
    links: list[Array] = []
    area: Array = np.ones(pyramid[0].size)
    for _ in range(rounds):
        links, area = [], np.ones(pyramid[0].size)
        for level in range(levels):
            children, parents = pyramid[level : level + 2]
            links.append(_link_to_parents(children, parents))
            total = np.bincount(links[-1], children.ravel() * area, parents.size)
            area = np.bincount(links[-1], area, parents.size)
            np.divide(total, area, out=parents.reshape(-1), where=area > 0)
    segments = _merge_similar_nodes(pyramid[-1], area, threshold)
    for parent_indices in reversed(links):
        segments = segments[parent_indices]
    return segments.reshape(pyramid[0].shape)


def _link_to_parents(children: Array, parents: Array) -> Array:
    """Return for each child the flat index of the most similar of the 2×2 parents whose blocks contain it."""
    row_options, column_options = (
        [np.clip((np.arange(child_count) + offset) // 2, 0, parent_count - 1) for offset in (-1, 1)]
        for child_count, parent_count in zip(children.shape, parents.shape, strict=True)
    )
    min_difference = np.full(children.shape, np.inf, np.float32)
    parent_indices = np.zeros(children.shape, int)
    for rows in row_options:
        for columns in column_options:
            difference = abs(parents[rows][:, columns] - children)
            flat_indices = rows[:, None] * parents.shape[1] + columns
            parent_indices = np.where(difference < min_difference, flat_indices, parent_indices)
            min_difference = np.minimum(min_difference, difference)
    return parent_indices.ravel()


def _merge_similar_nodes(top_level: Array, area: Array, threshold: float) -> Array:
    """Return a group label for each node of `top_level`, where `area` is each node's pixel count."""
    nodes, values = np.arange(top_level.size).reshape(top_level.shape), top_level.ravel().astype(float)
    edge_starts = np.concatenate([nodes[:, :-1].ravel(), nodes[:-1].ravel()])
    edge_ends = np.concatenate([nodes[:, 1:].ravel(), nodes[1:].ravel()])
    groups, weight, total = DisjointSet(range(top_level.size)), area.copy(), values * area
    for edge in np.argsort(abs(values[edge_starts] - values[edge_ends]), kind="stable"):
        i, j = groups[edge_starts[edge]], groups[edge_ends[edge]]
        # The means are compared by cross-multiplication, because a weight may be zero.
        if i != j and abs(total[i] * weight[j] - total[j] * weight[i]) < threshold * weight[i] * weight[j]:
            groups.merge(i, j)
            weight[groups[i]], total[groups[i]] = weight[i] + weight[j], total[i] + total[j]
    return np.array([groups[node] for node in range(top_level.size)])
