"""Assigns sequence numbers to events, commits them and applies retention, in a dedicated store thread."""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from activesearch.clock import wait_until_set
from activesearch.service.retention_clock import RetentionClock
from activesearch.service.settings import StoreSettings
from activesearch.service.store import EventStore, StoreError
from activesearch.service.store_schema import MAX_SEQ, MAX_TIME
from activesearch.wire.events import Event

log = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = 32_000_000
RETENTION_INTERVAL_S = 2.0
CORRUPTION_REPORT_DURATION_S = 3600.0
_CLOCK_SAVE_INTERVAL_S = 600.0
_CLOCK_KEY = "clock"
_MAX_BACKLOG_BATCH_SIZE = 16
_EVENT_OVERHEAD_BYTES = 4000
"""An estimate of the memory that an event uses besides its crop and text."""
_SEQUENCE_FILE_BYTES = 8


class Journal:
    """Events that cannot be written, as on a full disk, stay in a bounded backlog and are retried."""

    def __init__(self, state_directory: Path, settings: StoreSettings) -> None:
        self.store = EventStore(state_directory, settings.max_mb * 1e6)
        self.last_error = ""
        """The error that prevents events from being stored, or "" if the last write succeeded."""
        self._storage_filter: Callable[[Event], Event] = lambda event: event
        self._max_age_s = settings.max_days * 86_400
        self._backlog: deque[Event] = deque()
        self._backlog_bytes = 0
        self._event_recorded = asyncio.Event()
        self._executor = ThreadPoolExecutor(1, "store")
        # This file holds the sequence number of the last event that was published but not stored, so that
        # the number is not reused after a restart. Overwriting it needs no free disk space.
        self._sequence_fd = os.open(state_directory / "sequence", os.O_RDWR | os.O_CREAT, 0o600)
        self.last_seq = max(self.store.get_last_seq(), self._read_sequence_file())
        self._write_sequence_file()
        self._pending_metadata: dict[str, str | float] = {}
        self._clock = self._load_clock()

    @property
    def corruption_summary(self) -> str:
        """One line on the corruption found within the last `CORRUPTION_REPORT_DURATION_S`, or ""."""
        report = self.store.corruption_report
        is_recent = time.monotonic() - report.updated_at < CORRUPTION_REPORT_DURATION_S
        return report.summary if is_recent else ""

    def set_storage_filter(self, storage_filter: Callable[[Event], Event]) -> None:
        """Apply `storage_filter` to each event just before it is written, in the store thread."""
        self._storage_filter = storage_filter

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
        self._flush_backlog()
        self._save_clock()
        self._write_sequence_file()
        self.store.close()
        os.close(self._sequence_fd)

    async def run_in_store_thread[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function`, which may use `store`. Calls run one at a time, in order."""
        return await asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)

    async def record_event(self, build_event: Callable[[int], Event]) -> Event:
        """Commit `build_event(next_seq)` and return it. Its `stored` field is False if the commit failed."""
        event = await self.run_in_store_thread(self._record_event, build_event)
        self._event_recorded.set()
        return event

    async def save_metadata(self, key: str, value: str | float) -> bool:
        """Store `value` under `key`. If that fails, return False; `run_retention` then retries it."""
        return await self.run_in_store_thread(self._save_metadata, key, value)

    async def read_events_after(self, seq: int) -> tuple[list[Event], int]:
        """Return a batch of the events after `seq`, from the store or the backlog, and `last_seq`."""
        return await self.run_in_store_thread(self._read_events_after, seq)

    async def read_latest_event(self) -> Event | None:
        """Return the latest stored event, not filtered by the privacy gate."""
        query = "SELECT coalesce(max(seq), 1) FROM events"
        [(seq,)] = await self.run_in_store_thread(self.store.execute_sql, query)
        return await self.read_stored_event(seq)

    async def read_stored_event(self, seq: int) -> Event | None:
        """Return the stored event `seq`, not filtered by the privacy gate, or None if there is none."""
        events = await self.run_in_store_thread(self.store.read_events_after, seq - 1, 1)
        return events[0] if events and events[0].seq == seq else None

    async def run_retention(self) -> None:
        """Delete expired events and retry failed writes, until cancelled."""
        next_clock_save_time = time.monotonic()
        while True:
            self._event_recorded.clear()
            cutoff_time = await self.run_in_store_thread(self._update_clock) - self._max_age_s
            if time.monotonic() >= next_clock_save_time:
                next_clock_save_time = time.monotonic() + _CLOCK_SAVE_INTERVAL_S
                await self.run_in_store_thread(self._save_clock)
            with suppress(StoreError):  # The next `record_event` reports an unwritable store.
                while await self.run_in_store_thread(self.store.trim_events, cutoff_time):
                    pass
            if self._backlog:
                await self.run_in_store_thread(self._flush_backlog)
            if self._pending_metadata:
                await self.run_in_store_thread(self._flush_metadata)
            await wait_until_set(self._event_recorded, RETENTION_INTERVAL_S)

    def _record_event(self, build_event: Callable[[int], Event]) -> Event:
        event = build_event(self.last_seq + 1)
        self.last_seq = event.seq
        self._backlog.append(event)
        self._backlog_bytes += _estimate_size_bytes(event)
        if self._flush_backlog():
            return event
        self._write_sequence_file()
        while self._backlog_bytes > MAX_BACKLOG_BYTES:
            self._pop_backlog()
        return _flag_unstored(event)

    def _pop_backlog(self) -> None:
        self._backlog_bytes -= _estimate_size_bytes(self._backlog.popleft())

    def _flush_backlog(self) -> bool:
        """Write the backlog to the store in order. Return whether all of it was written."""
        try:
            while self._backlog:
                event = self._storage_filter(self._backlog[0])
                self.store.append_events(event, min_time=self._clock.trusted_time)
                self._pop_backlog()
        except StoreError as error:
            if not self.last_error:
                log.error("%s; events are published with stored=false", error)
            self.last_error = str(error)
            return False
        if self.last_error:
            log.info("events are being stored again")
        self.last_error = ""
        return True

    def _read_events_after(self, seq: int) -> tuple[list[Event], int]:
        events = self.store.read_events_after(seq)
        if not events:
            backlog_events = [event for event in self._backlog if event.seq > seq]
            events = [_flag_unstored(event) for event in backlog_events[:_MAX_BACKLOG_BATCH_SIZE]]
        return events, self.last_seq

    def _save_metadata(self, key: str, value: str | float) -> bool:
        is_first_attempt = key not in self._pending_metadata
        self._pending_metadata[key] = value
        if (error := self._flush_metadata()) and is_first_attempt:
            log.warning("%s; the metadata %r will be saved when the store is writable", error, key)
        return error is None

    def _flush_metadata(self) -> StoreError | None:
        try:
            for key, value in list(self._pending_metadata.items()):
                self.store.set_metadata(key, value)
                del self._pending_metadata[key]
        except StoreError as error:
            return error
        return None

    def _load_clock(self) -> RetentionClock:
        if (saved_state := self.store.get_metadata(_CLOCK_KEY)) is not None:
            try:
                return RetentionClock.parse_state(saved_state, time.monotonic())
            except ValueError:
                self.store.corruption_report.add_issue(f"the metadata {_CLOCK_KEY!r} is corrupt and is reset")
        return RetentionClock(self.store.get_latest_event_time() or time.time(), time.monotonic())

    def _update_clock(self) -> float:
        """Return the current Unix time for retention."""
        wall_time = time.time()
        retention_time = self._clock.update_time(time.monotonic(), wall_time)
        if self._clock.is_step_refuted:
            with suppress(StoreError):
                self.store.reset_event_times(after=wall_time, new_time=wall_time)
        return retention_time

    def _save_clock(self) -> None:
        self._update_clock()
        self._pending_metadata[_CLOCK_KEY] = self._clock.dump_state()
        self._flush_metadata()
        with suppress(StoreError):
            self.store.reset_event_times(after=MAX_TIME, new_time=self._clock.trusted_time)

    def _read_sequence_file(self) -> int:
        data = os.pread(self._sequence_fd, _SEQUENCE_FILE_BYTES + 1, 0)
        if len(data) in (0, _SEQUENCE_FILE_BYTES) and int.from_bytes(data) <= MAX_SEQ:
            return int.from_bytes(data)
        self.store.corruption_report.add_issue(
            "the `sequence` file is corrupt; numbering continues from the store"
        )
        os.ftruncate(self._sequence_fd, _SEQUENCE_FILE_BYTES)
        return 0

    def _write_sequence_file(self) -> None:
        with suppress(OSError):  # Publishing the event matters more than reserving its number.
            os.pwrite(self._sequence_fd, self.last_seq.to_bytes(_SEQUENCE_FILE_BYTES), 0)
            os.fsync(self._sequence_fd)


def _estimate_size_bytes(event: Event) -> int:
    return len(event.crop) + len(event.text or "") + _EVENT_OVERHEAD_BYTES


def _flag_unstored(event: Event) -> Event:
    return event.model_copy(update={"stored": False})
