"""Object proposals, with a prior and features, for upright objects in a grey image. No model is needed.

A window's objectness is the product of three Gestalt cues: closure (edges surround it), left-right symmetry,
and isotropy (its edges have many orientations). Each cue is measured on gradients divided by their local
magnitude, which makes it largely invariant to lighting and contrast.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from activesearch.geometry import Array, Image
from activesearch.perceive.histograms import to_grey
from activesearch.perceive.segments import Candidates

_WINDOW_PX = 12
"""At each scale, the image is downscaled until the object size is this many pixels."""
_SCALES_PER_OCTAVE = 3
_BOX_WIDTH_RATIO = 0.75
"""The width of a candidate's box over the object size."""
_MIN_PRIOR, _PRIOR_RANGE = 0.01, 0.5
_MIN_OBJECTNESS = 1e-6
_CUE_OFFSET = 0.1
"""Added to closure and symmetry, so that a window that lacks one cue can score on the other two."""
_RING_RADIUS_PX, _RING_SIGMA_PX = 7.5, 1.5
_PATCH_PX = 24
"""The side of the resampled patch from which a descriptor is computed."""
_PATCH_CONTEXT_RATIO = 1.5
"""The side of that patch in the image over the object size."""
_BLOCKS_PER_SIDE, _ORIENTATION_COUNT = 6, 8


@dataclass(frozen=True)
class Proposals:
    """Candidates by descending objectness, with a prior mean and a feature row for each."""

    candidates: Candidates
    prior: Array
    features: Array


def propose(image: Image, most: int = 300, smallest: float = 22, tall: float = 2) -> Proposals:
    """Return up to `most` candidates, for objects from `smallest` pixels wide up to the image size.

    A box is 3/4 as wide as the expected object, and `tall` is its height over its width. A taller box has a
    wider range of scales, so it contains more objects and costs a recognizer more time.
    """
    if not most > 0:
        raise ValueError(f"most must be positive, not {most}")
    if not smallest >= _WINDOW_PX:
        raise ValueError(f"smallest must be at least {_WINDOW_PX} pixels, not {smallest}")
    if not 1 <= tall <= 3:
        raise ValueError(f"tall must be from 1 to 3, not {tall}")
    grey = to_grey(image).astype(np.float32) / 255
    scale_count = math.floor(_SCALES_PER_OCTAVE * math.log2(min(grey.shape) / smallest)) + 1
    object_sizes = [smallest * 2 ** (index / _SCALES_PER_OCTAVE) for index in range(scale_count)]
    peaks = np.vstack([np.empty((0, 4)), *(_find_peaks(grey, size) for size in object_sizes)])
    peaks = peaks[np.argsort(-peaks[:, 3], kind="stable")]
    centres, sizes, scores = peaks[:, :2], peaks[:, 2:3], peaks[:, 3]
    windows = np.hstack([centres - sizes / 2, sizes, sizes])
    box_sides = _BOX_WIDTH_RATIO * sizes * [1, tall]
    boxes = np.hstack([centres - box_sides / 2, box_sides])
    selected = _suppress_non_maxima(boxes, windows, most)
    prior = _MIN_PRIOR + _PRIOR_RANGE * (scores[selected] / scores.max(initial=0))
    return Proposals(Candidates(boxes[selected]), prior, _compute_descriptors(grey, peaks[selected, :3]))


def _suppress_non_maxima(boxes: Array, windows: Array, max_count: int) -> list[int]:
    """Return indices in order, skipping each whose window is within the reach of an earlier selected box."""
    is_remaining = np.ones(len(boxes), bool)
    selected: list[int] = []
    while len(selected) < max_count and is_remaining.any():
        selected.append(int(is_remaining.argmax()))
        is_remaining &= ~Candidates(boxes[selected[-1:]]).reach(windows)[0]
    return selected


def _find_peaks(grey: Array, size_px: float) -> Array:
    """Return the local maxima of objectness for objects of `size_px`, as rows of (x, y, size, score)."""
    scale = _WINDOW_PX / size_px
    downscaled = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    scores = _compute_objectness(downscaled)
    y, x = np.nonzero((scores >= cv2.dilate(scores, np.ones((5, 5)))) & (scores > _MIN_OBJECTNESS))
    y_step, x_step = np.divide(grey.shape, downscaled.shape)
    return np.column_stack([(x + 0.5) * x_step, (y + 0.5) * y_step, np.full(len(x), size_px), scores[y, x]])


def _compute_objectness(grey: Array) -> Array:
    """Return closure × symmetry × isotropy for the window centred on each pixel."""
    smoothed = _blur(grey, 0.6)
    gx, gy = (cv2.Sobel(smoothed, -1, dx, 1 - dx, scale=1 / 8) for dx in (1, 0))
    local_magnitude = np.sqrt(_blur(gx * gx + gy * gy, 1.5)) + 1 / 255
    gx, gy = gx / local_magnitude, gy / local_magnitude
    # The double-angle representation is independent of the polarity of an edge.
    cosine, sine = gx * gx - gy * gy, 2 * gx * gy
    isotropy = _blur(gx * gx + gy * gy, 4) - np.hypot(_blur(cosine, 4), _blur(sine, 4))
    closure = np.maximum(_compute_closure(cosine, sine), 0) + _CUE_OFFSET
    symmetry = np.maximum(_compute_symmetry(gx, gy), 0) + _CUE_OFFSET
    return np.asarray(closure * symmetry * isotropy, np.float32)


def _compute_closure(cosine: Array, sine: Array) -> Array:
    """Return how closely the edges on a ring just outside the window are tangent to that ring."""
    y, x = np.mgrid[-_WINDOW_PX : _WINDOW_PX + 1, -_WINDOW_PX : _WINDOW_PX + 1]
    ring = np.exp(-0.5 * ((np.hypot(x, y) - _RING_RADIUS_PX) / _RING_SIGMA_PX) ** 2)
    template = ring / ring.sum() * np.exp(2j * np.arctan2(y, x))
    cosine_response = cv2.filter2D(cosine, -1, template.real.copy(), borderType=cv2.BORDER_REFLECT)
    sine_response = cv2.filter2D(sine, -1, template.imag.copy(), borderType=cv2.BORDER_REFLECT)
    return np.asarray(cosine_response + sine_response)


def _compute_symmetry(gx: Array, gy: Array) -> Array:
    """Return the mirror symmetry about each column minus its mean over nearby columns, so stripes score 0."""
    correlation = np.zeros_like(gx)
    for offset in range(1, _WINDOW_PX // 2 + 1):
        left, right = np.s_[:, : -2 * offset], np.s_[:, 2 * offset :]
        correlation[:, offset:-offset] += gy[left] * gy[right] - gx[left] * gx[right]
    symmetry = cv2.blur(correlation, (1, _WINDOW_PX + 1)) / (_WINDOW_PX // 2)
    return np.asarray(symmetry - cv2.blur(symmetry, (_WINDOW_PX + 1, 1)))


def _compute_descriptors(grey: Array, peaks: Array) -> Array:
    """Return a row per (x, y, size) in `peaks`: a unit-length gradient histogram, log size and brightness."""
    patches = _sample_patches(grey, peaks)
    gy, gx = np.gradient(patches, axis=(1, 2))
    angles = np.arange(_ORIENTATION_COUNT, dtype=np.float32) * (2 * math.pi / _ORIENTATION_COUNT)
    oriented = np.maximum(0, gx[..., None] * np.cos(angles) + gy[..., None] * np.sin(angles))
    block_px = _PATCH_PX // _BLOCKS_PER_SIDE
    blocks = oriented.reshape(-1, _BLOCKS_PER_SIDE, block_px, _BLOCKS_PER_SIDE, block_px, _ORIENTATION_COUNT)
    histograms = np.sqrt(blocks.mean(axis=(2, 4))).reshape(-1, _BLOCKS_PER_SIDE**2 * _ORIENTATION_COUNT)
    histograms -= histograms.mean(axis=1, keepdims=True)
    histograms /= np.linalg.norm(histograms, axis=1, keepdims=True) + 1e-6
    centre = slice(_PATCH_PX // 4, 3 * _PATCH_PX // 4)
    brightness = patches[:, centre, centre].mean(axis=(1, 2))
    return np.column_stack([histograms, np.log(peaks[:, 2]) / 2, 2 * brightness])


def _sample_patches(grey: Array, peaks: Array) -> Array:
    """Return a square patch around each (x, y, size) in `peaks`, sampled from a Gaussian pyramid."""
    pyramid = [grey]
    patches: Array = np.empty((len(peaks), _PATCH_PX, _PATCH_PX), np.float32)
    for patch, (x, y, size) in zip(patches, peaks, strict=True):
        image_step = _PATCH_CONTEXT_RATIO * size / _PATCH_PX
        level = max(0, int(math.log2(image_step)))
        while len(pyramid) <= level:
            pyramid.append(cv2.pyrDown(pyramid[-1]))
        step = image_step / 2**level
        left, top = (np.array([x, y]) - 0.5) / 2**level - step * (_PATCH_PX - 1) / 2
        warp, flags = np.array([[step, 0, left], [0, step, top]]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        cv2.warpAffine(pyramid[level], warp, patch.shape, patch, flags, cv2.BORDER_REFLECT)
    return patches


def _blur(values: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(values, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)
