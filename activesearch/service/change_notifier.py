"""Wakes the tasks that mirror the daemon's state: the MQTT bridge and the live feed."""

import asyncio


class ChangeNotifier:
    """A revision counter that tasks can wait on. Use it from the event loop's thread only."""

    def __init__(self) -> None:
        self._revision = 0
        self._changed = asyncio.Event()

    def notify_change(self) -> None:
        self._revision += 1
        self._changed.set()
        self._changed.clear()

    async def wait_for_change(self, last_revision: int | None) -> int:
        """Wait until the revision differs from `last_revision`, and return it. None returns immediately."""
        while self._revision == last_revision:
            await self._changed.wait()
        return self._revision
