"""Measures the fraction of a search in which the virtual camera is idle, in real time over SOAP and RTSP.

python -m benchmarks.camera_idle [SECONDS]

Idle time runs from the delivery of a view's first sharp frame to the next motor command. The camera is
calibrated first, and the recognizer is a `codes` worker process. mediamtx must be on the PATH.
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

from yarl import URL

from activesearch.camera.autocalibration.procedure import calibrate
from activesearch.clock import RealClock
from activesearch.pipeline.outputs import LookResult
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.planning.settings import SearchSettings
from activesearch.recognize.pool import WorkerPool
from activesearch.recognize.settings import RecognizerSettings
from activesearch_sim.device.specification import CameraSpec
from tests.camera.virtual_cameras import open_camera, serve_camera
from tests.onvif.rtsp_server import RtspServer

PASSWORD = "secret"


async def main(directory: Path, duration_s: float) -> None:
    server, spec = RtspServer("mediamtx", directory), CameraSpec(640, 360, max_zoom=10)
    with server.run_process(PASSWORD):
        camera_context = serve_camera(
            spec=spec, clock=RealClock(), rtsp=URL(server.url), camera_password=PASSWORD
        )
        async with (
            camera_context as (device, virtual_camera),
            WorkerPool(RecognizerSettings(name="codes")) as pool,
        ):
            camera = open_camera(device, await calibrate(device), directory)
            steps = SearchLoop(camera, pool, SearchSettings(max_seconds=duration_s)).run_steps()
            frame_times = [step.frame.time async for step in steps if isinstance(step, LookResult)]
    start_time, end_time = frame_times[0], frame_times[-1]
    # The first idle interval starts before the search, so it is clipped to `start_time`.
    total_idle_s = sum(
        min(idle_s, command_time - start_time)
        for command_time, idle_s in virtual_camera.head.command_log
        if start_time < command_time < end_time
    )
    print(json.dumps({"looks": len(frame_times), "idle": round(total_idle_s / (end_time - start_time), 3)}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        asyncio.run(main(Path(temporary_directory), float(sys.argv[1]) if sys.argv[1:] else 90))
