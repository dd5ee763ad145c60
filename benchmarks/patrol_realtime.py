"""Runs `activesearch run` in real time over SOAP and RTSP, and compares it with the virtual clock.

python -m benchmarks.patrol_realtime video SEQUENCE_DIRECTORY [--min-px PIXELS]
python -m benchmarks.patrol_realtime load [--seconds SECONDS] [TRACK_COUNT ...]

`video` scores the daemon on a MOTChallenge sequence, beside `activesearch-sim patrol`. `load` measures its
CPU time and peak memory on a 1080p stream of moving targets, and on the virtual clock the CPU time of motion
detection and tracking alone. This process serves the virtual camera and an oracle worker. The camera has
its true calibration and no aim error. mediamtx must be on the PATH.
"""

import argparse
import asyncio
import json
import math
import os
import re
import subprocess
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cv2
import numpy as np
from yarl import URL

from activesearch.camera.calibration import save_calibration
from activesearch.clock import RealClock, VirtualClock
from activesearch.geometry import AngularBox, Array, Image, Lens, Pose
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.pipeline.site_state import SiteState
from activesearch.planning.settings import SearchSettings
from activesearch.recognize.in_process import InProcessClient
from activesearch.recognize.protocol import Look
from activesearch.recognize.worker import serve_recognizer
from activesearch.scheduling.settings import PatrolSettings
from activesearch.tracking.events import TrackEvent
from activesearch.wire.events import Event
from activesearch_sim.device.server import VirtualCamera
from activesearch_sim.device.specification import CameraSpec
from activesearch_sim.evaluation.patrol_metrics import PatrolScorer
from activesearch_sim.evaluation.patrol_run import PatrolEvent, PatrolLook, PatrolRun
from activesearch_sim.ideal_camera import CaptureTruth, IdealCamera, build_rig
from activesearch_sim.oracle import GroundTruthOracle
from activesearch_sim.patrol import load_scenario
from activesearch_sim.scenes.coast import Coast
from activesearch_sim.scenes.ground_truth import GroundTruth, GroundTruthSource
from activesearch_sim.scenes.rendering import PinholeGeometry, Scene
from tests.camera.virtual_cameras import build_true_calibration
from tests.onvif.rtsp_server import RtspServer
from tests.service.daemon_harness import DaemonHarness

PASSWORD = "secret"
LABEL = "person"
START_TIMEOUT_S = 180
WARM_UP_S = 10
"""The start of a `load` run, in which every target is new. It is excluded from the CPU figures."""
THUMBNAIL_SIZE = 160, 120
HISTORY_LENGTH = 200
CROWD_MIN_PX = 16


class Crowd(PinholeGeometry):
    """A 1080p scene in which `count` textured targets cross in lanes, and re-enter on the other side."""

    TARGET_SIZE_PX, LANE_COUNT, MAX_SPEED_PX_S = 24, 20, 30

    def __init__(self, count: int) -> None:
        super().__init__(1920, 1080, 60)
        rng = np.random.default_rng(0)
        self._background = Coast().render(self.lens, Pose())
        colours = rng.integers(0, 255, (count, 3, 3, 3), np.uint8)
        self._sprites = colours.repeat(self.TARGET_SIZE_PX // 3, 1).repeat(self.TARGET_SIZE_PX // 3, 2)
        columns, lanes = np.divmod(np.arange(count), self.LANE_COUNT)
        self._lane_length_px = self.size[0] - self.TARGET_SIZE_PX
        phases = columns / math.ceil(count / self.LANE_COUNT) + rng.random(self.LANE_COUNT)[lanes]
        self._start_x, self._y = phases * self._lane_length_px, 30 + 52 * lanes
        self._speeds_px_s = (self.MAX_SPEED_PX_S * rng.uniform(0.5, 1, self.LANE_COUNT))[lanes] * (
            -1
        ) ** lanes

    def get_ground_truth(self, time: float) -> GroundTruth:
        x = ((self._start_x + self._speeds_px_s * time) % self._lane_length_px).astype(int)
        boxes = np.column_stack([x, self._y, np.full((len(x), 2), self.TARGET_SIZE_PX)])
        return GroundTruth(self, boxes.astype(float), [LABEL] * len(x))

    def render(self, lens: Lens, pose: Pose, time: float = 0.0) -> Image:
        image = self._background.copy()
        boxes = self.get_ground_truth(time).boxes.astype(int)
        for sprite, (x, y, width, height) in zip(self._sprites, boxes, strict=True):
            image[y : y + height, x : x + width] = sprite
        homography = self.compute_homography(lens, pose)
        if np.allclose(homography, np.eye(3), atol=1e-4):
            return image
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(image, homography, (lens.width, lens.height), flags=flags)


class Playback:
    """Holds `scene` at time 0 until the daemon's first look, and finds the true pose and time of each look.

    A look carries no capture time, so its image is matched against those that were recently rendered.
    """

    is_animated = True

    def __init__(self, scene: Scene, duration_s: float) -> None:
        self._scene, self._duration_s = scene, duration_s
        self._history: deque[tuple[Array, CaptureTruth]] = deque(maxlen=HISTORY_LENGTH)
        self._sensor_start_time = time.monotonic()
        """The origin of the times that the virtual camera, which is created next, passes to `render`."""
        self.start_time: float | None = None
        self.start_utc = datetime.now(UTC)
        self.looks: list[PatrolLook] = []
        self.rendered_count = 0

    def render(self, lens: Lens, pose: Pose, time: float = 0.0) -> Image:
        elapsed_s = self._sensor_start_time + time - self.start_time if self.start_time else 0.0
        scene_time = min(max(elapsed_s, 0.0), self._duration_s - 1e-3)
        image = self._scene.render(lens, pose, scene_time)
        self._history.append((create_thumbnail(image), CaptureTruth(pose, scene_time)))
        self.rendered_count += 1
        return image

    def get_capture_truth(self, look: Look) -> CaptureTruth:
        if self.start_time is None:
            self.start_time, self.start_utc = time.monotonic(), datetime.now(UTC)
        thumbnail = create_thumbnail(look.image)
        _, truth = min(reversed(self._history.copy()), key=lambda entry: cv2.norm(entry[0], thumbnail))
        self.looks.append(PatrolLook(truth.time, truth.pose))
        return truth


def create_thumbnail(image: Image) -> Array:
    return cv2.resize(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)


@dataclass
class LiveRun:
    """A running daemon, whose first look has started `playback`."""

    harness: DaemonHarness
    camera: VirtualCamera
    playback: Playback

    def read_cpu_time(self) -> float:
        fields = Path(f"/proc/{self.harness.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def read_counters(self) -> Array:
        """Return the daemon's CPU seconds, its position polls (one per frame at rest), and images sent."""
        return np.array(
            [self.read_cpu_time(), self.camera.call_counts["GetStatus"], self.playback.rendered_count]
        )

    def read_peak_memory_mb(self) -> int:
        status = Path(f"/proc/{self.harness.process.pid}/status").read_text()
        return round(int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 / 1e6)


@asynccontextmanager
async def start_daemon(
    scene: Scene,
    ground_truth: GroundTruthSource,
    spec: CameraSpec,
    min_px: float,
    duration_s: float,
    max_zoom: float,
) -> AsyncIterator[LiveRun]:
    """Start mediamtx, the virtual camera, the oracle and a daemon with the default `[patrol]` settings."""
    with closing(DaemonHarness()) as harness:
        server, worker_address = (
            RtspServer("mediamtx", harness.directory),
            f"ipc://{harness.directory}/oracle",
        )
        harness.state_directory.mkdir()
        save_calibration(build_true_calibration(spec), harness.state_directory)
        with server.run_process(PASSWORD, writeQueueSize=4096):
            playback = Playback(scene, duration_s)
            camera = VirtualCamera(playback, spec, RealClock(), password=PASSWORD, rtsp=URL(server.url))
            oracle = GroundTruthOracle(ground_truth, [LABEL], playback, min_px=min_px)
            async with camera, asyncio.TaskGroup() as tasks:
                worker = tasks.create_task(serve_recognizer(oracle, worker_address))
                harness.settings |= {
                    "camera": {"driver": "onvif", "address": camera.address, "max_zoom": max_zoom},
                    "recognizer": {"addresses": [worker_address]},
                    "patrol": {},
                }
                harness.launch({"ACTIVESEARCH_CAMERA__PASSWORD": PASSWORD})
                try:
                    async with asyncio.timeout(START_TIMEOUT_S):
                        while playback.start_time is None and harness.process.poll() is None:
                            await asyncio.sleep(0.05)
                    yield LiveRun(harness, camera, playback)
                    await asyncio.to_thread(harness.stop)
                finally:
                    print(harness.log, file=sys.stderr)
                    worker.cancel()


def to_patrol_event(event: Event, start_utc: datetime) -> PatrolEvent:
    kind, direction = event.topic.removeprefix("object."), event.direction
    time_s = ((event.time if kind == "gone" else event.capture_time) - start_utc).total_seconds()
    angular_box = AngularBox(direction.pan, direction.tilt, direction.width, direction.height)
    return PatrolEvent(max(time_s, 0.0), kind, event.object, event.label, angular_box)


async def measure_video(directory: Path, min_px: float | None) -> dict[str, Any]:
    scenario = load_scenario(directory, None, 60.0)
    min_px, duration_s = min_px or scenario.default_min_px, scenario.resolve_duration(None)
    rig = build_rig(scenario.scene)
    lens = rig.lens
    # A 25× lens with a logarithmic zoom curve has the zoom speed of the virtual clock's camera.
    spec = CameraSpec(lens.width, lens.height, zoom_power=1, centre=(0, 0), aim_error=0, fps=15)
    async with start_daemon(
        scenario.scene, scenario.ground_truth, spec, min_px, duration_s, lens.max_zoom
    ) as live:
        start_counters = live.read_counters()
        await asyncio.sleep(duration_s)
        cpu_s, _, image_count = live.read_counters() - start_counters
        stored_events = await asyncio.to_thread(live.harness.read_events)
        peak_memory_mb = live.read_peak_memory_mb()
    events = [to_patrol_event(event, live.playback.start_utc) for event in stored_events]
    looks = [look for look in live.playback.looks if look.time_s < duration_s - 1e-3]
    run = PatrolRun(duration_s, looks, [event for event in events if event.time_s < duration_s])
    real_time = PatrolScorer(scenario.tracks, rig, min_px, duration_s).score_run(run) | {"looks": len(looks)}

    command = ["activesearch-sim", "patrol", str(directory), "--min-px", str(min_px), "--json", "--no-report"]
    virtual = json.loads(await asyncio.to_thread(subprocess.check_output, command))
    return {
        "real_time": real_time,
        "virtual_clock": {key: virtual[key] for key in real_time},
        "cpu_share": round(cpu_s / duration_s, 3),
        "peak_memory_mb": peak_memory_mb,
        "camera_fps": round(image_count / duration_s, 1),
    }


async def measure_daemon_load(scene: Crowd, duration_s: float) -> dict[str, Any]:
    """Measure the whole daemon, including decoding, the worker protocol and the store."""
    # The publisher encodes at constant quality, so sensor noise would give an unrealistic bit rate.
    spec = CameraSpec(*scene.size, max_zoom=10, centre=(0, 0), aim_error=0, noise=0, fps=10)
    async with start_daemon(scene, scene.get_ground_truth, spec, CROWD_MIN_PX, math.inf, max_zoom=1) as live:
        await asyncio.sleep(WARM_UP_S)
        start_counters = live.read_counters()
        await asyncio.sleep(duration_s)
        cpu_share, frame_rate, camera_fps = (live.read_counters() - start_counters) / duration_s
        status = await asyncio.to_thread(live.harness.get_status)
        return {
            "tracks": status.present.get(LABEL, 0),
            "cpu_share": round(cpu_share, 3),
            "frames_per_s": round(frame_rate, 1),
            "camera_fps": round(camera_fps, 1),
            "peak_memory_mb": live.read_peak_memory_mb(),
        }


@dataclass
class CpuTimer:
    """Accumulates the process's CPU time within the methods that it wraps, which must not overlap."""

    is_enabled: Callable[[], bool]
    durations_s: dict[str, list[float]] = field(default_factory=dict)

    def wrap_method(self, owner: type, name: str) -> Any:
        method, durations_s = getattr(owner, name), self.durations_s.setdefault(name, [])

        def call_timed(*args: Any) -> Any:
            start_time = time.process_time()
            result = method(*args)
            if self.is_enabled():
                durations_s.append(time.process_time() - start_time)
            return result

        return patch.object(owner, name, call_timed)


async def measure_tracking_load(scene: Crowd, duration_s: float) -> dict[str, Any]:
    """Measure motion detection and tracking on the virtual clock, where no frame is dropped."""
    camera = IdealCamera(scene, build_rig(scene, scene.size[0], max_zoom=1), VirtualClock())
    oracle = GroundTruthOracle(scene.get_ground_truth, [LABEL], camera, min_px=CROWD_MIN_PX)
    settings = SearchSettings(max_seconds=WARM_UP_S + duration_s)
    search_loop = SearchLoop(camera, InProcessClient(oracle), settings, patrol=PatrolSettings())
    timer, track_count = CpuTimer(lambda: camera.clock.now() >= WARM_UP_S), 0
    with timer.wrap_method(SiteState, "apply_frame"), timer.wrap_method(SiteState, "apply_result"):
        async for step in search_loop.run_steps():
            if isinstance(step, TrackEvent):
                track_count += {"new": 1, "update": 0, "gone": -1}[step.kind]
    measured_s = camera.clock.now() - WARM_UP_S
    frame_times_s, result_times_s = timer.durations_s["apply_frame"], timer.durations_s["apply_result"]
    return {
        "tracks": track_count,
        "cpu_share": round((sum(frame_times_s) + sum(result_times_s)) / measured_s, 3),
        "frames_per_s": round(len(frame_times_s) / measured_s, 1),
        "ms_per_frame": round(1000 * float(np.mean(frame_times_s)), 1),
        "results_per_s": round(len(result_times_s) / measured_s, 1),
        "ms_per_result": round(1000 * float(np.mean(result_times_s)), 1),
    }


def print_result(**fields: Any) -> None:
    print(json.dumps(fields | {"load_average": round(os.getloadavg()[0], 1)}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    video_parser, load_parser = commands.add_parser("video"), commands.add_parser("load")
    video_parser.add_argument("directory", type=Path)
    video_parser.add_argument("--min-px", type=float)
    load_parser.add_argument("track_counts", type=int, nargs="*", default=[50, 500])
    load_parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    if arguments.command == "video":
        print_result(**asyncio.run(measure_video(arguments.directory, arguments.min_px)))
        return
    for track_count in arguments.track_counts:
        scene = Crowd(track_count)
        print_result(
            targets=track_count, tracking=asyncio.run(measure_tracking_load(scene, arguments.seconds))
        )
        print_result(targets=track_count, daemon=asyncio.run(measure_daemon_load(scene, arguments.seconds)))


if __name__ == "__main__":
    main()
