"""The class names and keypoint shape of a YOLO set, from `data.yaml` or a list of names."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from activesearch.errors import InputError
from activesearch_sim.labels.annotated_image import normalize_name

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "labels.txt", "_darknet.labels")
_YAML_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Metadata:
    """What a set declares about its rows."""

    names: dict[int, str] = field(default_factory=dict)
    keypoint_value_count: int = 0
    """The product of `kpt_shape`, or 0 if the rows have no keypoints."""


def read_text(path: Path) -> str:
    """Return the content of a UTF-8 file."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # UTF-16 without a byte order mark is valid UTF-8
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8")
    return text


def is_metadata_file(path: Path) -> bool:
    """Return whether the name of `path` is that of a file with class names."""
    return path.name.lower() in _NAME_FILES or path.suffix.lower() in (*_YAML_SUFFIXES, ".names")


def read_directory_metadata(directory: Path) -> Metadata:
    """Return the metadata of the files directly in `directory`, which must agree."""
    paths = [path for path in sorted(directory.iterdir()) if is_metadata_file(path)]
    by_path = {path: read_metadata(path) for path in paths if path.is_file() and path.name[0] != "."}
    named = [(path, metadata.names) for path, metadata in by_path.items() if metadata.names]
    normalized = [{index: normalize_name(name) for index, name in names.items()} for _, names in named]
    for (path, _), names in zip(named, normalized, strict=True):
        if names != normalized[0]:
            raise InputError(f"{named[0][0]} and {path.name} list different classes; name the one to use")
    keypoint_value_count = max((metadata.keypoint_value_count for metadata in by_path.values()), default=0)
    return Metadata(named[0][1] if named else {}, keypoint_value_count)


def read_metadata(path: Path) -> Metadata:
    """Return the metadata in one file. A YAML file that describes no dataset has none."""
    text = read_text(path)
    if path.suffix.lower() not in _YAML_SUFFIXES:
        names = [line.strip() for line in text.strip().splitlines()]
        if not names:
            raise InputError(f"{path}: has no class names")
        if "" in names:
            raise InputError(f"{path}: a blank line between class names makes their indices ambiguous")
        return Metadata(dict(enumerate(names)))
    try:  # nodes keep scalars as text, so a class called `no` is not False, and aliases are not expanded
        root = yaml.compose(text, yaml.BaseLoader)
    except RecursionError:
        raise InputError(f"{path}: the YAML is nested too deeply") from None
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = " ".join(str(getattr(error, "problem", None) or error).split())
        raise InputError(f"{path}{f':{mark.line + 1}' if mark else ''}: not YAML: {cause}") from None
    return _parse_dataset(_get_mapping(root, path) if isinstance(root, yaml.MappingNode) else {}, path)


def _parse_dataset(fields: dict[str, Any], path: Path) -> Metadata:
    node = fields.get("names")
    if node is None:
        if path.stem.lower() in ("data", "dataset") and "nc" not in fields:
            raise InputError(f"{path}: has no class `names`")
        names = {}
    elif isinstance(node, yaml.SequenceNode):
        names = {index: _get_text(item, path) for index, item in enumerate(node.value)}
    elif isinstance(node, yaml.MappingNode):
        names = {_get_integer(key, path): _get_text(item, path) for key, item in node.value}
        if len(names) < len(node.value):
            raise InputError(f"{_locate_node(node, path)}: a class index is repeated in `names`")
    else:
        raise InputError(f"{_locate_node(node, path)}: `names` must be a list, or a map from index to name")
    if names and "nc" in fields and (class_count := _get_integer(fields["nc"], path)) != len(names):
        raise InputError(f"{path}: `nc` is {class_count}, but `names` has {len(names)} entries")
    if (shape := fields.get("kpt_shape")) is None:
        return Metadata(names)
    if not isinstance(shape, yaml.SequenceNode) or len(shape.value) != 2:
        raise InputError(f"{_locate_node(shape, path)}: `kpt_shape` must be [keypoints, dimensions]")
    return Metadata(names, _get_integer(shape.value[0], path) * _get_integer(shape.value[1], path))


def _locate_node(node: Any, path: Path) -> str:
    return f"{path}:{node.start_mark.line + 1}"


def _get_mapping(node: Any, path: Path) -> dict[str, Any]:
    fields = {}
    for key, value in node.value:
        name = normalize_name(_get_text(key, path))
        if name in fields:
            raise InputError(f"{_locate_node(key, path)}: the key {name!r} is repeated")
        fields[name] = value
    return fields


def _get_text(node: Any, path: Path) -> str:
    if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
        raise InputError(f"{_locate_node(node, path)}: expected a name or a number, not a list, map or blank")
    return str(node.value).strip()


def _get_integer(node: Any, path: Path) -> int:
    text = _get_text(node, path)
    if not text.isdecimal() or len(text) > 9:
        raise InputError(f"{_locate_node(node, path)}: expected a non-negative integer, got {text[:20]!r}")
    return int(text)
