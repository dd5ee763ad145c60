"""Reads events directly from a store, and writes events as JSON lines or CSV."""

import csv
import io
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from activesearch.errors import InputError, escape_unprintable
from activesearch.service.event_reader import EventReader
from activesearch.service.privacy_metadata import StoredGates
from activesearch.service.store import STORE_FILE
from activesearch.service.store_schema import check_format_version
from activesearch.wire.events import Event
from activesearch.wire.subscriber import warn_of_gap

CSV_COLUMNS = (
    *("seq", "time", "camera", "topic", "object", "label", "score", "text"),
    *("pan", "tilt", "bearing", "width", "height", "stored"),
    *("capture_time", "velocity_right", "velocity_up"),
)
# A spreadsheet that splits at another delimiter than the comma ignores the quotes, so a cell may start after
# any delimiter or line break in the text. Some spreadsheets accept the full-width forms of = + - @ too.
_FORMULA_START = re.compile(r"""(?:^|(?<=[,;|\t\r\n]))(?=[\s"\x00]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def read_stored_events(state_directory: Path, since: int | None = None) -> Iterator[Event]:
    """Yield the events after `since`, filtered by the privacy zones. A daemon may be using the store.

    Corrupt rows are logged and skipped. If `since` is not None, gaps in the sequence are logged too.
    """
    path, last_seq = state_directory.absolute() / STORE_FILE, since or 0
    if not path.is_file():
        raise InputError(f"{state_directory} has no {STORE_FILE}; give the daemon's state_dir")
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            check_format_version(connection, path)
            reader = EventReader(connection, path)
            gates = StoredGates(state_directory, reader)
            # Read in batches: one long read transaction would block the daemon's WAL checkpoints.
            while events := reader.read_after(last_seq):
                for event in events:
                    if since is not None and event.seq > last_seq + 1:
                        warn_of_gap(range(last_seq + 1, event.seq))
                    last_seq = event.seq
                    yield gates.filter_event(event)
    except sqlite3.Error as error:
        raise InputError(f"{path}: {error}") from None


def write_events(
    events: Iterable[Event], output: BinaryIO, *, as_csv: bool = False, crops: Path | None = None
) -> None:
    """Write and flush each event to `output` in UTF-8, after saving its crop in the directory `crops`."""
    if crops:
        crops.mkdir(parents=True, exist_ok=True)
    is_terminal = output.isatty()
    if as_csv:
        output.write(_encode_csv_row(CSV_COLUMNS))
    for event in events:
        if crops:
            (crops / f"{event.seq}.jpg").write_bytes(event.crop)
        if as_csv:
            output.write(_encode_csv_event(event, is_terminal))
        else:
            output.write(event.model_dump_json(ensure_ascii=is_terminal).encode() + b"\n")
        output.flush()


def _encode_csv_event(event: Event, is_terminal: bool) -> bytes:
    fields = event.model_dump(mode="json")
    fields |= fields["direction"]
    fields |= {f"velocity_{axis}": (fields["velocity"] or {}).get(axis) for axis in ("right", "up")}
    cells = (fields[column] for column in CSV_COLUMNS)
    return _encode_csv_row(
        _escape_cell(cell, is_terminal) if isinstance(cell, str) else cell for cell in cells
    )


def _escape_cell(text: str, is_terminal: bool) -> str:
    """Prevent formula injection. `text` is untrusted: it may be the content of a QR code."""
    return _FORMULA_START.sub("'", escape_unprintable(text) if is_terminal else text)


def _encode_csv_row(cells: Iterable[object]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return buffer.getvalue().encode()
