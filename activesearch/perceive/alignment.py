"""Sub-pixel alignment of frames of one view to a reference image."""

import cv2
import numpy as np

from activesearch.geometry import Array, Image, Lens, Pose

_MIN_CORRELATION_RESPONSE = 0.1
_MAX_POINT_COUNT = 2000
_BORDER_PX = 8
_ITERATION_COUNT = 3


class AlignmentReference:
    """The band-pass detail of an image at half size. `valid` is non-zero where pixels may be used."""

    def __init__(self, image: Image, valid: Array) -> None:
        detail = _compute_detail(image, valid)
        self._window = cv2.createHanningWindow(detail.shape[::-1], cv2.CV_32F)
        self._windowed_detail = detail * self._window
        gradients = np.dstack(list(np.gradient(detail))[::-1])
        inner = slice(_BORDER_PX, -_BORDER_PX)
        energy = np.zeros(detail.shape)
        energy[inner, inner] = np.square(gradients[inner, inner]).sum(axis=-1)
        strongest = np.argsort(energy.ravel())[-min(_MAX_POINT_COUNT, energy.size // 8) :]
        rows, columns = np.unravel_index(strongest, detail.shape)
        self._points = 2.0 * columns + 0.5, 2.0 * rows + 0.5
        self._values = detail[rows, columns]
        self._pseudo_inverse = np.linalg.pinv(gradients[rows, columns] / 2)

    def estimate_pose(self, image: Image, valid: Array, lens: Lens, reference_pose: Pose) -> Pose | None:
        """Return the pose of `image` given that of the reference, or None if they do not correlate."""
        detail = _compute_detail(image, valid)
        shift, response = cv2.phaseCorrelate(self._windowed_detail, detail * self._window)
        if response < _MIN_CORRELATION_RESPONSE:
            return None
        offset_px, directions = 2 * np.array(shift), lens.to_directions(reference_pose, *self._points)
        # Gauss-Newton steps: a rotation moves the border of a frame more than its centre.
        for _ in range(_ITERATION_COUNT):
            centre = lens.width / 2 - offset_px[0], lens.height / 2 - offset_px[1]
            pan, tilt = lens.to_directions(reference_pose, *centre)
            pose = Pose(float(pan), float(tilt), reference_pose.zoom)
            x, y = (((axis[None] - 0.5) / 2).astype(np.float32) for axis in lens.to_pixels(pose, *directions))
            residuals = self._values - cv2.remap(detail, x, y, cv2.INTER_LINEAR)[0]
            offset_px += np.clip(self._pseudo_inverse @ residuals, -1, 1)
        return pose


def _compute_detail(image: Image, valid: Array) -> Array:
    log_grey = np.log(cv2.pyrDown(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)).astype(np.float32) + 8)
    return np.asarray((cv2.blur(log_grey, (3, 3)) - cv2.blur(log_grey, (7, 7))) * (valid[::2, ::2] > 0))
