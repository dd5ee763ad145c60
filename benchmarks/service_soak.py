"""Measures the disk, memory and CPU use of a daemon process over a long run.

    python -m benchmarks.service_soak disk [LOOK_COUNT]
    python -m benchmarks.service_soak memory CONFIG [SECONDS]

`disk` runs an accelerated camera whose every look produces events, with the store limited to 10 MB. `memory`
runs any config, with a temporary state directory.
"""

import json
import os
import re
import sys
import time
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path

from activesearch.service.config import load_config
from activesearch.wire.control import DaemonUnreachable
from tests.service.daemon_harness import CHURN_CONFIG, DaemonHarness

STORE_LIMIT_MB = 10
SAMPLE_COUNT = 10


def read_memory_mb(pid: int, field: str = "VmRSS") -> float:
    """Return `field` of /proc/`pid`/status in megabytes."""
    size_kib = int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])
    return round(size_kib * 1024e-6, 1)


def read_cpu_ms(pid: int) -> float:
    """Return the user and system CPU time of `pid` in milliseconds."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return 1000 * sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def measure_disk_use(harness: DaemonHarness, look_count: int) -> dict[str, object]:
    """Return the peak disk use over `look_count` looks, and memory and CPU use at `SAMPLE_COUNT` points."""
    harness.start(
        **CHURN_CONFIG, camera={"speed": 10_000}, store={"max_mb": STORE_LIMIT_MB}, patrol={"max_objects": 20}
    )
    assert harness.process
    pid, max_store_bytes, max_directory_bytes = harness.process.pid, 0, 0
    resident_samples_mb: list[float] = []
    cpu_samples = [(0, read_cpu_ms(pid))]
    while len(resident_samples_mb) < SAMPLE_COUNT:
        time.sleep(0.2)
        with suppress(DaemonUnreachable, FileNotFoundError):
            sizes = {path.name: path.stat().st_size for path in harness.state_directory.iterdir()}
            store_bytes = sum(size for name, size in sizes.items() if name.startswith("events."))
            max_store_bytes = max(max_store_bytes, store_bytes)
            max_directory_bytes = max(max_directory_bytes, sum(sizes.values()))
            status = harness.get_status()
            if status.looks >= look_count * (len(resident_samples_mb) + 1) / SAMPLE_COUNT:
                resident_samples_mb.append(read_memory_mb(pid))
                cpu_samples.append((status.looks, read_cpu_ms(pid)))
                print(status.looks, "looks", resident_samples_mb[-1], "MB", file=sys.stderr)
    return {
        "looks": status.looks,
        "events": status.seq,
        "store_limit_mb": STORE_LIMIT_MB,
        "max_store_mb": round(max_store_bytes / 1e6, 2),
        "max_state_directory_mb": round(max_directory_bytes / 1e6, 2),
        "resident_mb": resident_samples_mb,
        "cpu_ms_per_look": [
            round((end_ms - start_ms) / (end_looks - start_looks), 1)
            for (start_looks, start_ms), (end_looks, end_ms) in pairwise(cpu_samples)
        ],
    }


def measure_memory_use(harness: DaemonHarness, config_path: str, duration_s: float) -> dict[str, object]:
    """Run the config at `config_path` with a copy of its calibration, and return the daemon's memory use."""
    harness.state_directory.mkdir()
    for path in load_config(config_path).state_dir.glob("calibration.json"):
        path.copy_into(harness.state_directory)
    environment = {
        "ACTIVESEARCH_STATE_DIR": str(harness.state_directory),
        "ACTIVESEARCH_EVENTS__ADDRESS": harness.address,
        "ACTIVESEARCH_WEB__PORT": "0",
    }
    harness.start(environment, config_path)
    assert harness.process
    time.sleep(duration_s)
    status = harness.get_status()
    return {
        "looks": status.looks,
        "events": status.seq,
        "problems": status.problems,
        "peak_resident_mb": read_memory_mb(harness.process.pid, "VmHWM"),
        "resident_mb": read_memory_mb(harness.process.pid),
    }


def main(harness: DaemonHarness) -> None:
    match sys.argv[1:]:
        case ["disk", *arguments]:
            results = measure_disk_use(harness, int(arguments[0]) if arguments else 100_000)
        case ["memory", config_path, *arguments]:
            results = measure_memory_use(harness, config_path, float(arguments[0]) if arguments else 300)
        case _:
            sys.exit(__doc__)
    print(json.dumps(results))


if __name__ == "__main__":
    with closing(DaemonHarness()) as daemon_harness:
        main(daemon_harness)
