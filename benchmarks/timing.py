"""Timing functions and table output that the benchmarks share."""

import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tests.common import ENV

SIZE_FACTORS = 1, 10
"""The sizes of the inputs, as multiples of a typical input."""


def time_call(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median wall time in seconds of `repeat_count` calls of `function`."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def time_command(arguments: Sequence[object], directory: Path, repeat_count: int = 1) -> float:
    """Return the median wall time in seconds of the command `arguments` in `directory`. It must succeed."""

    def run_command() -> None:
        result = subprocess.run(
            list(map(str, arguments)),
            cwd=directory,
            env=ENV,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        assert result.returncode == 0, result.stderr

    return time_call(run_command, repeat_count)


def print_timings(measure: Callable[[int], dict[str, float]]) -> None:
    """Call `measure` with each of `SIZE_FACTORS`, and print a Markdown row per timing that it returns."""
    typical_timings, large_timings = map(measure, SIZE_FACTORS)
    for name in typical_timings:
        print(f"| {name} | {typical_timings[name]:.3g} | {large_timings[name]:.3g} |", flush=True)
