"""The decoded training images."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageOps

from .job import ImageRecord
from .model import GENERAL_CLASS

_MAX_SIDE_PX = 1440
"""Larger images are reduced on loading, since no crop uses more detail."""


class SourceImage:
    """An RGB image with its boxes in its own pixels."""

    def __init__(self, record: ImageRecord) -> None:
        with Image.open(record.path) as file:
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith(("I", "F")):  # convert() would clip 16-bit thermal images at 255
            values = np.asarray(image, np.float32)
            image = Image.fromarray(((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8))
        self.image = image.convert("RGB")
        self.image.thumbnail((_MAX_SIDE_PX, _MAX_SIDE_PX), Image.Resampling.BOX)
        self.boxes = np.reshape(record.boxes, (-1, 4)) * self.image.width / record.width
        self.classes, self.is_crowd = np.array(record.classes, int), np.array(record.is_crowd, bool)
        self.is_labelled = np.isin(np.arange(GENERAL_CLASS), record.labelled_classes)
        self.weight = record.weight
