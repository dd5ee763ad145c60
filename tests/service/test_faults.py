"""The daemon recovers from process, disk and clock faults, and subscribers miss no event."""

import json
import os
import re
import shutil
import signal
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import zmq

from activesearch.wire import addresses, sockets
from activesearch.wire.subscriber import subscribe
from benchmarks.service_kills import run_kill_trials
from tests.service.daemon_harness import CHURN_CONFIG, FLOOD_CONFIG, SQUARE_CENTRES, wait_until


def wait_for_more_events(harness, count=3):
    """Wait for `count` more events, and return the status."""
    seq = harness.get_status().seq
    return harness.wait_for_status(lambda status: status.seq >= seq + count, "more events")


def test_sigkill_neither_loses_nor_repeats_events(daemon_harness):
    result = run_kill_trials(daemon_harness, 3, seed=1)
    assert result["events"] > 10
    assert result["received_equals_stored"]
    assert result["in_order_without_gaps"]
    assert result["new_squares"] == len(SQUARE_CENTRES)


def test_killed_worker_is_restarted(daemon_harness):
    daemon_harness.start(**CHURN_CONFIG)
    [worker] = wait_for_more_events(daemon_harness).workers
    os.kill(worker.pid, signal.SIGKILL)
    daemon_harness.wait_for_status(lambda status: status.workers[0].restarts == 1 and not status.problems)
    assert wait_for_more_events(daemon_harness, 10).workers[0].pid != worker.pid


def test_blocked_clients_do_not_block_daemon_and_stalled_subscriber_catches_up(daemon_harness):
    wait_for_more_events(daemon_harness.start(**FLOOD_CONFIG, camera={"speed": 100}))
    small_buffer_options = {zmq.RCVHWM: 1, zmq.RCVBUF: 1024}
    with (
        sockets.connect(zmq.SUB, daemon_harness.address, options=small_buffer_options | {zmq.SUBSCRIBE: b""}),
        sockets.connect(
            zmq.DEALER, addresses.get_control_address(daemon_harness.address), options=small_buffer_options
        ) as unread_control_socket,
    ):
        stalled_subscriber = subscribe(daemon_harness.address, since=0)
        assert [next(stalled_subscriber).seq for _ in range(5)] == [1, 2, 3, 4, 5]
        for _ in range(50):
            zmq.Socket.shadow(unread_control_socket).send(b'{"command": "replay", "after": 0}')
        last_seq = wait_for_more_events(daemon_harness, 500).seq  # More than all queues hold.
        assert [next(stalled_subscriber).seq for _ in range(5, last_seq)] == list(range(6, last_seq + 1))
        stalled_subscriber.close()
        assert daemon_harness.stop() == 0


@pytest.fixture
def small_disk(daemon_harness, require):
    """A disk of 8 MB at the harness's state directory, in a mount namespace of its own."""
    unshare_command = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    daemon_harness.state_directory.mkdir()
    script = 'mount -t tmpfs -o size=8m disk "$0" && echo mounted && cat'
    require(shutil.which("unshare") and shutil.which("nsenter"), "unshare and nsenter are not installed")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [*unshare_command, script, daemon_harness.state_directory], **pipes
    ) as namespace_process:
        require(namespace_process.stdout.readline(), "this user may not make mount namespaces")
        daemon_harness.command_prefix = [
            "nsenter",
            f"--target={namespace_process.pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
        ]
        yield Path(f"/proc/{namespace_process.pid}/root{daemon_harness.state_directory}")


def fill_disk(directory):
    def write_until_error(file):
        while True:
            file.write(bytes(4096))

    with (directory / "filler").open("ab", buffering=0) as file, pytest.raises(OSError, match="No space"):
        write_until_error(file)


def test_full_disk_publishes_unstored_events_and_stores_them_later(daemon_harness, small_disk):
    daemon_harness.start(**CHURN_CONFIG)
    wait_for_more_events(daemon_harness)
    events = subscribe(daemon_harness.address, since=0)
    fill_disk(small_disk)
    received_events = [next(events)]
    while received_events[-1].stored:
        received_events.append(next(events))
    status_code, body = daemon_harness.get_http("/healthz")
    assert status_code == 503
    assert re.fullmatch("events are not being stored: .* disk is full", *json.loads(body)["problems"])

    (small_disk / "filler").unlink()
    daemon_harness.wait_for_status(lambda status: not status.problems)
    expected_event = received_events[-1].model_copy(update={"stored": True})
    assert daemon_harness.read_events()[len(received_events) - 1] == expected_event
    assert (
        daemon_harness.log.count("published with stored=false")
        == daemon_harness.log.count("being stored again")
        == 1
    )

    # It also starts on a disk that filled while it was down.
    assert daemon_harness.stop() == 0
    fill_disk(small_disk)
    run_id = daemon_harness.start().get_status().run
    while received_events[-1].run != run_id:
        received_events.append(next(events))
    events.close()
    assert not received_events[-1].stored
    assert [event.seq for event in received_events] == list(range(1, len(received_events) + 1))


def wait_for_event_time(harness, expected_time):
    """Wait until the time of the latest event is within one day of `expected_time`."""

    def is_latest_event_near():
        latest_event = harness.read_events(harness.get_status().seq - 1)[-1]
        return abs(latest_event.time - expected_time) < timedelta(1)

    wait_until(is_latest_event_near)


def test_wall_clock_steps_neither_stall_search_nor_expire_events(daemon_harness, require):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    require(library, "libfaketime is not installed")
    offset_path = daemon_harness.directory / "offset"
    offset_path.write_text("+0")
    faketime_environment = {"FAKETIME_TIMESTAMP_FILE": str(offset_path), "FAKETIME_CACHE_DURATION": "1"}
    daemon_harness.start(
        faketime_environment | {"LD_PRELOAD": str(library), "FAKETIME_DONT_FAKE_MONOTONIC": "1"},
        **CHURN_CONFIG,
    )
    wait_for_more_events(daemon_harness)
    for days in (3650, -20, 0):
        offset_path.with_suffix(".new").write_text(f"{days:+d}d")
        offset_path.with_suffix(".new").replace(offset_path)
        wait_for_event_time(daemon_harness, datetime.now(UTC) + timedelta(days))
        assert not wait_for_more_events(daemon_harness).problems
    stored_seqs = [event.seq for event in daemon_harness.read_events()]
    assert stored_seqs == list(range(1, len(stored_seqs) + 1))
    assert daemon_harness.stop() == 0
