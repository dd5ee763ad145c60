"""Validates and saves edits of the operator zones, and runs purges between them."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path

from activesearch.pipeline.purge import purge_private_data
from activesearch.zones.store import ZoneStore
from activesearch.zones.zone import Zone


class ZoneEditor:
    """Serializes edits and purges. Use it from one event loop.

    `validate_zones(all_zones)` raises `InputError` to reject an edit, and may run in a thread.
    `on_edit_finished(is_saved)` runs in the event loop.
    """

    def __init__(
        self,
        zone_store: ZoneStore,
        state_directory: Path | None,
        validate_zones: Callable[[Sequence[Zone]], object],
        on_edit_finished: Callable[[bool], None],
    ) -> None:
        self._zone_store = zone_store
        self._state_directory = state_directory
        self._validate_zones = validate_zones
        self._on_edit_finished = on_edit_finished
        self._lock = asyncio.Lock()

    def set_zones(self, zones: Sequence[Zone]) -> None:
        """Replace the operator zones. It blocks, unlike `start_edit`."""
        self._save_zones(zones)
        self._on_edit_finished(True)

    def start_edit(self, zones: Sequence[Zone]) -> Coroutine[None, None, None]:
        """Mask the privacy zones of `zones` at once, and replace the operator zones in a thread.

        Awaiting the result raises `InputError` if they are rejected. Cancelling it does not stop the edit.
        """
        proposal = tuple(zones)
        self._zone_store.add_proposal(proposal)
        task = asyncio.create_task(self._apply_proposal(proposal))

        async def wait_for_edit() -> None:
            await asyncio.shield(task)

        return wait_for_edit()

    async def purge_private_data(self) -> list[Path]:
        """Purge the state directory with the current privacy zones. Return the files changed or deleted."""

        def purge_files(state_directory: Path) -> list[Path]:
            with self._zone_store.write_lock:
                return purge_private_data(state_directory, self._zone_store.privacy)

        async with self._lock:
            return (
                await asyncio.to_thread(purge_files, self._state_directory) if self._state_directory else []
            )

    async def _apply_proposal(self, proposal: Sequence[Zone]) -> None:
        is_saved = False
        try:
            async with self._lock:
                await asyncio.to_thread(self._save_zones, proposal)
            is_saved = True
        finally:
            self._zone_store.remove_proposal(proposal)
            self._on_edit_finished(is_saved)

    def _save_zones(self, zones: Sequence[Zone]) -> None:
        self._zone_store.add_proposal(zones)
        try:
            self._validate_zones([*self._zone_store.config_zones, *zones])
            self._zone_store.set_operator_zones(zones)
        finally:
            self._zone_store.remove_proposal(zones)
