"""Every attempt that times out is counted, and a request ends within `max_request_s`."""

import time

import pytest

from activesearch.recognize.pool import RecognizerSettings, WorkerPool
from activesearch.recognize.protocol import RecognitionFailed
from tests.recognize.fault_injection import RECOGNIZER_NAME, build_look
from tests.recognize.pool_helpers import wait_until


async def test_single_attempt_counts_as_timeout_and_stuck_worker_is_replaced():
    async with WorkerPool(RecognizerSettings(name=RECOGNIZER_NAME, tries=1, timeout_s=1)) as pool:
        with pytest.raises(RecognitionFailed, match="timed out after 1 s"):
            await pool.request_detections(build_look(1, "sleep 600"))
        assert pool.get_health().counts.timeouts == 1
        await wait_until(lambda: pool.get_health().workers[0].restarts == 1 and pool.get_health().ready)
        assert await pool.request_detections(build_look(2))


async def test_last_of_several_attempts_counts_as_timeout(start_worker):
    settings = RecognizerSettings(addresses=[start_worker(RECOGNIZER_NAME).address], tries=2, timeout_s=1)
    async with WorkerPool(settings) as pool:
        start_time = time.monotonic()
        with pytest.raises(RecognitionFailed):
            await pool.request_detections(build_look(1, "sleep 600"))
        assert pool.get_health().counts.timeouts == 2
        assert time.monotonic() - start_time < settings.max_request_s


async def test_request_without_worker_ends_at_deadline(start_worker):
    process = start_worker(RECOGNIZER_NAME)
    async with WorkerPool(RecognizerSettings(addresses=[process.address], tries=2, timeout_s=0.2)) as pool:
        process.kill()
        await wait_until(lambda: not pool.get_health().ready)
        with pytest.raises(RecognitionFailed, match=r"no result within 0\.4 s"):
            await pool.request_detections(build_look(1))
        assert pool.get_health().counts.timeouts == 0
