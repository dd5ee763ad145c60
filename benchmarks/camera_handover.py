"""Sends SIGTERM to the daemon, or moves its camera as an operator, at random times.

The daemon is a real process, and the virtual ONVIF camera is served over SOAP on loopback in real time.

python -m benchmarks.camera_handover {sigterm,operator} [--trials 100] [--instances 4] [--quirk NAME]
"""

import argparse
import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing

import numpy as np

from activesearch.camera import calibration
from activesearch.camera.device import MotorPosition
from activesearch.clock import RealClock
from activesearch.geometry import Pose, compute_angular_distance
from activesearch_onvif.device import OnvifDevice
from activesearch_sim.device.server import VirtualCamera
from tests.camera.virtual_cameras import PASSWORD, build_spec, build_true_calibration, serve_camera
from tests.service.daemon_harness import DaemonHarness

HOME = Pose(5, -3)
HOME_TOLERANCE_DEGREES = 1.0
STAND_BACK_S = 4.0
MAX_DELAY_S = 8.0
"""Each trial acts after a uniform random delay of up to this, from the daemon's next motor command."""
ENVIRONMENT = {"ACTIVESEARCH_CAMERA__PASSWORD": PASSWORD}


@asynccontextmanager
async def create_site(quirks: list[str]) -> AsyncIterator[tuple[DaemonHarness, VirtualCamera, OnvifDevice]]:
    """Yield a configured daemon that is not yet running, its camera, and an operator's connection."""
    spec = build_spec(*quirks, timing="fast", aim_error=0.1, width=320, height=180, max_zoom=4)
    async with serve_camera(spec=spec, clock=RealClock()) as (operator, camera):
        await operator.connect()
        with closing(DaemonHarness()) as harness:
            harness.settings["camera"] = {"driver": "onvif", "address": camera.address}
            harness.configure(
                camera={"stand_back_s": STAND_BACK_S},
                recognizer={"name": "codes"},
                patrol={"home": list(HOME[:2])},
            )
            calibration.save_calibration(build_true_calibration(spec), harness.state_directory)
            yield harness, camera, operator


async def wait_until(condition: Callable[[], bool], harness: DaemonHarness, timeout_s: float = 120) -> None:
    async with asyncio.timeout(timeout_s):
        while not condition():
            assert harness.process.poll() is None, harness.log
            await asyncio.sleep(0.02)


async def wait_for_move(harness: DaemonHarness, camera: VirtualCamera) -> None:
    move_count = camera.call_counts["AbsoluteMove"]
    await wait_until(lambda: camera.call_counts["AbsoluteMove"] > move_count, harness)


async def run_sigterm_trials(seeds: list[int], quirks: list[str]) -> Counter[str]:
    counts = Counter[str]()
    async with create_site(quirks) as (harness, camera, _):
        for seed in seeds:
            harness.launch(ENVIRONMENT)
            await wait_for_move(harness, camera)
            await asyncio.sleep(np.random.default_rng(seed).uniform(0, MAX_DELAY_S))
            counts["while_moving"] += camera.head.get_move_start_time(camera.clock.now()) is not None
            counts["exit_code_0"] += await asyncio.to_thread(harness.stop) == 0
            await wait_until_stationary(camera)
            pose = camera.head.get_pose(camera.clock.now())
            is_home = compute_angular_distance(pose, HOME) < HOME_TOLERANCE_DEGREES and pose.zoom < 1.01
            counts["at_home"] += is_home
            if not is_home:
                print(f"seed {seed}: ended at {pose}\n{harness.log}", flush=True)
    return counts


async def wait_until_stationary(camera: VirtualCamera) -> None:
    while camera.head.is_busy(camera.clock.now()):
        await asyncio.sleep(0.05)


async def run_operator_trials(seeds: list[int], quirks: list[str]) -> Counter[str]:
    counts = Counter[str]()
    async with create_site(quirks) as (harness, camera, operator):
        harness.launch(ENVIRONMENT)
        for seed in seeds:
            rng = np.random.default_rng(seed)
            target = MotorPosition(*rng.uniform((-0.3, 0.3, 0), (0.3, 0.8, 1)).tolist())
            await wait_for_move(harness, camera)
            await asyncio.sleep(rng.uniform(0, MAX_DELAY_S))
            sent_time = camera.clock.now()
            counts["while_moving"] += camera.head.is_busy(sent_time)
            await operator.move_to(target[:2], target.zoom)
            await asyncio.sleep(sent_time + STAND_BACK_S - camera.clock.now())
            is_overridden = not np.allclose(
                camera.head.get_true_position(sent_time + STAND_BACK_S), target, atol=1e-3
            )
            counts["overridden"] += is_overridden
            if is_overridden:
                delays = [
                    round(command_time - sent_time, 3)
                    for command_time, _ in camera.head.command_log
                    if command_time > sent_time
                ]
                print(f"seed {seed}: commands arrived {delays} s after the operator sent one", flush=True)
        await asyncio.to_thread(harness.stop)
    return counts


async def main() -> None:
    scenarios = {"sigterm": run_sigterm_trials, "operator": run_operator_trials}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=scenarios)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--instances", type=int, default=4, help="the number of daemons that run in parallel")
    parser.add_argument("--seed", type=int, default=0, help="the first trial's seed")
    parser.add_argument("--quirk", action="append", default=[])
    options = parser.parse_args()
    seeds = list(range(options.seed, options.seed + options.trials))
    run_trials, totals = scenarios[options.scenario], Counter[str]()
    seed_batches = [seeds[index :: options.instances] for index in range(options.instances)]
    for counts in await asyncio.gather(*(run_trials(batch, options.quirk) for batch in seed_batches)):
        totals.update(counts)
    print(json.dumps({"scenario": options.scenario, "trials": len(seeds), **totals}))


if __name__ == "__main__":
    asyncio.run(main())
