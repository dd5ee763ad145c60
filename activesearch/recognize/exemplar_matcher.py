"""The `like` recognizer: few-shot detection by cosine similarity of DINOv2 patch features."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field
from scipy.special import expit

from activesearch import images
from activesearch.errors import InputError
from activesearch.geometry import Array, Image
from activesearch.models import DINOV2, Dinov2
from activesearch.models.dinov2 import PATCH_SIZE_PX
from activesearch.models.runtime import Runtime
from activesearch.recognize.protocol import Hit, Look, Needs

MAX_EXAMPLES = 200
_FRAME_SIZE_PATCHES = 48
_EXAMPLE_SIZES_PATCHES = (4, 8, 14)
_PADDING_PATCHES = 4
_MIN_REGION_AREA_PATCHES = 3
_BACKGROUND_QUANTILE = 0.25
_REGION_THRESHOLD_FRACTION = 0.8
"""A region's boundary is at this fraction of the range from the background similarity to its peak."""
_SCORE_TEMPERATURE = 0.04
"""The similarity difference that changes a score's log odds by 1."""
_WEAK_DETECTION_MARGIN = 0.05
"""A peak up to this far below `similarity` is still reported, with a score below 0.5."""


class Like:
    """Detects the regions of a frame whose patch features are similar to those of an example.

    `examples` are tightly cropped images, or directories of them. A cosine of `similarity` scores 0.5.
    """

    def __init__(
        self,
        examples: list[Path] | Path,
        label: str = "like",
        similarity: Annotated[float, Field(gt=0, lt=1)] = 0.55,
        model: str = DINOV2,
        runtime: Runtime = "auto",
    ) -> None:
        example_paths = [examples] if isinstance(examples, Path) else examples
        image_paths = images.find_images(path.expanduser() for path in example_paths)
        if not 0 < len(image_paths) <= MAX_EXAMPLES:
            raise InputError(f"`like` takes 1 to {MAX_EXAMPLES} examples, not {len(image_paths)}")
        self.needs = Needs(
            (label,),
            min_px=4 * PATCH_SIZE_PX,
            max_px=20 * PATCH_SIZE_PX,
            input_px=_FRAME_SIZE_PATCHES * PATCH_SIZE_PX,
        )
        self._similarity_threshold = similarity
        self._dinov2 = Dinov2(model, runtime)
        descriptors = [
            self._compute_descriptor(crop, size_patches)
            for crop in map(images.read, image_paths)
            for size_patches in _EXAMPLE_SIZES_PATCHES
        ]
        self._prototypes = _normalize_vectors(np.array([*descriptors, np.mean(descriptors, axis=0)]))

    def recognize(self, look: Look) -> list[Hit]:
        image = _resize_to_patches(look.image, _FRAME_SIZE_PATCHES)
        features = _normalize_vectors(self._dinov2.compute_patch_features(image))
        similarity_map = (features @ self._prototypes.T).max(axis=2)
        pixels_per_patch = np.divide(look.image.shape[1::-1], similarity_map.shape[::-1])
        min_peak = self._similarity_threshold - _WEAK_DETECTION_MARGIN
        hits = []
        for peak, box_patches in _find_regions(similarity_map, min_peak):
            score = float(expit((peak - self._similarity_threshold) / _SCORE_TEMPERATURE))
            box = box_patches * np.tile(pixels_per_patch, 2)
            hits.append(Hit(self.needs.labels[0], score, tuple(box.tolist())))
        return hits

    def _compute_descriptor(self, crop: Image, size_patches: int) -> Array:
        """Return the Hann-weighted mean patch feature of `crop`, with its longer side at `size_patches`.

        A patch's feature depends on the whole image, so the crop is first padded with its median border
        colour. Without padding, it matches the same object in a scene far less well.
        """
        crop = _resize_to_patches(crop, size_patches)
        border_pixels = np.vstack([crop[0], crop[-1], crop[:, 0], crop[:, -1]])
        border_colour = np.median(border_pixels, axis=0).tolist()
        pad_px = _PADDING_PATCHES * PATCH_SIZE_PX
        padded_crop = cv2.copyMakeBorder(
            crop, pad_px, pad_px, pad_px, pad_px, cv2.BORDER_CONSTANT, value=border_colour
        )
        interior = slice(_PADDING_PATCHES, -_PADDING_PATCHES)
        features = _normalize_vectors(self._dinov2.compute_patch_features(padded_crop))[interior, interior]
        row_weights, column_weights = (np.hanning(length + 2)[1:-1] for length in features.shape[:2])
        return _normalize_vectors(np.einsum("y,x,yxc->c", row_weights, column_weights, features))


def _resize_to_patches(image: Image, longer_side_patches: int) -> Image:
    """Scale the longer side to `longer_side_patches`, and the shorter to the nearest count of at least 2."""
    scale = longer_side_patches * PATCH_SIZE_PX / max(image.shape[:2])
    size = [max(2, round(side * scale / PATCH_SIZE_PX)) * PATCH_SIZE_PX for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def _normalize_vectors(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32)


def _find_regions(similarity_map: Array, min_peak: float) -> Iterator[tuple[float, Array]]:
    """Yield the value of each separate peak of at least `min_peak`, and its region's box in patches."""
    background = float(np.quantile(similarity_map, _BACKGROUND_QUANTILE))
    is_visited = np.zeros(similarity_map.shape, bool)
    while True:
        unvisited_map = np.where(is_visited, -1, similarity_map)
        peak = float(unvisited_map.max())
        if not peak >= min_peak:  # This form also stops at NaN.
            return
        threshold = min(peak, background + _REGION_THRESHOLD_FRACTION * (peak - background))
        mask = (similarity_map >= threshold).astype(np.uint8)
        _, component_map, component_stats, _ = cv2.connectedComponentsWithStats(mask)
        component_index = int(component_map.flat[unvisited_map.argmax()])
        region = component_map == component_index
        contains_higher_peak = (region & is_visited).any()
        if not contains_higher_peak and region.sum() >= _MIN_REGION_AREA_PATCHES:
            yield peak, component_stats[component_index, :4]
        is_visited |= region
