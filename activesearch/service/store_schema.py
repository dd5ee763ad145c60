"""The SQLite schema of the event store, the validity conditions of its rows, and the code that writes rows.

`events` has one row per event, `objects` one row per object, and `notes` holds key-value metadata.
"""

import math
import sqlite3
import uuid
from pathlib import Path

from activesearch.errors import InputError
from activesearch.service.event_reader import EventReader
from activesearch.wire.events import Event

FORMAT_VERSION = 1
MAX_SEQ = 2**40
"""A stored sequence number above this is corrupt: 1,000 events per second reach it in 35 years."""
MAX_TIME = 1e11
"""A stored Unix time above this is corrupt. It is within the range of `datetime`."""
PAGE_BYTES = 4096
NOT_GONE = math.inf
"""The `gone` time of a present object. It sorts after every real time."""

FILE_PRAGMAS = f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = FULL;"
"""These take effect only on an empty database that is not yet in WAL mode."""
_SCHEMA = f"""
BEGIN;
CREATE TABLE events (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, object TEXT NOT NULL,
    body TEXT NOT NULL, crop BLOB NOT NULL
);
CREATE INDEX events_by_time ON events (time);
CREATE INDEX events_by_object ON events (object);
CREATE TABLE objects (
    id TEXT NOT NULL UNIQUE, label TEXT NOT NULL, first REAL NOT NULL, gone REAL NOT NULL,
    latest INTEGER NOT NULL UNIQUE REFERENCES events ON DELETE CASCADE, is_target INTEGER
);
CREATE INDEX objects_by_time ON objects (gone, first);
CREATE INDEX objects_by_label ON objects (label, gone, first);
CREATE TABLE notes (key TEXT PRIMARY KEY, value);
INSERT INTO notes VALUES ('id', '{{store_id}}');
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""

# SQLite reads 9e999 as infinity, which is `NOT_GONE`.
IS_OBJECT_VALID = (
    "typeof(id) = 'text' AND typeof(label) = 'text' AND typeof(latest) = 'integer' "
    f"AND first BETWEEN -1e10 AND {MAX_TIME} AND (gone BETWEEN -1e10 AND {MAX_TIME} OR gone = 9e999)"
)
IS_METADATA_INVALID = f"""CASE key
    WHEN 'id' THEN typeof(value) != 'text' OR value = '' OR value GLOB '*[^0-9A-Za-z]*'
    WHEN 'paused' THEN typeof(value) != 'integer' OR value NOT IN (0, 1)
    WHEN 'mqtt' THEN typeof(value) != 'integer' OR value NOT BETWEEN 0 AND {MAX_SEQ}
    ELSE 0
END"""


def check_format_version(connection: sqlite3.Connection, path: Path) -> int:
    """Return the store's format version, which is 0 if it is empty. Raise `InputError` if it is too new."""
    version: int = connection.execute("PRAGMA user_version").fetchall()[0][0]
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, newer than {FORMAT_VERSION}; upgrade activesearch")
    return version


def create_tables(connection: sqlite3.Connection) -> None:
    """Create the schema in an empty database, with a random store id."""
    connection.executescript(_SCHEMA.format(store_id=uuid.uuid4().hex))


def insert_event(connection: sqlite3.Connection, event: Event, min_time: float = -math.inf) -> None:
    """Insert `event` and update its object. The `time` column, for retention, is at least `min_time`."""
    retention_time = max(event.time.timestamp(), min_time)
    connection.execute(
        "INSERT INTO events VALUES (?, ?, ?, ?, ?)",
        (event.seq, retention_time, event.object, event.model_dump_json(), event.crop),
    )
    upsert_object(connection, event)


def upsert_object(connection: sqlite3.Connection, event: Event, is_target: int | None = None) -> None:
    """Make `event` the latest event of its object. `is_target` applies only if the row is new."""
    timestamp = event.time.timestamp()
    gone_time = timestamp if event.topic == "object.gone" else NOT_GONE
    connection.execute(
        "INSERT INTO objects VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
        "SET label = excluded.label, gone = excluded.gone, latest = excluded.latest",
        (event.object, event.label, timestamp, gone_time, event.seq, is_target),
    )


def copy_readable_rows(source: EventReader, destination: sqlite3.Connection) -> int:
    """Copy the valid events, feedback and metadata of `source` to an empty store. Return the event count."""
    if not list(source.read_available_rows("SELECT 1 FROM sqlite_schema WHERE name = 'events'")):
        return 0
    last_copied_seq = event_count = 0
    while events := source.read_after(last_copied_seq):
        for event in events:
            insert_event(destination, event)
        last_copied_seq = events[-1].seq
        event_count += len(events)
    destination.executemany(
        "UPDATE objects SET first = ?, is_target = ? WHERE id = ?",
        source.read_available_rows(f"SELECT first, is_target, id FROM objects WHERE {IS_OBJECT_VALID}"),
    )
    metadata_rows = source.read_available_rows("SELECT key, value FROM notes")
    destination.executemany("REPLACE INTO notes VALUES (?, ?)", metadata_rows)
    # Copy the AUTOINCREMENT counter, so that the sequence numbers of lost events are not reused.
    for (counter,) in source.read_available_rows("SELECT seq FROM sqlite_sequence WHERE seq <= ?", MAX_SEQ):
        destination.execute("DELETE FROM sqlite_sequence")
        destination.execute(
            "INSERT INTO sqlite_sequence VALUES ('events', max(?, ?))", [counter, last_copied_seq]
        )
    return event_count
