"""Keeps the daemon's `PrivacyGate` current as zones change, and applies it to outgoing events."""

import asyncio
from collections.abc import Sequence

from activesearch.service import privacy_metadata
from activesearch.service.config import Config
from activesearch.service.journal import Journal
from activesearch.service.privacy import PrivacyGate
from activesearch.wire.events import Event
from activesearch.zones.store import ZoneStore


class PrivacyFilter:
    """Uses the zones of the state directory until `attach_zone_store` supplies those of the search."""

    def __init__(self, config: Config, journal: Journal) -> None:
        self._journal = journal
        self._gate = privacy_metadata.load_gate(config, journal.store)
        self._zone_store: ZoneStore | None = None
        self._purge_count = 0
        self.mount_epoch = self._gate.mount_epoch
        """The number of confirmed mount moves that no calibration accounts for."""

    @property
    def gate(self) -> PrivacyGate:
        """The gate for the current zones and mount epoch. Any thread may read it."""
        gate, zone_store = self._gate, self._zone_store
        privacy = zone_store.privacy if zone_store else gate.privacy
        if gate.privacy is not privacy or gate.mount_epoch != self.mount_epoch:
            gate = self._gate = PrivacyGate(privacy, self.mount_epoch)
        return gate

    @property
    def version(self) -> str:
        """Changes after a zone edit or a purge. Images filtered under another version are stale."""
        return f"{self.gate.digest}{self._purge_count}"

    def attach_zone_store(self, zone_store: ZoneStore) -> None:
        self._zone_store = zone_store

    def record_purge(self) -> None:
        self._purge_count += 1

    async def increment_mount_epoch(self) -> None:
        """Treat the directions of all earlier events as unknown, also after a restart."""
        self.mount_epoch += 1
        await self._journal.save_metadata(privacy_metadata.MOUNT_EPOCH_KEY, self.mount_epoch)

    def filter_for_storage(self, event: Event) -> Event:
        """Return `event` as it may be stored, with its footprint. Any thread may call it."""
        return self.gate.filter_events([event], for_storage=True)[0]

    async def filter_for_output(self, events: Sequence[Event]) -> list[Event]:
        """Return `events` as they may be sent now. Await nothing else before sending them."""
        while (gate := self.gate).privacy.is_active:
            filtered_events = await asyncio.to_thread(gate.filter_events, events)
            if gate.digest == self.gate.digest:
                return filtered_events
        return gate.filter_events(events)
