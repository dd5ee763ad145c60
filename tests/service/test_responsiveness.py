"""The daemon stays responsive and healthy during slow work that is permitted."""

import asyncio
import time
from contextlib import asynccontextmanager

import aiohttp

from activesearch.service import lifecycle, search_monitor
from activesearch.service.config import load_config
from tests.service.daemon_harness import find_free_port


@asynccontextmanager
async def run_daemon_task(harness):
    task = asyncio.create_task(lifecycle.run_daemon(load_config(harness.config_path)))
    try:
        with harness.open_control() as control:
            while not (await asyncio.to_thread(control.status)).looks:
                await asyncio.sleep(0.05)
            yield control
    finally:
        task.cancel()
        await asyncio.wait([task])


async def test_slow_recognizer_within_its_timeout_is_not_a_stall(daemon_harness, monkeypatch):
    (daemon_harness.directory / "slow.py").write_text(
        "import time\n\ndef boat(image):\n    time.sleep(1.5)\n    return []\n"
    )
    daemon_harness.configure(recognizer={"name": "slow.py:boat", "timeout_s": 20})
    monkeypatch.setattr(search_monitor, "STALL_MARGIN_S", 0.5)
    async with run_daemon_task(daemon_harness) as control:
        deadline = time.monotonic() + 3
        while time.monotonic() < deadline:
            assert not (await asyncio.to_thread(control.status)).problems
            await asyncio.sleep(0.1)


async def test_zone_edit_does_not_block_the_event_loop(daemon_harness):
    zones = [{"kind": "ignore", "pan": [index / 2, index / 2 + 0.3], "tilt": [0, 1]} for index in range(100)]
    daemon_harness.configure(zones=zones, web={"port": (port := find_free_port())})
    async with (
        run_daemon_task(daemon_harness) as control,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session,
    ):
        await asyncio.to_thread(control.pause)
        while (await asyncio.to_thread(control.status)).state != "paused":
            await asyncio.sleep(0.05)
        edit = {"add": {"kind": "privacy", "pan": [-20, -15], "tilt": [0, 5]}}
        start = time.thread_time()
        async with session.post("/api/zones", json=edit) as response:
            assert response.status == 200
        assert time.thread_time() - start < 0.1
