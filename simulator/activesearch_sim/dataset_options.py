"""Command-line options that `bench` and `fit` share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DatasetPaths = Annotated[
    list[Path], Argument(metavar="SET_DIR...", help="Directories of images with COCO or YOLO labels.")
]
Features = Annotated[str, Option(help="learnt, classic, or deep, which needs `activesearch models`.")]
Hfov = Annotated[float, Option(min=1, max=150, help="The horizontal field of view of an image, in degrees.")]
SensorWidth = Annotated[int, Option(min=64, max=4096, help="The width of a frame, in pixels.")]
MaxZoom = Annotated[float, Option(min=1, max=60, help="The maximum zoom of the lens.")]
