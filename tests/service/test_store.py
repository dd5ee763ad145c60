import asyncio
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from activesearch.errors import InputError
from activesearch.service import journal as journal_module
from activesearch.service.history import ObjectHistory
from activesearch.service.journal import Journal
from activesearch.service.retention_clock import RetentionClock
from activesearch.service.settings import StoreSettings
from activesearch.service.store import STORE_FILE, EventStore
from tests.service.daemon_harness import make_event

DAY_S = 86_400


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path, StoreSettings(max_mb=2))) as journal:
        yield journal


def trim_and_list_seqs(store, cutoff_time=0):
    while store.trim_events(cutoff_time):
        pass
    return [seq for (seq,) in store.execute_sql("SELECT seq FROM events ORDER BY seq")]


def simulate_full_disk(journal):
    """Exceeding `max_page_count` raises SQLITE_FULL, as a full disk does."""
    journal.store.execute_sql("PRAGMA max_page_count = 1")


def test_events_round_trip(tmp_path):
    events = [
        make_event(1, text="'); DROP TABLE events; --\0é"),
        make_event(2, "object.gone", object="o1"),
        make_event(3),
    ]
    with closing(EventStore(tmp_path)) as store:
        store.append_events(*events)
        store_id = store.id
    with closing(EventStore(tmp_path)) as store:
        assert store.read_events_after(0) == events
        assert store.read_events_after(2) == events[2:]
        assert store.read_events_after(3) == []
        assert store.read_events_after(0, max_bytes=1) == events[:1]
        assert (store.read_present_events(), store.id) == (events[2:], store_id)


def test_age_limit_keeps_only_latest_event_of_present_objects(journal):
    journal.store.append_events(
        make_event(1, object="parked", time=10),
        make_event(2, "object.update", object="parked", time=20),
        make_event(3, object="passing", time=30),
        make_event(4, "object.gone", object="passing", time=40),
        make_event(5, object="recent", time=90),
        make_event(6, "object.gone", object="recent", time=110),
    )
    assert trim_and_list_seqs(journal.store, cutoff_time=100) == [2, 6]
    assert journal.store.execute_sql("SELECT id FROM objects ORDER BY id") == [("parked",), ("recent",)]


@pytest.mark.parametrize("topic", ["object.gone", "object.new"])
async def test_store_files_stay_within_size_limit(journal, topic):
    retention_task = asyncio.create_task(journal.run_retention())
    await journal.record_event(lambda seq: make_event(seq, object="parked"))
    for _ in range(400):
        await journal.record_event(lambda seq: make_event(seq, topic, crop=bytes(20_000)))
        assert journal.store.get_size_bytes() <= 2e6
    retention_task.cancel()
    stored_seqs = await journal.run_in_store_thread(trim_and_list_seqs, journal.store)
    assert stored_seqs[-20:] == list(range(382, 402))
    assert (1 in stored_seqs) == (topic == "object.gone")


def test_sequence_continues_after_all_events_expire(tmp_path):
    with closing(EventStore(tmp_path)) as store:
        store.append_events(make_event(41, "object.gone", time=1))
        assert trim_and_list_seqs(store, cutoff_time=2) == []
    with closing(Journal(tmp_path, StoreSettings())) as journal:
        assert journal.last_seq == 41


async def test_event_refused_by_full_disk_is_replayed_and_stored_later(journal):
    await journal.record_event(make_event)
    simulate_full_disk(journal)
    unstored_event = await journal.record_event(lambda seq: make_event(seq, crop=bytes(9000)))
    assert (unstored_event.seq, unstored_event.stored) == (2, False)
    assert journal.last_error.endswith("database or disk is full")
    assert await journal.read_events_after(1) == ([unstored_event], 2)
    journal.store.execute_sql("PRAGMA max_page_count = 1000")
    assert (await journal.record_event(make_event)).stored
    assert [(event.seq, event.stored) for event in journal.store.read_events_after(1)] == [
        (2, True),
        (3, True),
    ]
    assert not journal.last_error


async def test_backlog_is_bounded_and_sequence_numbers_are_not_reused(tmp_path, monkeypatch):
    monkeypatch.setattr(journal_module, "MAX_BACKLOG_BYTES", 100_000)
    with closing(Journal(tmp_path, StoreSettings())) as journal:
        simulate_full_disk(journal)
        for _ in range(10):
            await journal.record_event(lambda seq: make_event(seq, crop=bytes(40_000)))
        assert [event.seq for event in (await journal.read_events_after(0))[0]] == [9, 10]
    with closing(Journal(tmp_path, StoreSettings())) as journal:
        assert (await journal.record_event(make_event)).seq == 11


def test_newer_store_is_refused_and_unchanged(tmp_path):
    with closing(sqlite3.connect(tmp_path / STORE_FILE)) as connection:
        connection.execute("PRAGMA user_version = 2")
    content = (tmp_path / STORE_FILE).read_bytes()
    with pytest.raises(InputError, match=r"format 2.*upgrade"):
        EventStore(tmp_path)
    assert (tmp_path / STORE_FILE).read_bytes() == content


def test_retention_clock_accepts_forward_step_only_after_one_day():
    now, year_s = time.time(), 365 * DAY_S
    update_time = RetentionClock(now, 0).update_time
    assert update_time(0, now) == now
    assert update_time(700, now + 700 + year_s) == pytest.approx(now + 700, abs=1)
    assert update_time(DAY_S + 701, now + DAY_S + 701 + year_s) == pytest.approx(
        now + DAY_S + 701 + year_s, abs=1
    )
    assert update_time(DAY_S + 702, now - year_s) == now - year_s


@pytest.fixture
def history(tmp_path):
    """Object n arrives at time 10n and leaves 25 s later, unless n is a multiple of 10."""
    with closing(Journal(tmp_path, StoreSettings())) as journal:
        for number in range(1, 301):
            object_fields = {"object": f"n{number}", "label": ("boat", "car", "it's")[number % 3]}
            events = (
                make_event(2 * number, time=10 * number, **object_fields),
                make_event(2 * number + 1, "object.gone", time=10 * number + 25, **object_fields),
            )
            journal.store.append_events(*events[: 2 if number % 10 else 1])
        yield ObjectHistory(journal)


async def list_object_numbers(history, **filters):
    object_numbers, page = [], None
    while page is None or page.next_cursor:
        page = await history.list_objects(after=page and page.next_cursor, limit=7, **filters)
        object_numbers += [int(record.latest_event.object[1:]) for record in page.records]
    return object_numbers


async def test_pages_list_each_object_once_with_present_objects_first(history):
    newest_first = range(300, 0, -1)
    present_numbers, gone_numbers = (
        [number for number in newest_first if number % 10 == 0],
        [number for number in newest_first if number % 10],
    )
    assert await list_object_numbers(history) == present_numbers + gone_numbers
    assert await list_object_numbers(history, present=True) == present_numbers
    assert await list_object_numbers(history, label="it's") == [
        number for number in present_numbers + gone_numbers if number % 3 == 2
    ]
    time_range = {"since": datetime.fromtimestamp(230, UTC), "until": datetime.fromtimestamp(255, UTC)}
    assert await list_object_numbers(history, **time_range) == [20, 10, 25, 24, 23, 22, 21]


async def test_object_has_events_and_feedback(history):
    assert [event.topic for event in await history.list_events("n7")] == ["object.gone", "object.new"]
    assert [event.seq for event in await history.list_events("n7", before=15)] == [14]
    assert await history.list_labels() == ["boat", "car", "it's"]
    await history.save_feedback("n7", False)
    record = await history.get_object("n7")
    assert record.first_seen_time.timestamp() == 70
    assert record.gone_time.timestamp() == 95
    assert record.is_target is False


async def test_unknown_object_or_cursor_gives_empty_result_or_error(history):
    assert [await history.list_events("n7", before=10**30), await history.get_object("\ud800")] == [[], None]
    with pytest.raises(InputError, match="no object 'x'"):
        await history.save_feedback("x", True)
    with pytest.raises(InputError, match="not the `next`"):
        await history.list_objects(after="1 OR 1")
