"""Messages to the service manager, for units of `Type=notify`."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress

_MAX_PING_INTERVAL_S = 5.0
_PINGS_PER_TIMEOUT = 3


def notify(message: str) -> None:
    """Send one assignment, such as `READY=1`. Do nothing if `NOTIFY_SOCKET` is unset or unreachable."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.setblocking(False)
            line = " ".join(message.splitlines()).encode(errors="replace")
            manager.sendto(line, "\0" + address[1:] if address[0] == "@" else address)


async def run_watchdog(get_status: Callable[[], str | None]) -> None:
    """Report readiness, then ping the watchdog periodically, except while `get_status` returns None."""
    notify("READY=1")
    while "NOTIFY_SOCKET" in os.environ:
        if (text := get_status()) is not None:
            notify("WATCHDOG=1")
            notify(f"STATUS={text}")
        timeout_s = int(os.environ.get("WATCHDOG_USEC", 10**9)) / 1e6
        await asyncio.sleep(min(_MAX_PING_INTERVAL_S, timeout_s / _PINGS_PER_TIMEOUT))
