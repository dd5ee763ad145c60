"""Builds the page's JSON for stored objects, filtered by the current privacy zones."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Any

from pydantic import AwareDatetime, Field
from pydantic_core import to_json

from activesearch.service.history import MAX_PAGE_SIZE, ObjectRecord
from activesearch.service.web.backend import WebBackend
from activesearch.settings import Settings
from activesearch.wire.events import Event

HISTORY_PAGE_SIZE = 20
_MAX_CACHE_ENTRIES = 256
_CACHE_LIFETIME_S = 10.0
"""Limits how long a response lists deleted events, since retention does not change `objects_version`."""

type _ResponseBuilder = Callable[[], Awaitable[bytes]]


class ObjectListQuery(Settings):
    """The query parameters of `/api/objects`, which are the arguments of `ObjectHistory.list_objects`."""

    label: str | None = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    present: bool = False
    after: str | None = None
    limit: int = Field(24, ge=1, le=MAX_PAGE_SIZE)


class ObjectQueries:
    """Lists and crops are cached, so that clients with the same request share one response."""

    def __init__(self, backend: WebBackend) -> None:
        self._backend = backend
        self._history = backend.history
        self._cache: OrderedDict[Hashable, asyncio.Future[bytes]] = OrderedDict()

    async def list_objects(self, query: ObjectListQuery) -> bytes:
        """Return the JSON of one page of object summaries, with all stored labels."""
        cache_key = query, self._backend.objects_version
        return await self._get_current_response(cache_key, partial(self._build_object_list, query))

    async def get_map_objects(self) -> dict[str, Any]:
        """Return map markers for the newest present objects, and the summary of the latest object."""
        page = await self._history.list_objects(present=True, limit=MAX_PAGE_SIZE)
        if not page.records:
            page = await self._history.list_objects(limit=1)
        summaries = [
            summary for summary in await self._build_summaries(page.records) if not summary["hidden"]
        ]
        markers = [
            (summary["object"], summary["pan"], summary["tilt"])
            for summary in summaries
            if not summary["gone"]
        ]
        return {"markers": markers, "latest": summaries[0] if summaries else None}

    async def get_object_history(self, object_id: str, before_seq: int | None) -> bytes | None:
        """Return the JSON of an object's summary and one page of its events, or None if it is not stored."""
        if not (record := await self._history.get_object(object_id)):
            return None
        events = await self._history.list_events(object_id, before_seq, HISTORY_PAGE_SIZE + 1)
        page_events = events[:HISTORY_PAGE_SIZE]
        latest_fields, *event_fields = await self._serialize_events([record.latest_event, *page_events])
        return to_json(
            {
                "summary": _build_summary(latest_fields, record),
                "events": event_fields,
                "next": page_events[-1].seq if len(events) > HISTORY_PAGE_SIZE else None,
                "privacy_version": self._backend.privacy_version,
            }
        )

    async def get_crop(self, seq: int) -> bytes:
        """Return the masked JPEG of event `seq`, or b"" if the event is not stored or is redacted."""
        if not 0 < seq <= self._backend.last_seq:
            return b""
        return await self._get_current_response(seq, partial(self._backend.read_crop, seq))

    async def _build_object_list(self, query: ObjectListQuery) -> bytes:
        page = await self._history.list_objects(**dict(query))
        labels = await self._history.list_labels()
        return to_json(
            {
                "objects": await self._build_summaries(page.records),
                "next": page.next_cursor,
                "labels": labels,
                "privacy_version": self._backend.privacy_version,
            }
        )

    async def _build_summaries(self, records: list[ObjectRecord]) -> list[dict[str, Any]]:
        event_fields = await self._serialize_events([record.latest_event for record in records])
        return list(map(_build_summary, event_fields, records, strict=True))

    async def _serialize_events(self, events: list[Event]) -> list[dict[str, Any]]:
        """Apply the privacy gate to `events`, and return the fields that the page displays."""
        return [
            event.model_dump(include={"object", "seq", "topic", "time", "label", "score", "text"})
            | event.direction.model_dump(include={"pan", "tilt", "bearing"})
            | {"zoom": event.view.zoom, "hidden": event.redacted}
            for event in await self._backend.filter_events(events)
        ]

    async def _get_current_response(self, key: Hashable, build_response: _ResponseBuilder) -> bytes:
        """Return the cached response for `key`. Rebuild it if the privacy version changes during the wait."""
        while True:
            privacy_version = self._backend.privacy_version
            response = await self._get_cached_response((key, privacy_version), build_response)
            if privacy_version == self._backend.privacy_version:
                return response

    async def _get_cached_response(self, key: Hashable, build_response: _ResponseBuilder) -> bytes:
        timed_key = key, time.monotonic() // _CACHE_LIFETIME_S
        future = self._cache.get(timed_key)
        if future is None or (future.done() and future.exception()):
            future = self._cache[timed_key] = asyncio.ensure_future(build_response())
            if len(self._cache) > _MAX_CACHE_ENTRIES:
                self._cache.popitem(last=False)
        return await asyncio.shield(future)


def _build_summary(latest_event_fields: dict[str, Any], record: ObjectRecord) -> dict[str, Any]:
    object_fields = {"first": record.first_seen_time, "gone": record.gone_time, "is_target": record.is_target}
    return latest_event_fields | object_fields
