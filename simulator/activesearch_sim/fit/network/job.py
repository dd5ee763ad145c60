"""The description of a training run, which `activesearch-sim train` writes as JSON."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ImageRecord:
    """One labelled image."""

    path: str
    width: int
    """The image width to which `boxes` refer."""
    boxes: list[list[float]]
    classes: list[int]
    """For each box, an index into the network's classes; the last index for any other label."""
    is_crowd: list[bool]
    labelled_classes: list[int]
    """The classes that the image's dataset labels."""
    weight: float
    """The relative probability of sampling this image."""


@dataclass(frozen=True)
class Job:
    """Paths are absolute, or relative to the working directory."""

    images: list[ImageRecord]
    output: str
    steps: int
    batch_size: int
    seed: int
    initial_network: str | None = None
    """The ONNX file to start from."""
    backbone_weights: str | None = None
    """MobileNetV3's safetensors file, used if there is no `initial_network`."""

    @classmethod
    def load(cls, path: Path) -> Job:
        fields = json.loads(path.read_bytes())
        return cls(**fields | {"images": [ImageRecord(**record) for record in fields["images"]]})
