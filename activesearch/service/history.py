"""Paginated queries on stored objects. They use indexes, and run in the journal's store thread."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from activesearch.errors import InputError
from activesearch.service.event_reader import BODY_COLUMNS, ROW_COLUMNS
from activesearch.service.journal import Journal
from activesearch.service.store_schema import IS_OBJECT_VALID, NOT_GONE
from activesearch.wire.events import Event

MAX_PAGE_SIZE = 200


@dataclass(frozen=True)
class ObjectRecord:
    """A stored object and its latest event."""

    latest_event: Event
    first_seen_time: datetime
    gone_time: datetime | None
    is_target: bool | None
    """The operator's feedback, or None if there is none."""


@dataclass(frozen=True)
class ObjectPage:
    records: list[ObjectRecord]
    next_cursor: str | None
    """The `after` argument that returns the next page, or None on the last page."""


class ObjectHistory:
    """Events are returned without their crops, and are not filtered by the privacy gate."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    async def list_objects(
        self,
        *,
        label: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        present: bool = False,
        after: str | None = None,
        limit: int = 50,
    ) -> ObjectPage:
        """Return a page of the objects that were present at any time between `since` and `until`.

        Present objects come first, then the most recently gone. `present` excludes the gone ones.
        """
        limit = _clamp_page_size(limit)
        conditions: dict[str, list[Any]] = {"1": []}  # SQL conditions and their parameters.
        if label is not None:
            conditions["label = ?"] = [label]
        if present:
            conditions["gone >= ?"] = [NOT_GONE]
        elif since:
            conditions["gone >= ?"] = [since.timestamp()]
        if until:
            conditions["first <= ?"] = [until.timestamp()]
        if after:
            conditions["(gone, first, objects.rowid) < (?, ?, ?)"] = _parse_cursor(after)
        order = "gone DESC, first DESC, objects.rowid DESC"
        rows = await self._select_objects(
            f"{' AND '.join(conditions)} ORDER BY {order} LIMIT {limit + 1}",
            *(parameter for parameters in conditions.values() for parameter in parameters),
        )
        next_cursor = _format_cursor(rows[limit - 1]) if len(rows) > limit else None
        return ObjectPage(list(filter(None, map(self._parse_record, rows[:limit]))), next_cursor)

    async def get_object(self, object_id: str) -> ObjectRecord | None:
        rows = await self._select_objects("id = ?", object_id)
        return self._parse_record(rows[0]) if rows else None

    async def list_events(self, object_id: str, before: int | None = None, limit: int = 50) -> list[Event]:
        """Return the events of `object_id` whose sequence number is less than `before`, newest first."""
        query = f"SELECT {BODY_COLUMNS} FROM events WHERE object = ? AND seq < ? ORDER BY seq DESC LIMIT ?"
        seq_limit = float("inf") if before is None else before
        rows = await self._execute_sql(query, object_id, seq_limit, _clamp_page_size(limit))
        return [event for row in rows if (event := self._journal.store.reader.parse_row(*row))]

    async def list_labels(self) -> list[str]:
        """Return the distinct labels in order. A loose index scan makes this one lookup per label."""
        rows = await self._execute_sql(
            "WITH RECURSIVE labels(name) AS (SELECT min(label) FROM objects UNION ALL "
            "SELECT (SELECT min(label) FROM objects WHERE label > name) FROM labels WHERE name NOT NULL) "
            "SELECT name FROM labels WHERE name NOT NULL"
        )
        return [name for (name,) in rows if isinstance(name, str)]

    async def save_feedback(self, object_id: str, is_target: bool) -> Event:
        """Store `is_target` for `object_id`, and return the object's latest event with its crop."""
        await self._execute_sql("UPDATE objects SET is_target = ? WHERE id = ?", is_target, object_id)
        query = f"SELECT {ROW_COLUMNS} FROM objects JOIN events ON seq = latest WHERE id = ?"
        if not (rows := await self._execute_sql(query, object_id)):
            raise InputError(f"no object {object_id!r} is stored")
        if not (event := self._journal.store.reader.parse_row(*rows[0])):
            raise InputError(f"the latest event of object {object_id!r} is corrupt")
        return event

    def _parse_record(self, row: Any) -> ObjectRecord | None:
        gone_time, first_seen_time, _, is_target, seq, body = row
        if not (latest_event := self._journal.store.reader.parse_row(seq, body)):
            return None
        return ObjectRecord(
            latest_event=latest_event,
            first_seen_time=datetime.fromtimestamp(first_seen_time, UTC),
            gone_time=None if gone_time == NOT_GONE else datetime.fromtimestamp(gone_time, UTC),
            is_target=None if is_target is None else bool(is_target),
        )

    async def _select_objects(self, condition: str, *parameters: Any) -> list[Any]:
        columns = f"gone, first, objects.rowid, is_target, {BODY_COLUMNS}"
        query = f"SELECT {columns} FROM objects CROSS JOIN events ON seq = latest WHERE {IS_OBJECT_VALID}"
        return await self._execute_sql(f"{query} AND {condition}", *parameters)

    async def _execute_sql(self, query: str, *parameters: Any) -> list[Any]:
        try:
            return await self._journal.run_in_store_thread(self._journal.store.execute_sql, query, parameters)
        except OverflowError, UnicodeEncodeError:  # A parameter that SQLite cannot represent matches no row.
            return []


def _clamp_page_size(limit: int) -> int:
    return min(max(limit, 1), MAX_PAGE_SIZE)


def _format_cursor(row: Any) -> str:
    """Encode the sort key of `row`: its `gone`, `first` and `rowid` columns."""
    return "_".join(map(repr, row[:3]))


def _parse_cursor(cursor: str) -> list[Any]:
    try:
        gone_time, first_seen_time, rowid = cursor.split("_")
        return [float(gone_time), float(first_seen_time), int(rowid)]
    except ValueError:
        raise InputError(f"after={cursor!r} is not the `next` cursor of a page") from None
