"""Reads event rows from a store that may be corrupt. A corrupt row or page is skipped and reported."""

import logging
import math
import sqlite3
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from activesearch.wire.events import Event

log = logging.getLogger(__name__)

BODY_COLUMNS = "seq, CAST(body AS BLOB)"
ROW_COLUMNS = f"{BODY_COLUMNS}, crop"
"""The arguments of `EventReader.parse_row`. The cast leaves invalid UTF-8 for the JSON parser to reject."""
_MAX_LOGGED_ISSUES = 10


def is_corruption(error: sqlite3.Error) -> bool:
    """Whether `error` is caused by the file's content, as opposed to its disk or permissions."""
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class CorruptionReport:
    """The corruption found in the store at `path`. Each issue is logged once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._issues: set[str] = set()
        self.summary = ""
        """One line with the latest issue and the number of others. Empty if there is none."""
        self.updated_at = -math.inf
        """The monotonic time of the latest issue."""

    def add_issue(self, issue: str) -> None:
        if issue in self._issues:
            return
        other_count = len(self._issues)
        self._issues.add(issue)
        self.summary = f"{self._path}: {issue}" + (f" (and {other_count} more)" if other_count else "")
        self.updated_at = time.monotonic()
        if other_count < _MAX_LOGGED_ISSUES:
            log.warning("%s: %s", self._path, issue)
        elif other_count == _MAX_LOGGED_ISSUES:
            log.warning("%s: further corruption is skipped without a log line", self._path)


class EventReader:
    """The only code that converts stored rows to events."""

    def __init__(
        self, connection: sqlite3.Connection, path: Path, corruption_report: CorruptionReport | None = None
    ) -> None:
        connection.text_factory = lambda data: data.decode(errors="replace")
        self._connection = connection
        self.corruption_report = corruption_report or CorruptionReport(path)
        self.is_file_corrupt = False
        """Whether a read has failed on the file's structure, as opposed to a row's values."""

    def parse_row(self, seq: int, body: Any, crop: Any = b"") -> Event | None:
        """Return the event in a row of `ROW_COLUMNS`, or None if `body` is corrupt.

        A corrupt `crop` is omitted.
        """
        event = None
        with suppress(ValueError):
            event = Event.parse(body or b"", crop if isinstance(crop, bytes) else b"")
        if event is None or event.seq != seq:
            self.corruption_report.add_issue(f"event {seq} is corrupt and is skipped")
            return None
        if not isinstance(crop, bytes):
            self.corruption_report.add_issue(f"the crop of event {seq} is corrupt and is omitted")
        return event

    def read_after(self, seq: int, max_bytes: int = 1_000_000) -> list[Event]:
        """Return the valid events after `seq`: at least one if any exists, and up to about `max_bytes`."""
        events = []
        with closing(self._iterate_rows(seq)) as rows:
            for row in rows:
                if event := self.parse_row(*row):
                    events.append(event)
                    max_bytes -= len(row[1]) + len(event.crop)
                    if max_bytes <= 0:
                        break
        return events

    def read_available_rows(self, query: str, *values: Any) -> Iterator[Any]:
        """Yield the rows of `query` that precede the first corrupt page."""
        try:
            with closing(self._connection.execute(query, values)) as cursor:
                yield from cursor
        except sqlite3.Error as error:
            if not is_corruption(error):
                raise
            self.is_file_corrupt = True

    def _iterate_rows(self, seq: int) -> Generator[Any]:
        query = f"SELECT {ROW_COLUMNS} FROM events WHERE seq > ? ORDER BY seq"
        try:
            with closing(self._connection.execute(query, [seq])) as cursor:
                for row in cursor:
                    if row[0] <= seq:  # A corrupt key breaks the order that callers page by.
                        break
                    seq = row[0]
                    yield row
                else:
                    return
        except sqlite3.Error as error:
            if not is_corruption(error):
                raise
        self.is_file_corrupt = True
        # A scan cannot pass a corrupt page, but the indexes list the keys, and a lookup by key can.
        keys = {
            key
            for index in ("events_by_time", "events_by_object")
            for (key,) in self.read_available_rows(f"SELECT seq FROM events INDEXED BY {index}")
            if isinstance(key, int) and key > seq
        }
        if not keys:
            self.corruption_report.add_issue(f"a corrupt page hides any events after {seq}")
        unreadable: list[int] = []
        for key in sorted(keys):
            rows = list(self.read_available_rows(f"SELECT {ROW_COLUMNS} FROM events WHERE seq = ?", key))
            if rows:
                self._report_unreadable(unreadable)
                yield rows[0]
            else:
                unreadable.append(key)
        self._report_unreadable(unreadable)

    def _report_unreadable(self, keys: list[int]) -> None:
        if keys:
            self.corruption_report.add_issue(
                f"events {keys[0]} to {keys[-1]} are on a corrupt page and are skipped"
            )
            keys.clear()
