"""Reads image annotations from COCO or YOLO files."""

from collections.abc import Sequence
from pathlib import Path

from activesearch.errors import InputError
from activesearch_sim.labels import coco, yolo
from activesearch_sim.labels.annotated_image import AnnotatedImage

__all__ = ["AnnotatedImage", "load_annotations", "load_image_annotations"]


def load_annotations(source: Path | str, image_paths: Sequence[Path] = ()) -> list[AnnotatedImage]:
    """Return the images of the dataset `source`: a COCO file, a YOLO file, or a directory with either.

    With `image_paths`, return only those images, which may be outside the dataset.
    """
    source = Path(source)
    if not source.exists():
        raise InputError(f"{source}: no such file or directory")
    if source.is_dir():
        coco_paths = _find_coco_files(source)
    else:
        coco_paths = [source] if source.suffix.lower() == ".json" else []
    return (
        coco.read_annotations(coco_paths, image_paths)
        if coco_paths
        else yolo.read_annotations(source, image_paths)
    )


def _find_coco_files(directory: Path) -> list[Path]:
    """Return the COCO file in `directory`, or the file of each subset in CVAT's or Roboflow's layout."""
    paths = _list_json_files(directory, "*.json")
    if not paths and not (directory / "labels").is_dir():
        paths = _list_json_files(directory, "annotations/*.json")
        if not paths:
            return _list_json_files(directory, "*/_annotations.coco.json")
    paths = [path for path in paths if path.name.lower() == "annotations.json"] or paths
    if subset_paths := [path for path in paths if path.name.lower().startswith("instances_")]:
        return subset_paths
    if len(paths) > 1:
        raise InputError(f"{paths[0].parent}: contains {len(paths)} JSON files; name the one with the labels")
    return paths


def _list_json_files(directory: Path, pattern: str) -> list[Path]:
    """Return the matches of `pattern`, except hidden files and Label Studio's `notes.json`."""
    return [
        path
        for path in sorted(directory.glob(pattern, case_sensitive=False))
        if path.name.lower() != "notes.json"
        and not any(name.startswith(".") for name in path.relative_to(directory).parts)
    ]


def load_image_annotations(source: Path | str, image: Path | str) -> AnnotatedImage:
    """Return the annotations of `image` in the dataset `source`."""
    return load_annotations(source, [Path(image)])[0]
