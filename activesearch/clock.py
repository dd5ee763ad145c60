"""The clock protocol, with a real and a virtual implementation."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Protocol


class Clock(Protocol):
    """Intervals and deadlines use `now`. `utc` is only for timestamps, since it may jump."""

    def now(self) -> float:
        """Return monotonic time in seconds."""

    def utc(self) -> datetime:
        """Return the wall-clock time in UTC."""

    async def sleep(self, seconds: float) -> None:
        """Wait until `now` has advanced by `seconds`."""


class RealClock:
    """The system clock."""

    def now(self) -> float:
        return time.monotonic()

    def utc(self) -> datetime:
        return datetime.now(UTC)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class VirtualClock:
    """A clock that starts at 0 and advances only in `sleep`. Only one task may sleep at a time."""

    def __init__(self, start: datetime = datetime(2000, 1, 1, tzinfo=UTC)) -> None:
        self._start = start
        self._now = 0.0

    def now(self) -> float:
        return self._now

    def utc(self) -> datetime:
        return self._start + timedelta(seconds=self._now)

    async def sleep(self, seconds: float) -> None:
        self._now += max(float(seconds), 0.0)
        await asyncio.sleep(0)


async def wait_until_set(event: asyncio.Event, timeout_s: float) -> None:
    """Return once `event` is set, or after `timeout_s` seconds of real time."""
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), timeout_s)
