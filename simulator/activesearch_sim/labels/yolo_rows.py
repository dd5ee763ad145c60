"""The rows of a YOLO label file.

A row is a class, a shape, and optionally a score and a track id. The shape is a box, a box with keypoints or
a polygon. The format has no marker for any of these, so the other rows of the directory resolve ambiguity.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from activesearch.errors import InputError
from activesearch.geometry import Array
from activesearch_sim.labels.annotated_image import compute_bounding_box
from activesearch_sim.labels.yolo_names import Metadata, read_text

_MARGIN = 0.05
"""How far outside the image a coordinate may lie, as a fraction of its side."""
_SAMPLE_FILE_COUNT = 200


class _Row(NamedTuple):
    location: str
    class_index: float
    values: list[float]
    ends_with_integer: bool
    """Whether the last value can be a track id: 0 or 1 without a decimal point, or a larger integer."""


def has_rows(path: Path) -> bool:
    """Return whether `path` starts with a row, as opposed to prose or a list of images."""
    for line in path.read_text("utf-8-sig", "replace").splitlines():
        if words := line.partition("#")[0].split():
            with suppress(ValueError):
                return len([float(word) for word in words[1:]]) >= 4
            return False
    return False


class DirectoryReader:
    """Reads the label files `paths`, which share one directory and one `metadata`."""

    def __init__(self, paths: Sequence[Path], metadata: Metadata) -> None:
        self._paths, self.metadata = paths, metadata

    def read_boxes(self, path: Path) -> list[tuple[str, list[float]]]:
        """Return the label and box of each row, as x, y, width and height in fractions of the image."""
        boxes, names = [], self.metadata.names
        for row in _parse_rows(path):
            box, index = self._compute_box(row), row.class_index
            if not index.is_integer() or index < 0 or (names and index not in names):
                raise InputError(f"{row.location}: class {index:g} is not in the list of class names")
            boxes.append((names.get(int(index), str(int(index))), box))
        return boxes

    def _compute_box(self, row: _Row) -> list[float]:
        values, keypoint_value_count = row.values, self.metadata.keypoint_value_count
        if len(values) < 4:
            raise InputError(f"{row.location}: expected a class, then x y width height or a polygon's points")
        if keypoint_value_count:
            if not 0 <= len(values) - 4 - keypoint_value_count <= 2:
                raise InputError(
                    f"{row.location}: has {len(values)} values after the class, but a box with the "
                    f"keypoints of `kpt_shape` has {4 + keypoint_value_count}"
                )
            shape = values[:4]
        elif len(values) > 6 and self._has_undeclared_keypoints:
            raise InputError(
                f"{row.location}: the rows look like boxes with keypoints, not polygons; "
                "declare them in data.yaml, as in `kpt_shape: [17, 3]`"
            )
        else:
            extra_count = len(values) % 2 or 2 * self._has_score_and_track_id(row)
            shape = values[: len(values) - extra_count]
        if not all(-_MARGIN <= value <= 1 + _MARGIN for value in shape):
            raise InputError(f"{row.location}: YOLO coordinates are fractions of the image, from 0 to 1")
        for value in [] if keypoint_value_count else values[len(shape) :]:
            if not (0 <= value <= 1 or (value > 1 and value.is_integer())):
                raise InputError(f"{row.location}: {value:g} is neither a score from 0 to 1 nor a track id")
        if len(shape) > 4:
            return compute_bounding_box(shape)
        x, y, width, height = shape
        if min(width, height) < 0:
            raise InputError(f"{row.location}: the width or height is negative")
        return [x - width / 2, y - height / 2, width, height]

    def _has_score_and_track_id(self, row: _Row) -> bool:
        """Return whether the last two values of a row of even length are not a polygon's last point."""
        if len(row.values) < 6 or not row.ends_with_integer:
            return False
        if row.values[-1] > 1:
            return True
        rows = [other for other in self._sample_rows if len(other.values) % 2 == 0]
        if not all(other.ends_with_integer for other in rows):
            return False
        if any(other.values[-1] > 1 for other in rows):
            return True
        if len(rows) > 1 and all(len(other.values) == 6 for other in rows):  # one track, not only triangles
            return True
        if len(row.values) > 6 and compute_bounding_box(row.values) == compute_bounding_box(row.values[:-2]):
            return False
        raise InputError(
            f"{row.location}: the last two values may be a score and a track id, or a polygon's point; "
            f"remove the track id, or write the coordinate as {row.values[-1]:.1f}"
        )

    @cached_property
    def _has_undeclared_keypoints(self) -> bool:
        rows = [row.values for row in self._sample_rows]
        if not rows or max(map(len, rows)) - min(map(len, rows)) > 1:  # only the track id is optional
            return False
        return 3 * sum(map(_resembles_pose, rows)) >= len(rows)

    @cached_property
    def _sample_rows(self) -> list[_Row]:
        """The rows of at least 6 values, from evenly spaced files."""
        rows: list[_Row] = []
        for path in self._paths[:: 1 + len(self._paths) // _SAMPLE_FILE_COUNT]:
            with suppress(InputError):  # a malformed file is reported when its own boxes are read
                rows += (row for row in _parse_rows(path) if len(row.values) >= 6)
        return rows


def _resembles_pose(values: list[float]) -> bool:
    """Return whether `values` are a box inside the image, followed by keypoints inside that box."""
    center, size = np.array(values[:2]), np.array(values[2:4])
    if not np.isfinite(values).all() or (abs(center - 0.5) + size / 2 > 0.5 + _MARGIN).any():
        return False

    def is_inside(points: Array) -> bool:
        return bool((abs(points - center) <= 0.55 * size).all())

    for dimension_count, extra_count in product((2, 3), (0, 1, 2)):
        keypoints = np.array(values[4 : len(values) - extra_count])
        if len(keypoints) < 2 * dimension_count or len(keypoints) % dimension_count:
            continue
        keypoints = keypoints.reshape(-1, dimension_count)
        visible = keypoints[keypoints[:, :2].any(axis=1), :2]
        has_visibility_flags = dimension_count == 3 and np.isin(keypoints[:, 2], (0, 1, 2)).all()
        # A polygon's first point is on its outline, and its second lies among the others. Keypoints usually
        # surround the box's center, and the box's width and height, read as a point, lie elsewhere.
        offsets = np.stack([visible - center, center - visible])
        surrounds_center = (offsets.max(axis=1, initial=0) > 0.2 * size).all()
        if is_inside(visible) and (has_visibility_flags or surrounds_center or not is_inside(size)):
            return True
    return False


def _parse_rows(path: Path) -> Iterator[_Row]:
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        location = f"{path}:{line_number}"
        try:
            numbers = [float(word) for word in words]
        except ValueError:
            raise InputError(f"{location}: expected space-separated numbers, with decimal points") from None
        ends_with_integer = words[-1].isdecimal() or (numbers[-1] > 1 and numbers[-1].is_integer())
        yield _Row(location, numbers[0], numbers[1:], ends_with_integer)
