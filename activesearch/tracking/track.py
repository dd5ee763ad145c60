"""What is kept of one announced object besides its filter state."""

import math
from dataclasses import dataclass

from activesearch import images
from activesearch.boxes import get_slices
from activesearch.camera.protocol import Frame
from activesearch.geometry import AngularBox, Box, Image, Lens, Pose
from activesearch.recognize.protocol import Hit

_MAX_CROP_PX = 640
_CROP_PADDING_FRACTION = 0.25
_JPEG_QUALITY = 95


def get_crop_slices(box: Box, width: int, height: int) -> tuple[slice, slice]:
    """Return the part of a frame that is the crop of `box`."""
    return get_slices(box, _CROP_PADDING_FRACTION * max(box[2:]) + 1, width, height)


@dataclass(frozen=True)
class BestCrop:
    """The detection that events show. It is held as a JPEG, because thousands may be kept for months."""

    score: float
    box: Box
    pose: Pose
    jpeg: bytes

    @classmethod
    def from_image(cls, score: float, box: Box, pose: Pose, crop: Image) -> BestCrop:
        return cls(score, box, pose, images.encode(images.shrink(crop, _MAX_CROP_PX), _JPEG_QUALITY))

    @classmethod
    def from_frame(cls, frame: Frame, hit: Hit) -> BestCrop:
        crop = frame.image[get_crop_slices(hit.box, *frame.image.shape[1::-1])]
        return cls.from_image(hit.score, hit.box, frame.pose, crop)

    def locate_box(self, lens: Lens, crop: Image) -> tuple[Box, float]:
        """Return the object's box in the decoded `crop`, and the frame's pixels per pixel of it."""
        rows, columns = get_crop_slices(self.box, lens.width, lens.height)
        scale = (columns.stop - columns.start) / crop.shape[1]
        x, y, width, height = self.box
        return ((x - columns.start) / scale, (y - rows.start) / scale, width / scale, height / scale), scale


@dataclass
class Track:
    """An object that has had its `new` event and is not gone."""

    id: str
    label: str
    text: str | None
    best_crop: BestCrop
    last_published_box: AngularBox


def compute_crop_quality(score: float, box: Box, min_px: float) -> float:
    """Rank crops by score and size. Detail beyond four times the recognizer's `min_px` adds nothing."""
    return score * math.sqrt(min(max(box[2:]), 4 * min_px))
