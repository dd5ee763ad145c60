import asyncio
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from activesearch.errors import ActiveSearchError, InputError
from activesearch.recognize import pool as pool_module
from activesearch.recognize.pool import RecognizerSettings, WorkerPool
from activesearch.recognize.protocol import Hit, Needs, RecognitionFailed
from tests.recognize.fault_injection import (
    BOX,
    LABEL,
    RECOGNIZER_NAME,
    build_look,
    compute_checksum,
    generate_image,
)
from tests.recognize.pool_helpers import get_worker_states, wait_until

DAEMON_SCRIPT = """
import asyncio
from activesearch.recognize.pool import RecognizerSettings, WorkerPool
async def main():
    async with WorkerPool(RecognizerSettings(name="codes")) as pool:
        print(pool.get_health().workers[0].pid, flush=True)
        await asyncio.sleep(600)
asyncio.run(main())
"""


def create_supervised_pool(**settings):
    return WorkerPool(RecognizerSettings(name=RECOGNIZER_NAME, **settings))


def create_external_pool(*processes, **settings):
    return WorkerPool(RecognizerSettings(addresses=[process.address for process in processes], **settings))


def compute_expected_text(look_id):
    return compute_checksum(generate_image(look_id).tobytes())


def is_running(pid):
    stat_file = Path(f"/proc/{pid}/stat")
    return stat_file.exists() and stat_file.read_text().rpartition(")")[2].split()[0] != "Z"


async def test_supervised_worker_receives_exact_pixels_and_stops_with_pool(capfd):
    async with create_supervised_pool() as pool:
        assert pool.needs == Needs((LABEL,), 8)
        expected = Hit(LABEL, 0.75, BOX, compute_expected_text(1))
        assert await pool.request_detections(build_look(1, "print")) == [expected]
        assert await pool.request_detections(build_look(2, "empty")) == []
        [health] = pool.get_health().workers
    assert not is_running(health.pid)
    assert not Path(health.address.removeprefix("ipc://")).parent.exists()
    assert capfd.readouterr().out == ""


async def test_exception_or_invalid_hits_fail_request_without_restart():
    async with create_supervised_pool() as pool:
        with pytest.raises(RecognitionFailed, match="RuntimeError: first line second line"):
            await pool.request_detections(build_look(1, "raise"))
        with pytest.raises(RecognitionFailed, match="invalid hit: score"):
            await pool.request_detections(build_look(2, "nan"))
        with pytest.raises(RecognitionFailed, match="answer is too large"):
            await pool.request_detections(build_look(2, "oversized"))
        assert await pool.request_detections(build_look(3))
        assert pool.get_health().workers[0].restarts == 0


async def test_heartbeat_continues_while_recognizer_holds_gil():
    async with create_supervised_pool(heartbeat_s=1) as pool:
        assert await pool.request_detections(build_look(1, "hold-gil 3"))
        assert pool.get_health().counts.retried == 0


async def test_frozen_worker_is_restarted_and_request_is_retried():
    async with create_supervised_pool(heartbeat_s=1, timeout_s=60) as pool:
        frozen_pid = pool.get_health().workers[0].pid
        os.kill(frozen_pid, signal.SIGSTOP)
        assert await pool.request_detections(build_look(1))
        assert pool.get_health().counts.timeouts == 0
        assert not is_running(frozen_pid)


async def test_timeout_raises_and_restarts_stuck_worker():
    async with create_supervised_pool(timeout_s=1, tries=2) as pool:
        with pytest.raises(RecognitionFailed, match="timed out after 1 s"):
            await pool.request_detections(build_look(1, "sleep 600"))
        await wait_until(lambda: pool.get_health().workers[0].restarts and pool.get_health().ready)
        # The second attempt may have reached the new worker, which then must be restarted too.
        with suppress(RecognitionFailed):
            await pool.request_detections(build_look(2))
        await pool.wait_until_ready()
        assert await pool.request_detections(build_look(3))


async def test_request_that_crashes_workers_fails_while_concurrent_requests_succeed():
    async with create_supervised_pool(tries=2) as pool:
        requests = map(pool.request_detections, [build_look(1), build_look(2, "crash"), build_look(3)])
        first_hits, error, last_hits = await asyncio.gather(*requests, return_exceptions=True)
        assert "disconnected on all 2 attempts" in str(error)
        assert [first_hits[0].text, last_hits[0].text] == [compute_expected_text(1), compute_expected_text(3)]
        assert pool.get_health().counts.set_aside == 1


async def test_restart_delay_doubles_while_worker_keeps_crashing(tmp_path, caplog):
    crash_file = tmp_path / "crash"
    async with create_supervised_pool(options={"crash_file": str(crash_file)}) as pool:
        crash_file.touch()
        os.kill(pool.get_health().workers[0].pid, signal.SIGKILL)
        await wait_until(lambda: pool.get_health().workers[0].restarts >= 3)
        crash_file.unlink()
        assert await pool.request_detections(build_look(1))
    restart_delays_s = [record.args[1] for record in caplog.records if "restarting" in record.msg]
    assert restart_delays_s[:3] == [0.1, 0.2, 0.4]


async def test_full_queue_rejects_requests_immediately():
    async with create_supervised_pool(queue=2) as pool:
        requests = [pool.request_detections(build_look(look_id)) for look_id in range(5)]
        results = await asyncio.gather(*requests, return_exceptions=True)
        assert [isinstance(result, RecognitionFailed) for result in results] == [
            False,
            False,
            True,
            True,
            True,
        ]
        counts = pool.get_health().counts
        assert (counts.asked, counts.answered, counts.unanswered, counts.dropped) == (5, 2, 3, 3)


async def test_reply_to_cancelled_request_is_not_returned_for_next_request():
    async with create_supervised_pool() as pool:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pool.request_detections(build_look(1, "sleep 0.5")), 0.1)
        hits = await pool.request_detections(build_look(2))
        assert hits[0].text == compute_expected_text(2)
        assert pool.get_health().counts.late == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "facs"}, "use one of: codes, detector, faces"),
        ({"name": "codes", "options": {"min_px": "wide"}}, "option min_px='wide'"),
        ({"name": RECOGNIZER_NAME, "options": {"crash_file": "/"}}, "exited with status 3"),
    ],
)
async def test_startup_error_raises_despite_wait_forever(settings, message):
    with pytest.raises(InputError, match=message):
        await WorkerPool(RecognizerSettings(**settings), wait_forever=True).__aenter__()


async def test_pool_without_keys_rejects_remote_address(remote_address):
    with pytest.raises(InputError, match="needs CURVE"):
        await WorkerPool(RecognizerSettings(addresses=[remote_address]), wait_forever=True).__aenter__()


async def test_absent_worker_times_out_unless_wait_forever(get_ipc_address, start_worker, monkeypatch):
    monkeypatch.setattr(pool_module, "_CONNECT_TIMEOUT_S", 0.1)
    address = get_ipc_address("late")
    settings = RecognizerSettings(addresses=[address])
    pool = WorkerPool(settings, wait_forever=True)
    enter_task = asyncio.create_task(pool.__aenter__())
    with pytest.raises(ActiveSearchError, match=r"no worker was ready .* no reply to hello"):
        await WorkerPool(settings).__aenter__()
    assert (enter_task.done(), pool.get_health().ready, get_worker_states(pool)) == (False, False, ["absent"])
    start_worker(RECOGNIZER_NAME, bind=address)
    await enter_task
    assert await pool.request_detections(build_look(1))
    await pool.__aexit__()


async def test_pools_share_workers_and_prefer_lowest_load(start_worker):
    shared_worker, spare_worker = start_worker(RECOGNIZER_NAME), start_worker(RECOGNIZER_NAME)
    async with (
        create_external_pool(shared_worker) as first_pool,
        create_external_pool(shared_worker, spare_worker) as second_pool,
    ):

        def get_states_and_loads():
            return [(worker.state, worker.load) for worker in second_pool.get_health().workers]

        slow_request = asyncio.create_task(first_pool.request_detections(build_look(0, "sleep 600")))
        await wait_until(lambda: get_states_and_loads() == [("idle", 1), ("idle", 0)])
        for look_id in range(1, 5):
            await second_pool.request_detections(build_look(look_id))
        assert [worker.answered for worker in second_pool.get_health().workers] == [0, 4]
        slow_request.cancel()
        shared_worker.terminate()
        assert shared_worker.wait(30) == 0


async def test_timed_out_request_is_retried_on_another_worker(start_worker):
    slow_worker = start_worker(RECOGNIZER_NAME, "-o", "delay_s=1.5")
    async with create_external_pool(slow_worker, start_worker(RECOGNIZER_NAME), timeout_s=1) as pool:
        await wait_until(lambda: get_worker_states(pool) == ["idle", "idle"])
        assert await pool.request_detections(build_look(1))
        assert get_worker_states(pool) == ["suspect", "idle"]
        await wait_until(lambda: pool.get_health().counts.late == 1)
        assert [worker.answered for worker in pool.get_health().workers] == [0, 1]


async def test_worker_with_missing_label_gets_no_requests(get_ipc_address, start_worker):
    addresses = [start_worker(RECOGNIZER_NAME, "-o", "labels=boat,buoy").address, get_ipc_address("second")]
    async with WorkerPool(RecognizerSettings(addresses=addresses)) as pool:
        start_worker(RECOGNIZER_NAME, "-o", "labels=boat", bind=addresses[1])
        await wait_until(lambda: get_worker_states(pool) == ["idle", "mismatched"])
        await asyncio.gather(*(pool.request_detections(build_look(look_id)) for look_id in range(4)))
        mismatched_worker = pool.get_health().workers[1]
        assert mismatched_worker.answered == 0
        assert "'buoy'" in mismatched_worker.detail


async def test_supervised_worker_exits_when_daemon_is_killed(start_process):
    daemon = start_process(sys.executable, "-c", DAEMON_SCRIPT)
    worker_pid = int(daemon.stdout.readline())
    assert is_running(worker_pid)
    daemon.kill()
    await wait_until(lambda: not is_running(worker_pid))
