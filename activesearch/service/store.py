"""The event store: events, their crops and per-object state in SQLite, with recovery from corruption."""

import math
import sqlite3
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

from activesearch import files
from activesearch.errors import ActiveSearchError, InputError
from activesearch.service import store_schema
from activesearch.service.event_reader import ROW_COLUMNS, CorruptionReport, EventReader, is_corruption
from activesearch.service.store_schema import (
    IS_METADATA_INVALID,
    IS_OBJECT_VALID,
    MAX_SEQ,
    MAX_TIME,
    NOT_GONE,
    PAGE_BYTES,
)
from activesearch.wire.events import Event

STORE_FILE = "events.sqlite"
CORRUPT_STORE_FILE = "damaged-events.sqlite"
"""The original of a rebuilt store. It is kept for manual recovery until retention deletes it."""
TEMPORARY_STORE_FILE = f"{STORE_FILE}.new"
"""The copy that is written during a rebuild."""

# Retention skips the latest event of a present object, because a restart restores the track from it.
_IS_EXPENDABLE = "NOT EXISTS (SELECT 1 FROM objects WHERE latest = seq AND gone = :not_gone)"
_TRIM_BATCH_SIZE = 16
_REBUILD_RETRY_INTERVAL_S = 60.0
_MAX_RESERVED_BYTES = 16e6


class StoreError(ActiveSearchError):
    """The store could not be read or written, for example because the disk is full or the file is corrupt."""


class EventStore:
    """One thread at a time may use it. A write is durable when it returns, or raises `StoreError`.

    Corrupt rows are skipped, and a structurally corrupt file is rebuilt. `corruption_report` lists both.
    """

    def __init__(self, state_directory: Path, max_bytes: float = math.inf) -> None:
        self.path = state_directory / STORE_FILE
        self.corruption_report = CorruptionReport(self.path)
        # Part of `max_bytes` is reserved for the write-ahead log and for events that arrive before a trim.
        reserved_bytes = min(max_bytes / 2, _MAX_RESERVED_BYTES)
        self._max_page_count = (max_bytes - reserved_bytes) / PAGE_BYTES
        self._max_wal_bytes = int(reserved_bytes / 4)
        self._next_rebuild_time = -math.inf
        if self.path.exists() and not self.path.stat().st_size:
            self.corruption_report.add_issue(
                "the file was truncated to 0 bytes; its events, feedback and pause flag are lost"
            )
        try:
            try:
                self._connect()
            except sqlite3.Error as error:
                if not is_corruption(error):
                    raise
                self._rebuild_file()
            self.id = self._repair_metadata()
            self._repair_objects()
        except (sqlite3.Error, StoreError) as error:
            cause = error.__cause__ or error
            raise InputError(f"{self.path}: {cause}; check the directory's free space and owner") from None

    def close(self) -> None:
        self._connection.close()

    def execute_sql(self, statement: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> list[Any]:
        """Execute and commit one statement, and return its rows."""
        return self._run_transaction(lambda: self._connection.execute(statement, parameters).fetchall())

    def get_metadata(self, key: str) -> Any:
        """Return the value of `key`, or None if it is missing or invalid."""
        query = f"SELECT max(value) FROM notes WHERE key = ? AND NOT {IS_METADATA_INVALID}"
        [(value,)] = self.execute_sql(query, [key])
        return value

    def set_metadata(self, key: str, value: str | float) -> None:
        self.execute_sql("REPLACE INTO notes VALUES (?, ?)", [key, value])

    def get_last_seq(self) -> int:
        """Return the highest sequence number ever stored, even if its event has been deleted."""
        query = (
            "SELECT coalesce(max(seq), 0) FROM (SELECT max(seq) AS seq FROM events WHERE seq <= :limit "
            "UNION ALL SELECT seq FROM sqlite_sequence WHERE seq BETWEEN 0 AND :limit)"
        )
        [(last_seq,)] = self.execute_sql(query, {"limit": MAX_SEQ})
        return int(last_seq)

    def get_size_bytes(self) -> int:
        """Return the total size of the database, its write-ahead log and its shared-memory file."""
        return sum(path.stat().st_size for path in self.path.parent.glob(f"{STORE_FILE}*"))

    def append_events(self, *events: Event, min_time: float = -math.inf) -> None:
        """Insert `events` and update their objects in one transaction.

        For retention, an event counts as no older than `min_time`, a Unix time.
        """

        def insert_events() -> None:
            for event in events:
                store_schema.insert_event(self._connection, event, min_time)

        self._run_transaction(insert_events)

    def read_events_after(self, seq: int, max_bytes: int = 1_000_000) -> list[Event]:
        """Return the events after `seq` in order: at least one if any exists, and up to about `max_bytes`."""
        return self._run_transaction(lambda: self.reader.read_after(seq, max_bytes))

    def read_present_events(self) -> list[Event]:
        """Return the latest event of each present object, ordered by when the object was first seen."""
        query = f"SELECT {ROW_COLUMNS} FROM objects JOIN events ON seq = latest WHERE gone = ? ORDER BY first"
        rows = self.execute_sql(query, [NOT_GONE])
        return list(filter(None, starmap(self.reader.parse_row, rows)))

    def read_present_labels(self) -> list[tuple[str, str]]:
        """Return the id and label of each present object."""
        query = f"SELECT id, label FROM objects WHERE gone = ? AND {IS_OBJECT_VALID}"
        return self.execute_sql(query, [NOT_GONE])

    def get_latest_event_time(self) -> float | None:
        """Return the Unix time of the last stored event, or None if there is none."""
        query = "SELECT time FROM events WHERE +time <= ? ORDER BY seq DESC LIMIT 1"
        rows = self.execute_sql(query, [MAX_TIME])
        return rows[0][0] if rows else None

    def reset_event_times(self, after: float, new_time: float) -> None:
        """For retention, assign `new_time` to each event whose time is later than `after` or not a number."""
        self.execute_sql("UPDATE events SET time = ? WHERE time > ?", [new_time, after])

    def trim_events(self, cutoff_time: float) -> bool:
        """Delete one batch of events that are older than the Unix time `cutoff_time` or exceed `max_bytes`.

        Returns whether any event was deleted.
        """
        corrupt_path = self.path.with_name(CORRUPT_STORE_FILE)
        with suppress(OSError):
            if corrupt_path.stat().st_mtime < cutoff_time:
                corrupt_path.unlink()
        # In order of preference. The first selection that matches any event is deleted.
        selections = [f"WHERE time < :cutoff_time AND {_IS_EXPENDABLE} ORDER BY time"]
        [(page_count,)] = self.execute_sql("PRAGMA page_count")
        if page_count > self._max_page_count:
            selections += [f"WHERE {_IS_EXPENDABLE} ORDER BY seq", "ORDER BY seq"]
        for selection in selections:
            batch_query = f"SELECT seq FROM events {selection} LIMIT {_TRIM_BATCH_SIZE}"
            statement = f"DELETE FROM events WHERE seq IN ({batch_query}) RETURNING seq"
            if self.execute_sql(statement, {"cutoff_time": cutoff_time, "not_gone": NOT_GONE}):
                return True
        return False

    def _connect(self) -> None:
        # SQLite gives its -wal and -shm files the mode of the database.
        files.create_private_file(self.path)
        for path in self.path.parent.glob(f"{STORE_FILE}*"):
            files.restrict_to_owner(path)
        try:
            self._open_connection(locking_mode="NORMAL")
        except sqlite3.OperationalError:
            # On a full disk the -shm file cannot be created. EXCLUSIVE mode does not need it.
            self._open_connection(locking_mode="EXCLUSIVE")

    def _open_connection(self, locking_mode: str) -> None:
        connection = self._connection = sqlite3.connect(self.path, check_same_thread=False)
        self.reader = EventReader(connection, self.path, self.corruption_report)
        try:
            connection.execute(f"PRAGMA locking_mode = {locking_mode}")
            is_empty = store_schema.check_format_version(connection, self.path) == 0
            if is_empty:
                connection.executescript(store_schema.FILE_PRAGMAS)
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
                f"PRAGMA secure_delete = ON; PRAGMA journal_size_limit = {self._max_wal_bytes};"
                f"PRAGMA wal_autocheckpoint = {self._max_wal_bytes // PAGE_BYTES}"
            )
            if is_empty:
                store_schema.create_tables(connection)
        except sqlite3.Error, ActiveSearchError:
            connection.close()
            raise

    def _run_transaction[T](self, operation: Callable[[], T]) -> T:
        """Commit `operation`. If it fails on a corrupt page, rebuild the file and run it again."""
        try:
            try:
                with self._connection:
                    return operation()
            except sqlite3.Error as error:
                if not is_corruption(error) or time.monotonic() < self._next_rebuild_time:
                    raise
            self._rebuild_file()
            with self._connection:
                return operation()
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"{self.path}: {error}") from error

    def _rebuild_file(self) -> None:
        """Replace the file by a copy of its readable rows, and keep the original as `CORRUPT_STORE_FILE`."""
        self._next_rebuild_time = time.monotonic() + _REBUILD_RETRY_INTERVAL_S
        temporary_path = self.path.with_name(TEMPORARY_STORE_FILE)
        corrupt_path = self.path.with_name(CORRUPT_STORE_FILE)
        self._connection.close()
        try:
            event_count = self._write_recovered_copy(temporary_path)
            self.path.replace(corrupt_path)
            corrupt_path.touch()
            for suffix in ("-wal", "-shm"):
                self.path.with_name(STORE_FILE + suffix).unlink(missing_ok=True)
            temporary_path.replace(self.path)
        finally:
            temporary_path.unlink(missing_ok=True)
            self._connect()
        self._next_rebuild_time = -math.inf
        self.corruption_report.add_issue(
            f"the file was corrupt and is rebuilt with {event_count} events; "
            f"the original is {CORRUPT_STORE_FILE}"
        )

    def _write_recovered_copy(self, copy_path: Path) -> int:
        """Write a new store with the readable rows to `copy_path`, and return its event count."""
        copy_path.unlink(missing_ok=True)
        files.create_private_file(copy_path)
        with closing(sqlite3.connect(self.path)) as source, closing(sqlite3.connect(copy_path)) as copy:
            source.execute("PRAGMA writable_schema = ON")  # Permits reading a truncated file.
            copy.executescript(store_schema.FILE_PRAGMAS)
            store_schema.create_tables(copy)
            reader = EventReader(source, self.path, self.corruption_report)
            with copy:
                return store_schema.copy_readable_rows(reader, copy)

    def _repair_metadata(self) -> str:
        """Delete the metadata whose values are invalid, and return the store's id."""
        for (key,) in self.execute_sql(f"SELECT key FROM notes WHERE {IS_METADATA_INVALID}"):
            self.corruption_report.add_issue(f"the metadata {key!r} is corrupt and is reset")
            with suppress(StoreError):  # `get_metadata` ignores the value too.
                self.execute_sql("DELETE FROM notes WHERE key = ?", [key])
        if (store_id := self.get_metadata("id")) is None:
            store_id = uuid.uuid4().hex
            with suppress(StoreError):
                self.set_metadata("id", store_id)
        return str(store_id)

    def _repair_objects(self) -> None:
        """Rebuild from its valid events each object whose row, or whose latest event, is corrupt."""
        invalid_rows = self.execute_sql(f"SELECT rowid FROM objects WHERE NOT ({IS_OBJECT_VALID})")
        corrupt_rowids = {rowid for (rowid,) in invalid_rows}
        if corrupt_rowids:
            self.corruption_report.add_issue(
                f"{len(corrupt_rowids)} object rows are corrupt and are rebuilt from their events"
            )
        query = (
            "SELECT objects.rowid, latest, CAST(body AS BLOB) FROM objects LEFT JOIN events ON seq = latest "
            "WHERE gone = ?"
        )
        for rowid, seq, body in self.execute_sql(query, [NOT_GONE]):
            if not self.reader.parse_row(seq, body):
                corrupt_rowids.add(rowid)
        for rowid in corrupt_rowids:
            with suppress(StoreError):  # Readers skip the row until the disk has space.
                self._run_transaction(partial(self._rebuild_object, rowid))

    def _rebuild_object(self, rowid: int) -> None:
        statement = "DELETE FROM objects WHERE rowid = ? RETURNING id, latest, is_target"
        for object_id, latest_seq, is_target in self._connection.execute(statement, [rowid]).fetchall():
            rows = self._connection.execute(
                "SELECT seq, CAST(body AS BLOB) FROM events "
                "WHERE object IN (?, (SELECT object FROM events WHERE seq = ?)) ORDER BY seq",
                [object_id, latest_seq],
            )
            for event in filter(None, starmap(self.reader.parse_row, rows.fetchall())):
                store_schema.upsert_object(
                    self._connection, event, is_target if is_target in (0, 1) else None
                )
