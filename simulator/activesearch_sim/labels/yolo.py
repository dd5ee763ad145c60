"""Reads YOLO labels in the directory layouts that annotation tools write."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from activesearch.errors import InputError
from activesearch.images import list_files, read_header, select_images
from activesearch_sim.labels.annotated_image import AnnotatedImage, normalize_name
from activesearch_sim.labels.matching import (
    find_best_match,
    get_directory_key,
    is_conflicting,
    is_same_image,
    is_split_name,
)
from activesearch_sim.labels.yolo_names import (
    Metadata,
    is_metadata_file,
    read_directory_metadata,
    read_metadata,
)
from activesearch_sim.labels.yolo_rows import DirectoryReader, has_rows

type _Pair = tuple[Path, Path | None]
"""An image and its label file. By YOLO's rule, an image without one has no objects."""


def read_annotations(source: Path, image_paths: Sequence[Path]) -> list[AnnotatedImage]:
    """Return the annotations of `image_paths`, or else of all images of the dataset `source`."""
    directory = (source if source.is_dir() else source.parent).resolve()
    root = next(
        (path.parent for path in (directory, directory.parent) if path.name.lower() == "labels"), directory
    )
    if source.is_dir() or is_metadata_file(source):
        label_paths = [path for path in list_files(directory) if _is_label_file(path)]
        pairs = _Dataset(source, root, directory, label_paths).pair_images(image_paths)
    elif _is_label_file(source):
        label_paths = [directory / source.name]
        pairs = _pair_single_file(label_paths[0], root, image_paths)
    else:
        raise InputError(f"{source}: not a COCO .json, a YOLO .txt or a data.yaml file")

    # In the layouts `SET/valid/labels` and `SET/valid`, the names are one directory above the root.
    has_names_above = root != directory or is_split_name(root.name)
    top_directory = root.parent if has_names_above else root
    explicit_metadata = read_metadata(source) if source.is_file() and is_metadata_file(source) else None

    @cache
    def get_metadata(path: Path) -> Metadata:
        if explicit_metadata and explicit_metadata.names:
            return explicit_metadata
        metadata = read_directory_metadata(path)
        return metadata if metadata != Metadata() or path == top_directory else get_metadata(path.parent)

    paths_by_directory = defaultdict(list)
    for path in label_paths:
        paths_by_directory[path.parent].append(path)
    readers = {path: DirectoryReader(paths, get_metadata(path)) for path, paths in paths_by_directory.items()}
    rows = {path: readers[path.parent].read_boxes(path) for _, path in pairs if path}
    declared = [name for reader in readers.values() for name in reader.metadata.names.values()]
    used = sorted({label for file_rows in rows.values() for label, _ in file_rows})
    categories = tuple(dict.fromkeys(declared + used))
    dataset = []
    for image, label_path in pairs:
        width, height, _ = read_header(image)
        file_rows = rows[label_path] if label_path else []
        boxes = np.array([box for _, box in file_rows], float).reshape(-1, 4) * ([width, height] * 2)
        labels = tuple(label for label, _ in file_rows)
        is_crowd = np.zeros(len(labels), bool)
        dataset.append(AnnotatedImage(image, width, height, boxes, labels, is_crowd, categories))
    return dataset


def _is_label_file(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and not is_metadata_file(path)


def _group_by_stem(paths: Iterable[Path]) -> defaultdict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[normalize_name(path.stem)].append(path)
    return groups


def _pair_single_file(label_path: Path, root: Path, image_paths: Sequence[Path]) -> list[_Pair]:
    if not image_paths:
        pairs = _Dataset(label_path, root, label_path.parent, [label_path]).pair_images(image_paths)
        return [(image, path) for image, path in pairs if path]
    for image in image_paths:
        if not is_same_image(image, image_paths[0]):
            raise InputError(
                f"{label_path}: labels one image, but both {image_paths[0]} and {image} were given; "
                "name the directory of label files"
            )
    return [(image, label_path) for image in image_paths]


class _Dataset:
    """Pairs the images under `root` with `label_paths`, which lie under `directory`.

    Attributes hold paths relative to `root`, so that the directories above it take no part in matching.
    """

    def __init__(self, source: Path, root: Path, directory: Path, label_paths: list[Path]) -> None:
        self._source, self._root = source, root
        self._labels = [path.relative_to(root) for path in label_paths]
        self._images = [path.relative_to(root) for path in select_images(list_files(root))]
        self._images_by_stem = _group_by_stem(self._images)
        self._labels_by_stem = _group_by_stem(self._labels)
        self._label_by_image = self._match_labels()
        # With `labels/train` as the source, the images of `images/val` are outside the set.
        scope = get_directory_key(directory.relative_to(root) / "_")
        self._members = dict.fromkeys(
            image
            for image in self._images
            if image in self._label_by_image or get_directory_key(image)[: len(scope)] == scope
        )

    def _match_labels(self) -> dict[Path, Path]:
        """Match within parallel directories, and by file name alone where a directory has no parallel."""
        parallel_keys = set(map(get_directory_key, self._labels)) & set(map(get_directory_key, self._images))
        label_by_image: dict[Path, Path] = {}
        for label in self._labels:
            key, images = get_directory_key(label), self._images_by_stem[normalize_name(label.stem)]
            if key in parallel_keys:
                images = [image for image in images if get_directory_key(image) == key]
            else:
                images = [image for image in images if get_directory_key(image) not in parallel_keys]
                index = find_best_match(label, images, self._source)
                images = [] if index is None else [images[index]]
            for image in images:
                if (other := label_by_image.setdefault(image, label)) != label:
                    raise InputError(f"{self._source}: both {other} and {label} label {image}; remove one")
        return label_by_image

    def pair_images(self, image_paths: Sequence[Path]) -> list[_Pair]:
        """Return the images in `image_paths`, or else those of the set, each with its label file."""
        has_match = self._label_by_image or any(
            self._labels_by_stem[normalize_name(path.stem)] for path in image_paths
        )
        if not has_match and not any(has_rows(self._root / path) for path in self._labels):
            raise InputError(
                f"{self._source}: no labels; expected a COCO .json, or a YOLO .txt named after each image"
            )
        if not image_paths:
            pairs = [(self._root / image, self._label_by_image.get(image)) for image in self._members]
        elif self._images:
            member_by_location = {_resolve_directory(self._root / path): path for path in self._members}
            pairs = [(path, self._find_label(path, member_by_location)) for path in image_paths]
        else:
            pairs = [(path, self._find_label_by_name(path)) for path in image_paths]
        if not image_paths or not all(label for _, label in pairs):
            self._check_unmatched_labels(pairs, image_paths)
        return [(image, label and self._root / label) for image, label in pairs]

    def _find_label(self, image: Path, member_by_location: dict[Path, Path]) -> Path | None:
        location = _resolve_directory(image)
        member = member_by_location.get(location)
        candidates = [
            path for path in self._images_by_stem[normalize_name(image.stem)] if path in self._members
        ]
        if member is None:  # a copy outside the set, possibly resized
            index = find_best_match(location, candidates, self._source)
            if index is not None:
                return self._label_by_image.get(candidates[index])
            if not candidates and (label := self._find_label_by_name(image)):
                return label
            raise InputError(f"{self._source}: has no label file for {image}, which is outside the set")
        for path in [member, *candidates]:  # an unlabelled duplicate has the labels of its original
            label = self._label_by_image.get(path)
            if label and not is_conflicting(member, path) and is_same_image(image, self._root / path):
                return label
        return None

    def _find_label_by_name(self, image: Path) -> Path | None:
        labels = self._labels_by_stem[normalize_name(image.stem)]
        index = find_best_match(_resolve_directory(image), labels, self._source)
        return None if index is None else labels[index]

    def _check_unmatched_labels(self, pairs: list[_Pair], image_paths: Sequence[Path]) -> None:
        """Refuse label files without an image, which may belong to one that seems to have no objects."""
        matched = {*self._label_by_image.values(), *(label for _, label in pairs)}
        unmatched = [path for path in self._labels if path not in matched]
        if not self._images:  # the images lie elsewhere, and `image_paths` may be a subset of them
            stems = {
                normalize_name(path.stem)
                for parent in {path.parent for path in image_paths}
                for path in parent.iterdir()
            }
            unlabelled = [_resolve_directory(image) for image, label in pairs if not label]
            unmatched = [
                path
                for path in unmatched
                if normalize_name(path.stem) not in stems
                and not (unlabelled and all(is_conflicting(path, other) for other in unlabelled))
            ]
        if unmatched := [path for path in unmatched if has_rows(self._root / path)]:
            others = f" (nor do {len(unmatched) - 1} more)" if len(unmatched) > 1 else ""
            raise InputError(
                f"{self._root / unmatched[0]}: matches no image{others}; "
                "name a label file after its image, or remove it"
            )


def _resolve_directory(path: Path) -> Path:
    """Resolve links in the directories only, since an image is often a link into a shared store."""
    return path.parent.resolve() / path.name
