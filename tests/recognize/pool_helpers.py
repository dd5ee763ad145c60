"""Polls the state of a `WorkerPool`."""

import asyncio

import pytest

from activesearch.recognize.pool import WorkerPool


async def wait_until(condition, timeout_s=60):
    async with asyncio.timeout(timeout_s):
        while not condition():
            await asyncio.sleep(0.01)


def get_worker_states(pool):
    return [worker.state for worker in pool.get_health().workers]


async def assert_handshake_refused(settings):
    """Assert that the one worker in `settings` reaches the state "refused" while the pool keeps waiting."""
    pool = WorkerPool(settings, wait_forever=True)
    enter_task = asyncio.create_task(pool.__aenter__())
    await wait_until(lambda: get_worker_states(pool) == ["refused"])
    enter_task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await enter_task
