"""Kills a daemon at random times, and compares the events that one subscriber received with the store.

python -m benchmarks.service_kills [KILL_COUNT]
"""

import json
import random
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

from activesearch.service.export import read_stored_events
from activesearch.service.store import STORE_FILE
from tests.common import COMMAND
from tests.service.daemon_harness import CHURN_CONFIG, SQUARE_CENTRES, DaemonHarness, wait_until

STARTUP_KILL_PROBABILITY = 0.2


def launch_and_kill(harness: DaemonHarness, rng: random.Random) -> None:
    """Launch the daemon, and send SIGKILL during its startup or while it is committing events."""
    harness.launch()
    if rng.random() < STARTUP_KILL_PROBABILITY:
        wait_until(lambda: harness.log)
    else:
        initial_seq = wait_until(harness.get_status).seq
        harness.wait_for_status(lambda status: status.seq > initial_seq, "an event")
    time.sleep(rng.uniform(0, 0.3))
    assert harness.stop(signal.SIGKILL) == -signal.SIGKILL, harness.log


def run_kill_trials(harness: DaemonHarness, kill_count: int, seed: int = 0) -> dict[str, object]:
    """Kill the daemon `kill_count` times, run it to a clean stop, and return the consistency checks."""
    rng, received_path = random.Random(seed), harness.directory / "received.jsonl"
    command = [*COMMAND, "events", "--since", "0", "--address", harness.address]
    harness.configure(**CHURN_CONFIG, camera={"speed": 100})
    with (
        received_path.open("wb") as received_file,
        subprocess.Popen(command, stdout=received_file, stderr=subprocess.DEVNULL) as subscriber,
    ):
        try:
            for _ in range(kill_count):
                launch_and_kill(harness, rng)
            harness.start().wait_for_status(
                lambda status: status.looks > 20 and status.present.get("square") == len(SQUARE_CENTRES)
            )
            with harness.open_control() as control:
                control.pause()
            last_seq = harness.wait_for_status(lambda status: status.state == "paused").seq
            wait_until(lambda: received_path.read_bytes().count(b"\n") >= last_seq, "the subscriber")
            harness.stop()
        finally:
            subscriber.terminate()
    events = list(read_stored_events(harness.state_directory))
    received_lines = received_path.read_text().splitlines()
    received_seqs = [json.loads(line)["seq"] for line in received_lines]
    with closing(sqlite3.connect(harness.state_directory / STORE_FILE)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return {
        "kills": kill_count,
        "events": len(events),
        "received_equals_stored": received_lines == [event.model_dump_json() for event in events],
        "in_order_without_gaps": received_seqs == list(range(1, last_seq + 1)),
        "new_squares": sum((event.topic, event.label) == ("object.new", "square") for event in events),
    }


if __name__ == "__main__":
    with closing(DaemonHarness()) as daemon_harness:
        print(json.dumps(run_kill_trials(daemon_harness, int(sys.argv[1]) if sys.argv[1:] else 200)))
