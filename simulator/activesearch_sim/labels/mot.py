"""Reads the `seqinfo.ini` and `gt.txt` files of the MOTChallenge format."""

import configparser
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from activesearch.errors import InputError, get_first_issue
from activesearch.geometry import Array
from activesearch_sim.labels.yolo_names import read_text

_MAX_INTEGER = 2**31 - 1
_COLUMNS = "frame, id, x, y, width, height"
_COLUMN_COUNT_WITH_VISIBILITY = 9
"""MOT16 and later have 9 columns. MOT15 has 10, of which the last three are world coordinates."""


class SequenceInfo(BaseModel, frozen=True, allow_inf_nan=False):
    """The `[Sequence]` section of `seqinfo.ini`."""

    fps: float = Field(alias="frameRate", ge=0.01, le=1000)
    frame_count: int = Field(alias="seqLength", gt=0, le=_MAX_INTEGER)
    width: int = Field(alias="imWidth", gt=0)
    height: int = Field(alias="imHeight", gt=0)
    image_directory: str = Field("img1", alias="imDir")
    min_px: float | None = Field(None, alias="minPx", gt=0)
    """An extension of the format: the smallest size that the oracle reports."""


class TrackRows(NamedTuple):
    """The rows of `gt.txt` as columns, sorted by frame."""

    frame_indices: Array
    """Zero-based, unlike the file's frame numbers."""
    ids: Array
    boxes: Array
    is_scored: Array
    visibility: Array
    """The unoccluded fraction of each box, or 1 if the file does not give it."""


def read_sequence_info(path: Path) -> SequenceInfo:
    """Parse `seqinfo.ini`. Its keys and its section name are case-insensitive."""
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(read_text(path), path.name)
    except configparser.Error as error:
        raise InputError(f"{path}: not an INI file: {str(error).splitlines()[0]}") from None
    section = next((parser[name] for name in parser.sections() if name.casefold() == "sequence"), None)
    if section is None:
        raise InputError(f"{path}: has no [Sequence] section")
    keys = [field.alias for field in SequenceInfo.model_fields.values() if field.alias]
    try:
        return SequenceInfo.model_validate({key: section[key] for key in keys if key in section})
    except ValidationError as error:
        raise InputError(f"{path}: {get_first_issue(error)}") from None


def read_track_rows(path: Path) -> TrackRows:
    """Parse `gt.txt`: frame, id, x, y, width, height, and optionally scored, class and visibility."""
    rows = [
        _parse_row(line, f"{path}:{line_number}")
        for line_number, line in enumerate(read_text(path).splitlines(), 1)
        if line.strip()
    ]
    if not rows:
        raise InputError(f"{path}: has no rows; expected {_COLUMNS}")
    table = np.array(sorted(rows, key=lambda row: row[0]))
    return TrackRows(
        table[:, 0].astype(int) - 1, table[:, 1].astype(int), table[:, 2:6], table[:, 6] > 0, table[:, 7]
    )


def _parse_row(line: str, location: str) -> list[float]:
    """Return the frame number, id, box, scored flag and visibility in `line`."""
    try:
        values = [float(text) for text in line.split(",")]
    except ValueError:
        values = []
    if len(values) < 6 or not all(abs(value) <= _MAX_INTEGER for value in values):
        raise InputError(f"{location}: expected at least 6 comma-separated finite numbers: {_COLUMNS}")
    frame_number, target_id, _, _, width, height, *extra_values = values
    if frame_number < 1 or not frame_number.is_integer():
        raise InputError(f"{location}: the frame number is {frame_number:g}; expected an integer from 1")
    if target_id < 0 or not target_id.is_integer():
        raise InputError(
            f"{location}: the id is {target_id:g}; expected a non-negative integer, as in ground truth"
        )
    if min(width, height) < 0:
        raise InputError(f"{location}: the box is {width:g}×{height:g}; expected a non-negative size")
    is_scored = extra_values[0] if extra_values else 1.0
    visibility = values[-1] if len(values) == _COLUMN_COUNT_WITH_VISIBILITY else -math.inf
    return [*values[:6], is_scored, visibility if visibility >= 0 else 1.0]
