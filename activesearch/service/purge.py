"""Erases from the event store whatever the privacy gate withholds."""

import asyncio
from contextlib import closing

from activesearch.errors import ActiveSearchError, InputError
from activesearch.pipeline.purge import purge_private_data
from activesearch.service import privacy_metadata
from activesearch.service.config import Config
from activesearch.service.event_reader import ROW_COLUMNS
from activesearch.service.journal import Journal
from activesearch.service.privacy import PrivacyGate
from activesearch.service.store import CORRUPT_STORE_FILE, TEMPORARY_STORE_FILE, EventStore
from activesearch.wire.control import PurgeResult

_BATCH_SIZE = 50


async def purge_state_directory(config: Config) -> PurgeResult:
    """Purge events, site memory, landmarks and calibrations. The caller holds the state directory's lock."""
    with closing(Journal(config.state_dir, config.store)) as journal:
        gate = privacy_metadata.load_gate(config, journal.store)
        result = await purge_events(journal, gate)
    await asyncio.to_thread(purge_private_data, config.state_dir, gate.privacy)
    return result


async def purge_events(journal: Journal, gate: PrivacyGate) -> PurgeResult:
    """Replace each stored event by its version filtered by `gate`, and leave no copy in the store's files.

    It works in batches, between which new events are stored. After an interruption, run it again.
    """
    if reason := gate.privacy.confirmation_reason:
        raise InputError(f"nothing was purged, since the privacy zones await confirmation: {reason}")
    if not gate.privacy.zones:
        raise InputError("there is no privacy zone, so nothing was purged")
    store, event_count, unlocatable_count = journal.store, 0, 0
    rows = await journal.run_in_store_thread(store.execute_sql, "SELECT seq FROM events ORDER BY seq")
    seqs = [seq for (seq,) in rows]
    for start in range(0, len(seqs), _BATCH_SIZE):
        batch = seqs[start : start + _BATCH_SIZE]
        result = await journal.run_in_store_thread(_purge_batch, store, gate, batch[0], batch[-1])
        event_count += result.event_count
        unlocatable_count += result.unlocatable_count
    await journal.run_in_store_thread(_remove_stale_copies, store)
    return PurgeResult(event_count=event_count, unlocatable_count=unlocatable_count)


def _purge_batch(store: EventStore, gate: PrivacyGate, first_seq: int, last_seq: int) -> PurgeResult:
    events, event_count, unlocatable_count = [], 0, 0
    query = f"SELECT {ROW_COLUMNS} FROM events WHERE seq BETWEEN ? AND ?"
    for seq, body, crop in store.execute_sql(query, [first_seq, last_seq]):
        if (event := store.reader.parse_row(seq, body, crop)) is None:  # A corrupt row has no direction.
            store.execute_sql("DELETE FROM events WHERE seq = ?", [seq])
            event_count, unlocatable_count = event_count + 1, unlocatable_count + 1
            continue
        events.append(event)
        if not isinstance(crop, bytes):
            store.execute_sql("UPDATE events SET crop = x'' WHERE seq = ?", [seq])
    for event, filtered in zip(events, gate.filter_events(events, for_storage=True), strict=True):
        if (filtered.text, filtered.crop) != (event.text, event.crop):
            values = filtered.model_dump_json(), filtered.crop, event.seq
            store.execute_sql("UPDATE events SET body = ?, crop = ? WHERE seq = ?", values)
            event_count += 1
            unlocatable_count += gate.locate_event(event) is None
    return PurgeResult(event_count=event_count, unlocatable_count=unlocatable_count)


def _remove_stale_copies(store: EventStore) -> None:
    """Erase old rows from the unused parts of pages, the write-ahead log, and files left by a rebuild."""
    for name in (CORRUPT_STORE_FILE, TEMPORARY_STORE_FILE):
        store.path.with_name(name).unlink(missing_ok=True)
    store.execute_sql("VACUUM")
    [(is_busy, _, _)] = store.execute_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    if is_busy:
        raise ActiveSearchError(f"another program is reading {store.path}; close it and purge again")
