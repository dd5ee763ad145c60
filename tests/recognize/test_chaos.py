"""The real search loop, over worker processes that are killed, frozen or send faulty replies."""

import asyncio
import logging
import random
import signal
import sys
from collections import Counter

from activesearch.camera.protocol import Frame
from activesearch.clock import VirtualClock
from activesearch.geometry import Lens, Rig, Timing
from activesearch.pipeline.outputs import LookResult
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.planning.settings import SearchSettings
from activesearch.recognize.pool import RecognizerSettings, WorkerPool
from activesearch_sim.baselines.guard_tours import build_raster_tour
from tests.common import COMMAND
from tests.recognize import fault_injection
from tests.recognize.fault_injection import RECOGNIZER_NAME, compute_checksum, generate_image

LOOK_COUNT = 1000
WORKER_COUNT = 4
FAULT_PROBABILITY = 0.2


class NoiseCamera:
    rig = Rig(Lens(32, 24, 60, 10), Timing(80, 80, 1, 1))

    def __init__(self):
        self.clock = VirtualClock()
        self.frame_count = 0

    async def capture_frame(self, pose):
        await self.clock.sleep(1)
        self.frame_count += 1
        return Frame(generate_image(self.frame_count), pose, self.clock.now())


async def test_each_look_gets_its_own_hits_or_is_reported_failed(get_ipc_address, start_process, caplog):
    caplog.set_level(logging.ERROR)
    rng, fault_counts = random.Random(0), Counter()
    addresses = [get_ipc_address(index) for index in range(WORKER_COUNT)]

    def start_worker_process(index):
        if index == 0:
            return start_process(*COMMAND, "worker", RECOGNIZER_NAME, "--bind", addresses[index])
        seed = rng.randrange(10**6)
        return start_process(
            sys.executable, fault_injection.__file__, addresses[index], seed, FAULT_PROBABILITY
        )

    def inject_process_fault(look_id):
        index = rng.randrange(WORKER_COUNT)
        process = processes[index]
        if look_id % 100 == 50:
            process.kill()
            process.wait()
            processes[index] = start_worker_process(index)
            fault_counts["killed"] += 1
        elif look_id % 100 == 0:
            process.send_signal(signal.SIGSTOP)
            asyncio.get_running_loop().call_later(rng.uniform(0.2, 2), process.send_signal, signal.SIGCONT)
            fault_counts["frozen"] += 1

    processes = [start_worker_process(index) for index in range(WORKER_COUNT)]
    settings = RecognizerSettings(addresses=addresses, timeout_s=0.25, heartbeat_s=0.5, tries=2)
    search_settings = SearchSettings(max_looks=LOOK_COUNT, in_flight=4)
    results, camera = [], NoiseCamera()
    async with WorkerPool(settings, wait_forever=True) as pool:
        search_loop = SearchLoop(camera, pool, search_settings, policy=build_raster_tour(camera.rig.lens))
        async for step in search_loop.run_steps():
            if isinstance(step, LookResult):
                results.append(step)
                inject_process_fault(step.look_id)
                if step.hits is None:
                    await pool.wait_until_ready()
        counts = pool.get_health().counts
    print(dict(fault_counts), counts)

    successes = [result for result in results if result.hits is not None]
    assert [result.look_id for result in results] == list(range(LOOK_COUNT + 1))
    for result in successes:
        assert [hit.text for hit in result.hits] == [compute_checksum(result.frame.image.tobytes())]
    assert (counts.answered, counts.unanswered) == (len(successes), len(results) - len(successes))
    assert len(successes) > 0.8 * LOOK_COUNT
    assert min(counts.late, counts.malformed, counts.timeouts, counts.retried) > 0
