"""Times each command that involves a daemon, worker or camera, on a typical input and one ten times as large.

    python -m benchmarks.rig_commands [worker|restart|events|camera]...

`camera` runs in real time, and takes several minutes.
"""

import asyncio
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

import cv2

from activesearch import images
from activesearch.geometry import Pose
from activesearch.recognize.codes import Codes
from activesearch.recognize.pool import WorkerPool
from activesearch.recognize.protocol import Look
from activesearch.recognize.settings import RecognizerSettings
from activesearch.service.store import STORE_FILE, EventStore
from activesearch.wire.subscriber import subscribe
from activesearch_sim.scenes import warehouse
from benchmarks.timing import print_timings, time_call, time_command
from tests.common import ENV
from tests.service.daemon_harness import DaemonHarness, make_event, render_square_scene

LOOK_COUNT = 20
_SQLITE_DUMP_SCRIPT = f"""
import sqlite3
for body, crop in sqlite3.connect("state/{STORE_FILE}").execute("SELECT body, crop FROM events"):
    print(body)
"""


@contextmanager
def run_server(*arguments: object) -> Iterator[tuple[str, float]]:
    """Run a command, and yield the address that it prints when it is ready and its startup time."""
    start_time = time.perf_counter()
    with subprocess.Popen(list(map(str, arguments)), stdout=subprocess.PIPE, text=True, env=ENV) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().strip(), time.perf_counter() - start_time
        finally:
            process.terminate()


def time_worker(harness: DaemonHarness, size_factor: int) -> dict[str, float]:
    """The typical input is a frame of 1280 × 720."""
    scale = 0.2 * size_factor**0.5
    look = Look(0, cv2.resize(warehouse.generate_scene()[0], None, fx=scale, fy=scale), Pose(), 60)

    async def time_requests(address: str) -> float:
        async with WorkerPool(RecognizerSettings(addresses=[address])) as pool:
            start_time = time.perf_counter()
            for _ in range(LOOK_COUNT):
                await pool.request_detections(look)
            return (time.perf_counter() - start_time) / LOOK_COUNT

    with run_server("activesearch", "worker", "codes", "--bind", "tcp://127.0.0.1:*") as (address, startup_s):
        return {
            "worker: startup": startup_s,
            "worker: per look": asyncio.run(time_requests(address)),
            "the same recognizer, called directly": time_call(partial(Codes().recognize, look), LOOK_COUNT),
        }


def time_restart(harness: DaemonHarness, size_factor: int) -> dict[str, float]:
    """The typical input is 2,000 stored tracks, the default of `patrol.max_objects`."""
    track_count, crop = 2000 * size_factor, images.encode(render_square_scene()[:120, :120])
    events = []
    for index in range(track_count):
        pan, tilt = index * 0.618 % 50 - 25, index * 0.0137 % 28 - 14  # spread over the wide view
        direction = {"pan": pan, "tilt": tilt, "width": 0.1, "height": 0.1}
        events.append(make_event(index + 1, label="square", crop=crop, direction=direction))
    harness.state_directory.mkdir()
    with closing(EventStore(harness.state_directory)) as store:
        store.append_events(*events)

    def time_until_look(look_count: int) -> float:
        return time_call(lambda: harness.wait_for_status(lambda status: status.looks >= look_count))

    harness.launch(camera={"speed": 10_000, "max_zoom": 10}, patrol={"max_objects": track_count})
    status_command = ["activesearch", "ctl", "status", "--address", harness.address]
    return {
        "run: to the first look": time_until_look(1),
        "run: per later look": time_until_look(1 + LOOK_COUNT) / LOOK_COUNT,
        "ctl status": time_command(status_command, harness.directory, repeat_count=5),
        "run: shutdown": time_call(harness.stop),
    }


def time_events(harness: DaemonHarness, size_factor: int) -> dict[str, float]:
    """The typical input is 10,000 stored events, with crops of 4 kB."""
    seqs = range(1, 10_000 * size_factor + 1)
    harness.state_directory.mkdir()
    with closing(EventStore(harness.state_directory)) as store:
        store.append_events(*(make_event(seq, "object.gone", crop=bytes(4000)) for seq in seqs))
    harness.start(recognizer={"addresses": [f"ipc://{harness.directory}/absent"]})
    options_by_name = {
        "events --since 0": ["--since", 0, "--no-follow", "--address", harness.address],
        "events --state-dir": ["--state-dir", harness.state_directory],
        "events --state-dir --csv": ["--state-dir", harness.state_directory, "--csv"],
    }
    timings = {
        name: time_command(["activesearch", "events", *options], harness.directory)
        for name, options in options_by_name.items()
    }
    timings["subscribe(since=0)"] = time_call(
        lambda: sum(1 for _ in subscribe(harness.address, since=0, follow=False))
    )
    dump_command = [sys.executable, "-c", _SQLITE_DUMP_SCRIPT]
    return timings | {"printing the same rows from SQLite": time_command(dump_command, harness.directory)}


def time_camera(harness: DaemonHarness, size_factor: int) -> dict[str, float]:
    """The typical input is the virtual camera's default of 960 × 540, with `fast` timing."""
    options = "--port", 0, "--timing", "fast", "--width", round(960 * size_factor**0.5)
    with run_server("activesearch-sim", "camera", *options) as (address, startup_s):
        harness.settings["camera"] = {"driver": "onvif", "address": address}
        harness.settings["recognizer"] = {"name": "codes"}
        harness.configure()
        timings = {"camera: startup": startup_s}
        for name in "calibrate", "check":
            timings[name] = time_command(["activesearch", name, harness.config_path], harness.directory)
        timings["run: to the first look"] = time_call(
            lambda: harness.launch().wait_for_status(lambda status: status.looks)
        )
        harness.stop()
    return timings


BENCHMARKS = {"worker": time_worker, "restart": time_restart, "events": time_events, "camera": time_camera}


def run_benchmark(name: str, size_factor: int) -> dict[str, float]:
    with closing(DaemonHarness()) as harness:
        return BENCHMARKS[name](harness, size_factor)


if __name__ == "__main__":
    cv2.setNumThreads(1)  # as in the commands
    for benchmark_name in sys.argv[1:] or BENCHMARKS:
        print_timings(partial(run_benchmark, benchmark_name))
