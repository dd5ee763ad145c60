"""Measures looks per second in real time, with recognizers that take one and four times a look's duration.

python -m benchmarks.overlap [LOOK_SECONDS [LOOK_COUNT]]

The camera is simulated, and every move takes the same time.
"""

import asyncio
import sys
import time

import numpy as np

from activesearch.clock import RealClock
from activesearch.geometry import Lens, Rig, Timing
from activesearch.pipeline.outputs import LookResult
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.planning.settings import SearchSettings
from activesearch.recognize.pool import WorkerPool
from activesearch.recognize.protocol import Hit, Look, Needs
from activesearch.recognize.settings import RecognizerSettings
from activesearch_sim.ideal_camera import IdealCamera
from activesearch_sim.scenes.rendering import Still


class SleepingRecognizer:
    """Returns no hits after `latency_s` seconds."""

    needs = Needs(("thing",), 32)

    def __init__(self, latency_s: float) -> None:
        self.latency_s = latency_s

    def recognize(self, look: Look) -> list[Hit]:
        time.sleep(self.latency_s)
        return []


async def measure_look_rate(
    look_s: float, look_count: int, latency_s: float, worker_count: int, in_flight: int
) -> float:
    """Return results per second, from the start of the move to the first zoomed view to the last result."""
    scene = Still(np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8), 60)
    rig = Rig(Lens(640, 360, 60, 10), Timing(1e9, 1e9, 0, look_s), scene.limits)
    recognizer_settings = RecognizerSettings(
        name=f"{__file__}:SleepingRecognizer", options={"latency_s": latency_s}, workers=worker_count
    )
    async with WorkerPool(recognizer_settings) as pool:
        while any(worker.state != "idle" for worker in pool.get_health().workers):
            await asyncio.sleep(0.05)
        settings = SearchSettings(max_looks=look_count, in_flight=in_flight)
        results, end_time = [], 0.0
        async for step in SearchLoop(IdealCamera(scene, rig, RealClock()), pool, settings).run_steps():
            if isinstance(step, LookResult):
                results.append(step)
                end_time = time.monotonic()
    assert len(results) == look_count + 1  # the first is the wide frame
    assert all(result.hits == [] for result in results)
    start_time = results[1].frame.time - look_s
    return look_count / (end_time - start_time)


async def main(look_s: float = 1.25, look_count: float = 60) -> None:
    scenarios = {
        # name: latency_s, worker_count, in_flight
        "latency of one look, sequential": (look_s, 1, 0),
        "latency of one look, pipelined": (look_s, 1, 1),
        "latency of four looks, four workers": (4 * look_s, 4, 4),
    }
    rates = [await measure_look_rate(look_s, int(look_count), *scenario) for scenario in scenarios.values()]
    for name, rate in zip(scenarios, rates, strict=True):
        print(f"{name}: {rate:.3f} looks per second, {rate * look_s:.0%} of the camera's maximum")
    print(f"pipelined over sequential: {rates[1] / rates[0]:.2f}×")


if __name__ == "__main__":
    asyncio.run(main(*map(float, sys.argv[1:])))
