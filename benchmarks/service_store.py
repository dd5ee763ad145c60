"""Times the event store's queries and commits at two sizes, against a plain SQLite commit.

python -m benchmarks.service_store
"""

import asyncio
import json
import sqlite3
import statistics
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

from activesearch.service.history import ObjectHistory
from activesearch.service.journal import Journal
from activesearch.service.settings import StoreSettings
from activesearch.service.store import EventStore
from tests.service.daemon_harness import DaemonHarness, make_event

CROP = bytes(4000)


async def measure_median_ms(call: Callable[[], Awaitable[object]], repeat_count: int = 21) -> float:
    """Return the median wall time of `call` in milliseconds."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        await call()
        durations.append(time.perf_counter() - start_time)
    return round(1000 * statistics.median(durations), 2)


async def time_operations(harness: DaemonHarness, event_count: int, start_time: float) -> dict[str, float]:
    connection = sqlite3.connect(harness.directory / "plain.sqlite", isolation_level=None)
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (body, crop)"
    )

    async def commit_plain_row() -> None:
        connection.execute("INSERT INTO t VALUES (?, ?)", ("x" * 400, CROP))

    with closing(connection), closing(Journal(harness.state_directory, StoreSettings())) as journal:
        history, early_time = ObjectHistory(journal), datetime.fromtimestamp(start_time + 500, UTC)
        last_page_cursor = (await history.list_objects(until=early_time, limit=1)).next_cursor
        calls: dict[str, Callable[[], Awaitable[object]]] = {
            "first page": history.list_objects,
            "last page": partial(history.list_objects, after=last_page_cursor),
            "rare label": partial(history.list_objects, label="rare"),
            "present": partial(history.list_objects, present=True),
            "oldest page": partial(history.list_objects, until=early_time),
            "one history": partial(history.list_events, f"n{event_count // 4}"),
            "labels": history.list_labels,
            "retention pass": partial(journal.run_in_store_thread, journal.store.trim_events, start_time - 1),
            "commit": partial(journal.record_event, partial(make_event, topic="object.gone", crop=CROP)),
            "plain SQLite commit": commit_plain_row,
        }
        return {f"{name}, ms": await measure_median_ms(call) for name, call in calls.items()}


def measure_store(harness: DaemonHarness, event_count: int) -> dict[str, float]:
    """Store `event_count` events, two per object. One object in 1,000 has a rare label and is present."""
    start_time = time.time() - event_count
    harness.state_directory.mkdir()
    with closing(EventStore(harness.state_directory)) as store:
        for first_seq in range(1, event_count + 1, 1000):
            batch = []
            for seq in range(first_seq, first_seq + 1000):
                is_rare = seq // 2 % 1000 == 1
                topic = "object.new" if is_rare or seq % 2 == 0 else "object.gone"
                fields = {"object": f"n{seq // 2}", "label": "rare" if is_rare else "boat", "crop": CROP}
                batch.append(make_event(seq, topic, time=start_time + seq, **fields))
            store.append_events(*batch)
    return {"events": event_count} | asyncio.run(time_operations(harness, event_count, start_time))


if __name__ == "__main__":
    for store_size in (1000, 100_000):
        with closing(DaemonHarness()) as daemon_harness:
            print(json.dumps(measure_store(daemon_harness, store_size)), flush=True)
