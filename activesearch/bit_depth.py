"""Reduction of 16-bit samples to 8 bits, where the data may fill only part of the 16-bit range."""

import numpy as np

from activesearch.geometry import Array, Image

_CHUNK_SAMPLES = 4_000_000
_TAIL_FRACTION = 0.001
_OUTLIER_SPANS = 2
"""How far outside the bulk of the samples, in multiples of its span, a sample is an outlier."""
_MIN_SPAN_FRACTION = 0.25
"""The fraction of a bit depth's range that samples must span to be scaled without a contrast stretch."""


def convert_to_8_bit(samples: Array) -> Image:
    """Return `samples` scaled by the smallest bit depth that holds them, such as 10 or 12.

    Samples that span a narrow band of that depth, as thermal data does, are stretched to 0..255 instead.
    """
    chunks = np.array_split(samples, -(-samples.size // _CHUNK_SAMPLES))  # NumPy casts indices to 64 bits
    histogram = np.sum([np.bincount(chunk.ravel(), minlength=2**16) for chunk in chunks], axis=0)
    table = _build_lookup_table(histogram)
    return np.concatenate([table[chunk] for chunk in chunks])


def is_full_scale(histogram: Array) -> bool:
    """Return whether the samples counted in `histogram` use its top bit and need no contrast stretch."""
    low, high = _compute_sample_range(histogram)
    return high >= len(histogram) / 2 and high - low >= _MIN_SPAN_FRACTION * len(histogram)


def _build_lookup_table(histogram: Array) -> Image:
    values, used_values = np.arange(len(histogram)), np.flatnonzero(histogram)
    low, high = _compute_sample_range(histogram)
    depth = max(8, high.bit_length())
    if not (used_values % 257).any() or low == high:  # 8-bit data widened to 16 bits, or a constant
        levels = values >> 8
    elif high - low >= _MIN_SPAN_FRACTION * 2**depth:
        levels = values >> (depth - 8)
    else:
        levels = np.rint((values - low) * 255 / (high - low))
    return np.asarray(levels.clip(0, 255), np.uint8)


def _compute_sample_range(histogram: Array) -> tuple[int, int]:
    """Return the lowest and highest sample, except outliers such as dead pixels and no-data fill."""
    used_values = np.flatnonzero(histogram)
    cumulative = np.cumsum(histogram[1:-1])  # the first and last values are the usual no-data markers
    quantiles = np.array([_TAIL_FRACTION, 1 - _TAIL_FRACTION])
    low, high = 1 + np.searchsorted(cumulative, quantiles * cumulative[-1])
    if margin := _OUTLIER_SPANS * (high - low):
        used_values = used_values[(used_values >= low - margin) & (used_values <= high + margin)]
    return int(used_values[0]), int(used_values[-1])
