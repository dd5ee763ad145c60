"""Loads labelled datasets, and groups their images by camera."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from activesearch_sim.labels import AnnotatedImage, load_annotations


@dataclass(frozen=True)
class DatasetItem:
    """An annotated image, with the names of its dataset and its camera."""

    annotations: AnnotatedImage
    dataset: str
    camera: str
    """The image's `camera` or `sequence` field, or else the name of the dataset."""


def load_datasets(paths: Sequence[Path]) -> list[DatasetItem]:
    """Return the images of each dataset in turn, sorted by their `time` field and then by file name."""
    items = []
    for path in dict.fromkeys(path.resolve() for path in paths):
        dataset_name = (path.parent if path.is_file() else path).name
        for annotations in sorted(load_annotations(path), key=_get_sort_key):
            camera = annotations.fields.get("camera") or annotations.fields.get("sequence") or dataset_name
            items.append(DatasetItem(annotations, dataset_name, str(camera)))
    return items


def _get_sort_key(annotations: AnnotatedImage) -> tuple[float, str, str]:
    time = annotations.fields.get("time") or ""
    if isinstance(time, int | float):
        return time, "", annotations.path.name
    return 0, str(time), annotations.path.name
