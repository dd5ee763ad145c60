"""Reads COCO files in the variants that annotation tools write."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, ValidationError

from activesearch import images
from activesearch.errors import InputError, get_first_issue
from activesearch.geometry import Array
from activesearch_sim.labels.annotated_image import AnnotatedImage, compute_bounding_box, normalize_name
from activesearch_sim.labels.matching import find_best_match, is_same_image

_MAX_ASPECT_RATIO_ERROR = 0.02


class _Model(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True)


class _Image(_Model):
    model_config = ConfigDict(extra="allow")
    id: int | str
    file_name: str
    width: NonNegativeFloat | None = None
    height: NonNegativeFloat | None = None

    @property
    def path(self) -> Path:
        return Path(PureWindowsPath(self.file_name).as_posix())


class _Annotation(_Model):
    model_config = ConfigDict(extra="allow")
    image_id: int | str
    category_id: int | str
    bbox: list[float] | None = None
    segmentation: Any = None
    iscrowd: bool | None = False


class _Category(_Model):
    id: int | str
    name: str = Field(min_length=1)


class _CocoFile(_Model):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


class _ImageEntry(NamedTuple):
    """A listed image, with the label, box and annotation of each of its objects."""

    source: Path
    image: _Image
    rows: list[tuple[str, list[float], _Annotation]]

    @property
    def qualified_path(self) -> Path:
        """The listed path, under the subset that the file's name gives, as in `instances_val.json`."""
        if self.source.name.lower() == "_annotations.coco.json":
            return self.source.resolve().parent.name / self.image.path
        prefix, _, subset = self.source.stem.partition("_")
        return subset / self.image.path if prefix.lower() == "instances" else self.image.path


def read_annotations(paths: Sequence[Path], image_paths: Sequence[Path]) -> list[AnnotatedImage]:
    """Return the annotations of `image_paths`, or else of all images that the files `paths` list."""
    category_names: dict[str, str] = {}
    entries = [entry for path in paths for entry in _read_entries(path, category_names)]
    dataset = []
    for entry, file in (
        _match_entries(image_paths, entries, paths[0]) if image_paths else _find_files(entries)
    ):
        boxes = np.array([box for _, box, _ in entry.rows], float).reshape(-1, 4)
        width, height, boxes = _normalize_boxes(boxes, entry.image, file)
        is_outside = ((boxes[:, :2] > (width, height)) | (boxes[:, :2] + boxes[:, 2:] < 0)).any(axis=1)
        if is_outside.any():
            box = [float(value) for value in entry.rows[is_outside.argmax()][1]]
            raise InputError(f"{entry.source}: the bbox {box} lies outside {file}, which is {width}×{height}")
        labels = tuple(label for label, _, _ in entry.rows)
        is_crowd = np.array([annotation.iscrowd for _, _, annotation in entry.rows], bool)
        extra_fields = (
            entry.image.model_extra or {},
            tuple(annotation.model_extra or {} for _, _, annotation in entry.rows),
        )
        dataset.append(
            AnnotatedImage(
                file, width, height, boxes, labels, is_crowd, tuple(category_names.values()), *extra_fields
            )
        )
    return dataset


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is repeated")
    return fields


def _read_entries(path: Path, category_names: dict[str, str]) -> list[_ImageEntry]:
    """Parse `path`, adding its categories to `category_names`, which maps normalized names to spellings."""
    try:
        coco = _CocoFile.model_validate(json.loads(path.read_bytes(), object_pairs_hook=_build_object))
    except ValidationError as error:
        raise InputError(f"{path}: not COCO labels: {get_first_issue(error)}") from None
    except RecursionError:
        raise InputError(f"{path}: the JSON is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{path}: not JSON: {error}") from None
    names = {
        str(category.id): category_names.setdefault(normalize_name(category.name), category.name)
        for category in coco.categories
    }
    entries = {str(image.id): _ImageEntry(path, image, []) for image in coco.images}
    if len(entries) < len(coco.images) or len(names) < len(coco.categories):
        raise InputError(f"{path}: two images or two categories share an id")
    for index, annotation in enumerate(coco.annotations):
        location = f"{path}: annotations.{index}"
        if str(annotation.category_id) not in names or str(annotation.image_id) not in entries:
            raise InputError(
                f"{location}: category {annotation.category_id} or image {annotation.image_id} is not listed"
            )
        entries[str(annotation.image_id)].rows.append(
            (names[str(annotation.category_id)], _compute_box(annotation, location), annotation)
        )
    return list(entries.values())


def _compute_box(annotation: _Annotation, location: str) -> list[float]:
    """Return the axis-aligned box of `annotation`, in the pixels that it was drawn on."""
    try:
        box = annotation.bbox or compute_bounding_box(np.hstack(annotation.segmentation))
    except TypeError, ValueError, OverflowError:
        box = []
    if len(box) != 4 or not np.isfinite(box).all() or min(box[2:]) < 0:
        raise InputError(f"{location}: needs a bbox of [x, y, width, height], or a polygon")
    x, y, width, height = box
    if max(map(abs, box)) <= 1 and max(width, height) > 0:
        raise InputError(f"{location}: the box is in fractions of the image; COCO boxes are in pixels")
    if not annotation.bbox:
        return box
    fields = annotation.model_extra or {}
    area, corner_area = fields.get("area"), (width - x) * (height - y)
    has_corner_area = width > x and area == corner_area != width * height and not annotation.segmentation
    if has_corner_area or fields.get("bbox_mode") == 0:  # Detectron2's BoxMode.XYXY_ABS
        raise InputError(f"{location}: the bbox is [x1, y1, x2, y2]; COCO's is [x, y, width, height]")
    if fields.get("rotation"):
        raise InputError(f"{location}: `rotation` has no defined unit or pivot outside CVAT's `attributes`")
    attributes = fields.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else None
    try:  # CVAT stores the box before its rotation, which is in degrees about its center
        angle = math.radians(float(rotation or 0))
    except TypeError, ValueError, OverflowError:
        angle = math.nan
    if not math.isfinite(angle):
        raise InputError(f"{location}: attributes.rotation must be a number of degrees")
    cosine, sine = abs(math.cos(angle)), abs(math.sin(angle))
    new_width, new_height = width * cosine + height * sine, width * sine + height * cosine
    return [x + (width - new_width) / 2, y + (height - new_height) / 2, new_width, new_height]


def _get_root(source: Path) -> Path:
    """Return the directory in or under which the images of the file `source` lie."""
    directory = source.resolve().parent
    return directory.parent if directory.name.lower() == "annotations" else source.parent


def _match_entries(
    files: Sequence[Path], entries: list[_ImageEntry], source: Path
) -> list[tuple[_ImageEntry, Path]]:
    entries_by_name, pairs = defaultdict(list), []
    for entry in entries:
        entries_by_name[normalize_name(entry.image.path.name)].append(entry)
    for file in files:
        if not (candidates := entries_by_name[normalize_name(file.name)]):
            raise InputError(f"{source}: lists no image called {file.name}")
        location = file.parent.resolve() / file.name
        index = find_best_match(location, [entry.qualified_path for entry in candidates], source)
        entry = candidates[index or 0]
        if index is None or _is_different_image(location, entry):
            raise InputError(f"{entry.source}: lists {entry.qualified_path}, but not {file}")
        pairs.append((entry, file))
    return pairs


def _is_different_image(file: Path, entry: _ImageEntry) -> bool:
    """Return whether `file` lies in the set, while `entry` refers to a different file of the set."""
    root = _get_root(entry.source).resolve()
    if not file.is_relative_to(root):
        return False
    listed_paths = entry.image.path, entry.qualified_path
    existing = [
        candidate
        for base in (root, root / "images")
        for path in listed_paths
        if (candidate := base / path).is_file()
    ]
    return bool(existing) and not any(is_same_image(file, path) for path in existing)


def _find_files(entries: list[_ImageEntry]) -> list[tuple[_ImageEntry, Path]]:
    files_by_name = defaultdict(list)
    for root in {_get_root(source) for source in {entry.source for entry in entries}}:
        for file in images.list_files(root):
            files_by_name[root, normalize_name(file.name)].append(file.relative_to(root))
    entry_by_file: dict[Path, _ImageEntry] = {}
    for entry in entries:
        root, listed_name = _get_root(entry.source), entry.image.file_name
        candidates = files_by_name[root, normalize_name(entry.image.path.name)]
        index = find_best_match(entry.qualified_path, candidates, entry.source)
        if index is None:
            raise InputError(f"{entry.source}: lists {listed_name}, which is not in or under {root}")
        file = root / candidates[index]
        if (other := entry_by_file.setdefault(file, entry)) is not entry:
            raise InputError(
                f"{entry.source}: both {other.qualified_path} and {entry.qualified_path} refer to {file}"
            )
    return [(entry, file) for file, entry in entry_by_file.items()]


def _normalize_boxes(boxes: Array, image: _Image, file: Path) -> tuple[int, int, Array]:
    """Return the upright width and height of `file`, and `boxes` in its pixels.

    The boxes may have been drawn on a resized copy, or by a tool that ignores the EXIF orientation.
    """
    width, height, orientation = images.read_header(file)
    listed_width, listed_height = image.width or width, image.height or height
    if orientation in (5, 6, 7, 8) and (listed_width > listed_height) != (width > height):
        boxes, listed_width, listed_height = boxes[:, [1, 0, 3, 2]], listed_height, listed_width
        if orientation in (6, 7):
            boxes[:, 0] = listed_width - boxes[:, 0] - boxes[:, 2]
        if orientation in (7, 8):
            boxes[:, 1] = listed_height - boxes[:, 1] - boxes[:, 3]
    if abs(listed_width * height / (listed_height * width) - 1) > _MAX_ASPECT_RATIO_ERROR:
        raise InputError(
            f"{file}: is {width}×{height}, but its labels were drawn on {listed_width:g}×{listed_height:g}"
        )
    return width, height, boxes * ([width / listed_width, height / listed_height] * 2)
