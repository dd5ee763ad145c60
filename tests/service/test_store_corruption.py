"""A corrupt row, page, metadata value or clock reading does not affect any other data."""

import asyncio
import os
import resource
import sqlite3
import time
from contextlib import closing

import pytest

from activesearch.service.history import ObjectHistory
from activesearch.service.journal import Journal
from activesearch.service.settings import StoreSettings
from activesearch.service.store import STORE_FILE, EventStore
from activesearch.service.store_schema import PAGE_BYTES
from tests.service.daemon_harness import make_event, wait_until

DAY_S = 86_400
EVENT_COUNT = 40
ALL_SEQS = list(range(1, EVENT_COUNT + 1))


def create_store(directory, topic="object.new", **fields):
    with closing(EventStore(directory)) as store:
        store.append_events(*(make_event(seq, topic, **fields) for seq in ALL_SEQS))
        store.set_metadata("paused", True)


def execute_sql(directory, statement):
    with closing(sqlite3.connect(directory / STORE_FILE)) as connection, connection:
        return connection.execute(statement).fetchall()


def open_journal(directory):
    return closing(Journal(directory, StoreSettings()))


async def replay_seqs(journal):
    seqs = [0]
    while events := (await journal.read_events_after(seqs[-1]))[0]:
        seqs += [event.seq for event in events]
    return seqs[1:]


@pytest.mark.parametrize(
    ("statement", "lost_seqs"),
    [
        ("UPDATE events SET body = '{\"seq' WHERE seq = 7", {7}),
        ("UPDATE events SET body = 12 WHERE seq = 1", {1}),
        ("UPDATE events SET body = CAST(x'fffe' AS TEXT) WHERE seq = 40", {40}),
        ("UPDATE events SET body = (SELECT body FROM events WHERE seq = 2) WHERE seq = 7", {7}),
        ("UPDATE events SET crop = 5 WHERE seq = 7", set()),
        ("UPDATE objects SET first = 'x', gone = 1e300, label = x'ff' WHERE latest = 7", set()),
        ("UPDATE notes SET value = 5 WHERE key = 'id'", set()),
        ("INSERT INTO notes VALUES ('mqtt', 'x')", set()),
        ("INSERT INTO notes VALUES ('clock', '[')", set()),
    ],
)
async def test_corrupt_row_is_reported_once_and_others_are_served(tmp_path, caplog, statement, lost_seqs):
    create_store(tmp_path)
    execute_sql(tmp_path, statement)
    expected = [seq for seq in ALL_SEQS if seq not in lost_seqs]
    with open_journal(tmp_path) as journal:
        assert await replay_seqs(journal) == expected
        assert sorted(event.seq for event in journal.store.read_present_events()) == expected
        assert (
            sorted(
                record.latest_event.seq for record in (await ObjectHistory(journal).list_objects()).records
            )
            == expected
        )
        assert (len(journal.store.id), journal.store.get_metadata("mqtt")) == (32, None)
        assert caplog.messages == [journal.corruption_summary]


async def test_object_falls_back_to_its_previous_event(tmp_path):
    create_store(tmp_path, object="parked")
    execute_sql(tmp_path, "UPDATE events SET body = '' WHERE seq = 40")
    execute_sql(tmp_path, "UPDATE objects SET is_target = 1")
    with open_journal(tmp_path) as journal:
        record = await ObjectHistory(journal).get_object("parked")
        assert (record.latest_event.seq, record.is_target) == (39, True)


async def test_any_corrupt_page_loses_only_its_own_events(tmp_path):
    create_store(tmp_path)
    original = (tmp_path / STORE_FILE).read_bytes()
    [(events_root_page,)] = execute_sql(tmp_path, "SELECT rootpage FROM sqlite_schema WHERE name = 'events'")
    for page in range(1, len(original) // PAGE_BYTES + 1):
        start, end = (page - 1) * PAGE_BYTES, page * PAGE_BYTES
        directory = tmp_path / str(page)
        directory.mkdir()
        (directory / STORE_FILE).write_bytes(original[:start] + b"\xa5" * PAGE_BYTES + original[end:])
        is_root = page in (1, events_root_page)
        expected = [seq for seq in ALL_SEQS if not is_root and b'"seq":%d,' % seq not in original[start:end]]
        with open_journal(directory) as journal:
            assert await replay_seqs(journal) == expected, page
            new_event = await journal.record_event(make_event)
            assert new_event.stored, page
            assert await replay_seqs(journal) == [*expected, new_event.seq], page
            assert journal.corruption_summary or expected == ALL_SEQS, page


@pytest.mark.parametrize("kept_fraction", [0, 0.5])
async def test_truncated_store_is_reported(tmp_path, caplog, kept_fraction):
    create_store(tmp_path)
    with open_journal(tmp_path):
        pass
    os.truncate(tmp_path / STORE_FILE, int((tmp_path / STORE_FILE).stat().st_size * kept_fraction))
    with open_journal(tmp_path) as journal:
        assert STORE_FILE in caplog.text
        assert bool(await replay_seqs(journal)) == bool(kept_fraction)
        assert (await journal.record_event(make_event)).seq == EVENT_COUNT + 1


@pytest.mark.parametrize("content", [b"\xff" * 8, b"junk", b"some longer text"])
async def test_corrupt_sequence_file_is_replaced(tmp_path, caplog, content):
    create_store(tmp_path)
    (tmp_path / "sequence").write_bytes(content)
    for offset in (1, 2):
        with open_journal(tmp_path) as journal:
            assert (await journal.record_event(make_event)).seq == EVENT_COUNT + offset
    assert len(caplog.messages) == 1


async def apply_retention(directory, monkeypatch, wall_time):
    """Start and stop a journal while the system clock shows `wall_time`. Returns the event count."""
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: wall_time)
        with open_journal(directory) as journal:
            task = asyncio.create_task(journal.run_retention())
            for _ in range(20):  # Each call lets the task make one of its own.
                await journal.run_in_store_thread(int)
            task.cancel()
            return len(await replay_seqs(journal))


@pytest.mark.parametrize("first_offset_days", [400, -15_000])
async def test_wrong_clock_at_start_deletes_nothing(tmp_path, monkeypatch, first_offset_days):
    now = time.time()
    create_store(tmp_path, "object.gone", time=now)
    for offset_days in (first_offset_days, first_offset_days, 0, 402, -15_000, 1, 404, 2):
        assert await apply_retention(tmp_path, monkeypatch, now + offset_days * DAY_S) == EVENT_COUNT


async def test_retention_works_with_daily_restarts_and_no_hardware_clock(tmp_path, monkeypatch):
    now = time.time()
    create_store(tmp_path, "object.gone", time=now)
    event_counts = {}
    for day in range(27, 34):
        await apply_retention(tmp_path, monkeypatch, 100.0)
        event_counts[day] = await apply_retention(tmp_path, monkeypatch, now + day * DAY_S + 120 * day)
    assert (event_counts[29], event_counts[32]) == (EVENT_COUNT, 0)


async def test_event_with_future_time_expires(tmp_path, monkeypatch):
    now = time.time()
    for day in (0, 400):
        await apply_retention(tmp_path, monkeypatch, now + day * DAY_S)
    create_store(tmp_path, "object.gone", time=now + 400 * DAY_S)
    event_counts = [await apply_retention(tmp_path, monkeypatch, now + day * DAY_S) for day in (0, 31, 33)]
    assert event_counts == [EVENT_COUNT, EVENT_COUNT, 0]


def test_daemon_runs_with_corrupt_store_and_reports_it(daemon_harness):
    daemon_harness.state_directory.mkdir()
    create_store(daemon_harness.state_directory, "object.gone")
    execute_sql(daemon_harness.state_directory, "UPDATE events SET body = '' WHERE seq = 7")
    daemon_harness.start().wait_for_status(lambda status: status.state == "paused")
    assert [event.seq for event in daemon_harness.read_events()] == [seq for seq in ALL_SEQS if seq != 7]
    assert any("event 7 is corrupt" in problem for problem in daemon_harness.get_status().problems)
    assert daemon_harness.log.count("event 7 is corrupt") == 1


def test_pause_on_full_disk_is_saved_when_space_returns(daemon_harness):
    daemon_harness.start().wait_for_status(lambda status: status.looks)
    resource.prlimit(daemon_harness.process.pid, resource.RLIMIT_FSIZE, (2000, -1))
    with daemon_harness.open_control() as control:
        control.pause()
    query = "SELECT value FROM notes WHERE key = 'paused'"
    assert execute_sql(daemon_harness.state_directory, query) == []
    resource.prlimit(daemon_harness.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
    wait_until(lambda: execute_sql(daemon_harness.state_directory, query) == [(1,)], "the saved pause", 20)


@pytest.mark.parametrize("store_exists", [False, True])
def test_store_is_private_in_public_directory(tmp_path, store_exists):
    tmp_path.chmod(0o755)
    if store_exists:
        create_store(tmp_path)
        (tmp_path / STORE_FILE).chmod(0o644)
    with closing(EventStore(tmp_path)) as store:
        store.append_events(make_event(99))
        assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600] * 3
