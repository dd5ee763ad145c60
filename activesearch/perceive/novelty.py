"""Novelty of a wide frame relative to earlier frames of the same view under similar lighting."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from activesearch import images
from activesearch.geometry import Array, Image
from activesearch.perceive.cells import CELL_PX, blur, get_cell_counts, resize, resize_to_cells

_MAX_REFERENCE_FRAMES = 8
_PIXEL_EXPONENT, _PRIOR_EXPONENT = 0.5, 1.0
_LOG_PRIOR_CHANGE_RANGE = -1.0, 3.0
_NOISE_ENERGY = 1e-4
"""The squared change in log luminance that is attributed to noise."""
_CONTRAST_TOLERANCE = 1.3
"""The factor by which lighting may raise an object's contrast without making it novel."""
_MIN_PHASE_CORRELATION_RESPONSE = 0.1
_MORPHOLOGY_KERNEL = np.ones((3, 3), np.uint8)
_THUMBNAIL_SIZE = 32, 18
_JPEG_QUALITY = 95
_LOG_OFFSET = 24
"""Added to 8-bit levels before the logarithm, so that noise in dark regions is not amplified."""


@dataclass(frozen=True)
class BackgroundFrame:
    """The stored form of a wide frame."""

    jpeg: bytes
    """The grey image at the standard resolution."""
    log_luminance: Array
    """A zero-mean thumbnail, which identifies the lighting."""
    log_prior: Array
    """The log of the normalised prior of each cell, summed over sizes."""

    @classmethod
    def from_image(cls, image: Image, prior: Array) -> BackgroundFrame:
        grey = cv2.cvtColor(resize_to_cells(image, CELL_PX), cv2.COLOR_BGR2GRAY)
        thumbnail = resize(_to_log_luminance(grey), _THUMBNAIL_SIZE)
        cell_prior = resize(prior.sum(axis=2), get_cell_counts(image))
        log_prior = np.log(cell_prior / cell_prior.sum() + 1e-6)
        return cls(images.encode(grey, _JPEG_QUALITY), thumbnail - thumbnail.mean(), log_prior)

    def compute_band_pass(self) -> Array:
        """Return the difference of Gaussians of the frame's log luminance."""
        log_luminance = _to_log_luminance(cv2.cvtColor(images.decode(self.jpeg), cv2.COLOR_BGR2GRAY))
        return np.asarray(blur(log_luminance, 0.6) - blur(log_luminance, 4))


def compute_novelty(current: BackgroundFrame, earlier_frames: Sequence[BackgroundFrame]) -> Array:
    """Return the factor for each cell's prior. It has a lower bound, so static regions are still searched.

    The factor grows with band-pass contrast that most of `earlier_frames` lack, and with the rise of the
    prior above its median in those frames.
    """
    references = sorted(
        earlier_frames, key=lambda frame: float(abs(frame.log_luminance - current.log_luminance).mean())
    )[:_MAX_REFERENCE_FRAMES]
    band_pass = current.compute_band_pass()
    window = cv2.createHanningWindow(band_pass.shape[::-1], cv2.CV_32F)
    excesses, reference_log_priors = [], []
    for reference in references:
        reference_band_pass = reference.compute_band_pass()
        shift, response = cv2.phaseCorrelate(reference_band_pass * window, band_pass * window)
        offset_px = np.round(shift) * (response > _MIN_PHASE_CORRELATION_RESPONSE)
        aligned = _CONTRAST_TOLERANCE * _translate(reference_band_pass, offset_px)
        lower_bound = cv2.erode(aligned, _MORPHOLOGY_KERNEL).clip(max=0)
        upper_bound = cv2.dilate(aligned, _MORPHOLOGY_KERNEL).clip(min=0)
        excesses.append(np.maximum(band_pass - upper_bound, lower_bound - band_pass).clip(min=0))
        reference_log_priors.append(_translate(reference.log_prior, offset_px / CELL_PX))

    excess = np.sort(excesses, axis=0)[len(references) // 4]  # the lower quartile
    row_count, column_count = current.log_prior.shape
    energy = blur(excess**2, 1).reshape(row_count, CELL_PX, column_count, CELL_PX).max(axis=(1, 3))
    pixel_factor = (1 + energy / _NOISE_ENERGY) ** _PIXEL_EXPONENT
    log_prior_change = current.log_prior - np.median(reference_log_priors, axis=0)
    prior_factor = np.exp(_PRIOR_EXPONENT * np.clip(log_prior_change, *_LOG_PRIOR_CHANGE_RANGE))
    return np.asarray(pixel_factor * prior_factor, np.float32)


def _to_log_luminance(grey: Array) -> Array:
    return np.asarray(np.log(grey.astype(np.float32) + _LOG_OFFSET))


def _translate(values: Array, offset: Array) -> Array:
    matrix = np.column_stack([np.eye(2), offset])
    return cv2.warpAffine(values, matrix, values.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
