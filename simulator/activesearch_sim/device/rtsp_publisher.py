"""Publishes the virtual camera's video to an RTSP server, in real time."""

import asyncio
import math
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from fractions import Fraction
from typing import cast

import av
from av.video.stream import VideoStream
from yarl import URL

from activesearch.errors import ActiveSearchError
from activesearch.geometry import Image
from activesearch_sim.device.specification import CameraSpec


@asynccontextmanager
async def publish_video(
    url: URL, render_image: Callable[[float], Image], size: tuple[int, int], spec: CameraSpec
) -> AsyncIterator[None]:
    """Publish `render_image(time)` to `url` from a thread, until the context exits.

    Raise `ActiveSearchError` if the first connection fails. After a later failure, reconnect.
    """
    stop_event, started = threading.Event(), Future[None]()
    keyframe_interval = round(spec.fps * (5 if "long-delay" in spec.quirks else 1))
    options = {"preset": "ultrafast", "tune": "zerolatency", "crf": "20", "g": str(keyframe_interval)}
    codec = "libx264"
    if "h265" in spec.quirks:
        codec, options["x265-params"] = "libx265", "log-level=none:pools=none:repeat-headers=1"

    def send_frames() -> None:
        with av.open(
            str(url), "w", format="rtsp", options={"rtsp_transport": "tcp", "timeout": "3000000"}
        ) as container:
            stream = cast(VideoStream, container.add_stream(codec, round(spec.fps), options=dict(options)))
            encoder = stream.cctx
            encoder.width, encoder.height, encoder.pix_fmt, encoder.thread_count = *size, "yuv420p", 1
            container.start_encoding()
            if not started.done():
                started.set_result(None)
            start_time, frame_index = time.monotonic(), 0
            while not stop_event.wait(start_time + frame_index / spec.fps - time.monotonic()):
                frame = av.VideoFrame.from_ndarray(
                    render_image(start_time + frame_index / spec.fps), format="bgr24"
                )
                frame.pts, frame.time_base = frame_index, Fraction(1, round(spec.fps))
                container.mux(stream.encode(frame))
                frame_index = max(frame_index + 1, math.floor((time.monotonic() - start_time) * spec.fps))

    def run_publisher() -> None:
        while not stop_event.is_set():
            try:
                send_frames()
            except (av.FFmpegError, OSError) as error:
                if not started.done():
                    host_port = f"{url.host}:{url.port or 554}"
                    message = f"cannot publish to {host_port} ({error.strerror}); start an RTSP server there"
                    started.set_exception(ActiveSearchError(message))
                    return
                stop_event.wait(1)

    thread = threading.Thread(target=run_publisher, name="publish", daemon=True)
    thread.start()
    try:
        await asyncio.wrap_future(started)
        yield
    finally:
        stop_event.set()
        await asyncio.to_thread(thread.join, 5)
