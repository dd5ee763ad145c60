"""The `faces` recognizer: detects frontal faces with the Viola–Jones cascade."""

from pathlib import Path

import cv2
import numpy as np
from pydantic import PositiveInt

from activesearch import images
from activesearch.geometry import Box, Image
from activesearch.recognize.protocol import Hit, Look, Needs

_CASCADE_DIRECTORY = Path(cv2.__file__).parent / "data"
_SCALE_FACTOR = 1.1
_RESCAN_FACE_PX = 40
"""The size to which a candidate is scaled before its votes are counted."""
_RESCAN_SIZE_RATIO = 1.45
"""A voting window is at most this many times larger or smaller than the candidate."""
_MAX_VOTE_OFFSET_PX = _RESCAN_FACE_PX / 5
_EVEN_ODDS_VOTE_COUNT = 15.5
"""The vote count that scores 0.5. It is high because a search submits hundreds of frames with no face."""
_MIN_SCORE = 0.2


def cascade(name: str = "alt2") -> cv2.CascadeClassifier:
    """Load OpenCV's frontal face cascade with that `name`."""
    return cv2.CascadeClassifier(str(_CASCADE_DIRECTORY / f"haarcascade_frontalface_{name}.xml"))


class Faces:
    """Scans the frame for candidates, then scores each by rescanning it at a fixed size.

    The first scan's neighbour count grows with the size of a face, so it separates faces from clutter less
    well than the rescan's vote count.
    """

    def __init__(self, input_px: PositiveInt = 960) -> None:
        self.needs = Needs(("face",), min_px=32, input_px=input_px)
        self._input_px = input_px
        self._cascade = cascade()

    def recognize(self, look: Look) -> list[Hit]:
        grey = cv2.cvtColor(look.image, cv2.COLOR_BGR2GRAY)
        downscaled = images.shrink(grey, self._input_px)
        candidates = self._cascade.detectMultiScale(downscaled, scaleFactor=_SCALE_FACTOR, minNeighbors=1)
        boxes = np.reshape(candidates, (-1, 4)) * (max(grey.shape) / max(downscaled.shape))
        hits = []
        for box in sorted(map(tuple, boxes.tolist())):  # OpenCV's threads finish in any order.
            odds = (self._count_votes(grey, box) / _EVEN_ODDS_VOTE_COUNT) ** 3
            hits.append(Hit("face", odds / (1 + odds), box))
        return [hit for hit in hits if hit.score >= _MIN_SCORE]

    def _count_votes(self, grey: Image, box: Box) -> int:
        """Count the accepted windows that are centred on `box`, in a crop and in its mirror image."""
        x, y, side_px, _ = box
        crop = cv2.getRectSubPix(grey, (round(2 * side_px),) * 2, (x + side_px / 2, y + side_px / 2))
        interpolation = cv2.INTER_AREA if side_px > _RESCAN_FACE_PX else cv2.INTER_LINEAR
        crop = cv2.resize(crop, (2 * _RESCAN_FACE_PX,) * 2, interpolation=interpolation)
        min_size = (round(_RESCAN_FACE_PX / _RESCAN_SIZE_RATIO),) * 2
        max_size = (round(_RESCAN_FACE_PX * _RESCAN_SIZE_RATIO),) * 2
        vote_count = 0
        for image in (crop, cv2.flip(crop, 1)):
            accepted = self._cascade.detectMultiScale(
                image, scaleFactor=_SCALE_FACTOR, minNeighbors=0, minSize=min_size, maxSize=max_size
            )
            windows = np.reshape(accepted, (-1, 4))
            centres = windows[:, :2] + windows[:, 2:] / 2
            offsets_px = abs(centres - _RESCAN_FACE_PX).max(axis=1)
            vote_count += int((offsets_px < _MAX_VOTE_OFFSET_PX).sum())
        return vote_count
