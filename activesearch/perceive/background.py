"""The background model of one wide view, with compensation for lighting and per-pixel noise."""

import cv2
import numpy as np

from activesearch.geometry import Array, Image

KERNEL_3X3 = np.ones((3, 3), np.uint8)
_MIN_DIFFERENCE = 6.0
"""The detection threshold where there is no noise, in grey levels."""
_NOISE_GAIN = 4.0
_UPDATE_INTERVAL_S = 1.0
_NOISE_TIME_CONSTANT_S = 30.0
_MAX_NOISE_UPDATE_RATE = 0.05
_BACKGROUND_TIME_CONSTANT_S = 60.0
_ABSORB_AFTER_S = 600.0
"""A pixel that has been foreground for this long becomes background."""
_LIGHT_CELL_PX = 16


def compute_difference(image: Image, other: Image) -> Array:
    """Return how far each pixel of either image lies outside the range of the other's 3×3 neighbourhood.

    A shift of one pixel gives 0. Resampling blurs frames unequally, so a quarter of the range is tolerated.
    """
    differences = []
    for first, second in (image, other), (other, image):
        high, low = cv2.dilate(second, KERNEL_3X3), cv2.erode(second, KERNEL_3X3)
        outside = cv2.max(cv2.subtract(first, high), cv2.subtract(low, first))
        differences.append(cv2.addWeighted(outside, 1, cv2.subtract(high, low), -0.25, 0))
    blue, green, red = cv2.split(cv2.max(*differences))
    return cv2.max(cv2.max(blue, green), red)


class BackgroundModel:
    """A reference image. Foreground stays out of it, so a slow object is segmented whole in every frame."""

    def __init__(self, image: Image, time: float) -> None:
        self._reference = image.astype(np.float32)
        self.image = image.copy()
        """The reference under the latest lighting."""
        self.threshold: Array = np.full(image.shape[:2], _MIN_DIFFERENCE, np.uint8)
        self._noise = np.zeros(image.shape[:2], np.float32)
        self._foreground_s: Array = np.zeros(image.shape[:2], np.uint16)
        self._difference = np.zeros(image.shape[:2], np.uint8)
        self._update_time = time

    def match_lighting(self, image: Image) -> None:
        """Scale `self.image` to the local brightness and colour of `image`."""
        self.image = cv2.multiply(self._reference, self._estimate_gain(image), dtype=cv2.CV_8U)

    def is_update_due(self, time: float) -> bool:
        return time - self._update_time >= _UPDATE_INTERVAL_S

    def update(self, image: Image, time: float, foreground: Array, difference: Array, valid: Array) -> None:
        """Follow slow changes outside `foreground`, and learn the noise from how `difference` varies."""
        elapsed_s, self._update_time = time - self._update_time, time
        flicker, self._difference = cv2.absdiff(difference, self._difference), difference
        # The cap lets noise raise the threshold only where it is present most of the time.
        flicker = cv2.min(cv2.dilate(flicker, KERNEL_3X3, iterations=2), self.threshold // 2)
        noise_rate = min(elapsed_s / _NOISE_TIME_CONSTANT_S, _MAX_NOISE_UPDATE_RATE)
        cv2.accumulateWeighted(flicker, self._noise, noise_rate)
        self.threshold = cv2.convertScaleAbs(self._noise, None, _NOISE_GAIN, _MIN_DIFFERENCE)

        foreground = cv2.dilate(foreground, KERNEL_3X3, iterations=2)
        self._foreground_s = cv2.add(self._foreground_s, (round(elapsed_s),)) * (foreground > 0)
        unlit = cv2.divide(image, self._estimate_gain(image), dtype=cv2.CV_32F)
        rate = min(elapsed_s / _BACKGROUND_TIME_CONSTANT_S, 0.1)
        cv2.accumulateWeighted(unlit, self._reference, rate, valid & cv2.bitwise_not(foreground))
        cv2.copyTo(unlit, (self._foreground_s > _ABSORB_AFTER_S).view(np.uint8) & valid, self._reference)

    def absorb(self, image: Image, area: tuple[slice, slice]) -> None:
        """Copy `area` of `image` into the background."""
        lit, reference = self.image[area], self._reference[area]
        gain = (lit.mean(axis=(0, 1)) + 2) / (reference.mean(axis=(0, 1)) + 2)
        reference[:], lit[:] = image[area] / gain, image[area]

    def restart(self, image: Image) -> None:
        """Replace the background. The noise estimate rises, so that sensor grain is learnt in the end."""
        self._reference, self.image = image.astype(np.float32), image.copy()
        self._noise += 1
        self.threshold = cv2.convertScaleAbs(self._noise, None, _NOISE_GAIN, _MIN_DIFFERENCE)

    def _estimate_gain(self, image: Image) -> Array:
        """Return the ratio of `image` to the reference, median-filtered so that objects do not count."""
        height, width = image.shape[:2]
        size = max(width // _LIGHT_CELL_PX, 1), max(height // _LIGHT_CELL_PX, 1)
        current, reference = (
            cv2.resize(source, size, interpolation=cv2.INTER_AREA).astype(np.float32) + 2
            for source in (image, self._reference)
        )
        return cv2.resize(cv2.medianBlur(np.asarray(current / reference), 5), (width, height))
