"""Steerable Gaussian derivative filters, and two descriptors built from them.

ObViS (Brudzinski, Sims, Gray and Schoelles) is 10 filters × 3 opponent channels × 5 scales. The descriptor of
Rao and Ballard, which the VSLE paper uses, is the 9 derivatives × 5 octaves of the grey image.

An orientation is the direction of the derivative, in degrees from the x axis towards the y axis (down).
"""

import math
from typing import Literal

import cv2
import numpy as np
from numpy.polynomial.hermite_e import hermeval
from numpy.typing import ArrayLike

from activesearch.geometry import Array, Image

BASIS = ((0, 0), (1, 0), (1, 90), (2, 0), (2, 60), (2, 120), (3, 0), (3, 45), (3, 90), (3, 135))
"""The order and orientation of each filter."""
SCALES = (0.25, 0.5, 1.0, 2.0, 4.0)
OCTAVES = (1.0, 1 / 2, 1 / 4, 1 / 8, 1 / 16)
SIGMA = 4 / 3
"""In pixels. Neither paper gives a value; 3 × SIGMA is the radius of a 9×9 kernel."""

_OFFSETS = np.arange(-4.0, 5.0)
_BGR_TO_OPPONENT = np.array([[1 / 3, 1 / 3, 1 / 3], [0, -1, 1], [1, -1 / 2, -1 / 2]], np.float32) / 255
_BLOCK_LENGTH = 8192
"""The number of samples mixed at a time, so that a block stays in the CPU cache."""


def build_kernel(order: int, degrees: float) -> Array:
    """Return the 9×9 Gaussian derivative kernel of `order` at `degrees`, multiplied by `SIGMA ** order`."""
    x, y = np.meshgrid(_OFFSETS / SIGMA, _OFFSETS / SIGMA)
    gaussian = np.exp(-(x**2 + y**2) / 2)
    gaussian /= gaussian.sum()
    projection = x * math.cos(math.radians(degrees)) + y * math.sin(math.radians(degrees))
    weights = hermeval(projection, [0] * order + [1]) * gaussian
    # Truncation gives a second derivative a DC response. The correction is isotropic, so the kernel steers.
    return np.asarray(weights - gaussian * weights.sum() if order else weights)


FILTERS = np.stack([build_kernel(order, degrees) for order, degrees in BASIS])
"""Shaped (10, 9, 9)."""

# Each filter is a polynomial of degree 3 or less times a Gaussian, so it is a sum of 10 separable filters.
_KERNELS_1D = [((_OFFSETS / SIGMA) ** power * np.exp(-((_OFFSETS / SIGMA) ** 2) / 2)) for power in range(4)]
_SEPARABLE_KERNELS = [
    (_KERNELS_1D[degree - y_power], _KERNELS_1D[y_power])
    for degree in range(4)
    for y_power in range(degree + 1)
]
_SEPARABLE_BASIS = [np.outer(y_kernel, x_kernel).ravel() for x_kernel, y_kernel in _SEPARABLE_KERNELS]
_MIXING_MATRIX = (FILTERS.reshape(len(FILTERS), -1) @ np.linalg.pinv(_SEPARABLE_BASIS)).astype(np.float32)


def steering(order: int, degrees: float) -> Array:
    """Return the 10 weights that combine the responses to `FILTERS` into that of `order` at `degrees`."""
    harmonics = np.arange(-order, order + 1, 2)
    weights = [
        np.cos(harmonics * math.radians(degrees - basis_degrees)).mean() if basis_order == order else 0.0
        for basis_order, basis_degrees in BASIS
    ]
    return np.array(weights)


def opponent(image: Image) -> Array:
    """Convert BGR or grey to luminance (0 to 1), red − green and blue − yellow (−1 to 1), as (h, w, 3)."""
    if not image.size or not (image.ndim == 2 or image.shape[2:] == (3,)):
        raise ValueError(f"image must be height × width, or height × width × 3 in BGR, not {image.shape}")
    values = image.astype(np.float32)
    bgr = cv2.cvtColor(values, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else values
    return cv2.transform(bgr, _BGR_TO_OPPONENT)


def responses(channels: Array) -> Array:
    """Apply every filter at every pixel: (h, w) gives (h, w, 10), and (h, w, c) gives (h, w, c, 10).

    The result is a float32 view whose last axis has the largest stride.
    """
    values = np.ascontiguousarray(channels, np.float32)
    planes = np.empty((len(FILTERS), *values.shape), np.float32)
    for plane, (x_kernel, y_kernel) in zip(planes, _SEPARABLE_KERNELS, strict=True):
        cv2.sepFilter2D(values, -1, x_kernel, y_kernel, dst=plane, borderType=cv2.BORDER_REFLECT)
    flat_planes = planes.reshape(len(FILTERS), -1)
    for start in range(0, values.size, _BLOCK_LENGTH):
        block = flat_planes[:, start : start + _BLOCK_LENGTH]
        block[:] = _MIXING_MATRIX @ block
    return np.moveaxis(planes, 0, -1)


def resample(channels: Array, scale: float) -> Array:
    """Resize `channels` by the factor `scale`."""
    size = [max(1, round(length * scale)) for length in channels.shape[1::-1]]
    return cv2.resize(channels, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def describe(image: Image, pooling: Literal["centre", "energy"] = "centre") -> Array:
    """Return the 150-dimensional ObViS descriptor of `image`, which reshapes to (scale, channel, filter).

    The paper does not specify the pooling. `centre` samples the response at the image centre, as Rao and
    Ballard do, and is steerable. `energy` is the root mean square over the image, which is not steerable but
    is much less sensitive to translation.
    """
    if pooling not in ("centre", "energy"):
        raise ValueError(f"pooling must be 'centre' or 'energy', not {pooling!r}")
    pool = _compute_centre_responses if pooling == "centre" else _compute_rms_responses
    channels = opponent(image)
    return np.concatenate([pool(channels, scale).ravel() for scale in SCALES])


def gaussian_derivatives(image: Image) -> Array:
    """Return the 45 luminance derivatives at the centre of `image`, which reshape to (octave, filter)."""
    luminance = opponent(image)[..., :1]
    return np.concatenate([_compute_centre_responses(luminance, scale)[0, 1:] for scale in OCTAVES])


def distance(a: ArrayLike, b: ArrayLike) -> Array:
    """Return the root mean square difference between descriptors, along the last axis. Arrays broadcast."""
    return np.asarray(np.sqrt(np.mean(np.square(np.subtract(a, b)), axis=-1)))


def _compute_centre_responses(channels: Array, scale: float) -> Array:
    """Return the responses at the centre, as (c, 10). Only the central 9×9 pixels are resampled."""
    row_weights, column_weights = (_build_resampling_matrix(length, scale) for length in channels.shape[:2])
    patch = column_weights @ np.tensordot(row_weights, channels, 1)
    return np.tensordot(patch, FILTERS, ((0, 1), (1, 2)))


def _build_resampling_matrix(length: int, scale: float) -> Array:
    """Return the (9, `length`) bilinear weights of an axis's central samples, antialiased if `scale` < 1."""
    positions = np.clip((length - 1) / 2 + _OFFSETS / scale, 0, length - 1)
    weights = np.maximum(0, 1 - abs(np.arange(length) - positions[:, None]) * min(scale, 1))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _compute_rms_responses(channels: Array, scale: float) -> Array:
    """Return the root mean square of each response over the image, as (c, 10)."""
    resampled = resample(channels, scale)
    norms = [
        [cv2.norm(plane) for plane in np.moveaxis(responses(channel), -1, 0)]
        for channel in cv2.split(resampled)
    ]
    return np.asarray(np.divide(norms, math.sqrt(math.prod(resampled.shape[:2]))))
