"""An RTSP stream that a background thread decodes continuously, keeping only the latest frame."""

import asyncio
import math
import re
import threading
import time
from contextlib import AbstractContextManager, nullcontext, suppress

import av
from av.video.frame import VideoFrame
from yarl import URL

from activesearch.camera.device import TimestampedImage
from activesearch.camera.protocol import CameraError, CameraUnavailable, CameraUnsupported
from activesearch_onvif import tls
from activesearch_onvif.faults import CONFIGURATION_RETRY_S
from activesearch_onvif.settings import OnvifSettings

_STALL_TIMEOUT_S = 3.0
"""A stream that delivers no packet for this long is reopened."""
_FIRST_FRAME_TIMEOUT_S = 12.0
"""Longer than `_STALL_TIMEOUT_S`, because decoding starts at the next keyframe."""
_MAX_CLOCK_DRIFT = 1e-3
"""The maximum drift of the camera's clock against the host's, in seconds per second."""
_MAX_BACKLOG_S = 4.0
_FFMPEG_OPTIONS = {
    "rtsp_transport": "tcp",
    "allowed_media_types": "video",
    "probesize": "32",
    "analyzeduration": "0",
    "fpsprobesize": "0",
}
_MAX_USERINFO_BYTES = 127
"""FFmpeg silently truncates the percent-encoded `user:password` of an RTSP URL to this length."""
_STALLED_REASON = "has stalled; reopening it"


def _build_ffmpeg_url(url: URL, user: str, password: str) -> str:
    """Return `url` with credentials: its own if it has any, otherwise `user` and `password`."""
    if url.user:
        user, password = url.user, url.password or ""
    elif not password:
        return str(url)
    # FFmpeg splits at the last "@" before any of "/?#", so escaping more would only waste its buffer.
    userinfo = re.sub(r"[%/?#]", lambda match: f"%{ord(match[0]):02X}", f"{user}:{password}")
    if len(userinfo.encode()) > _MAX_USERINFO_BYTES:
        raise CameraUnsupported(
            f"the user and password are too long for RTSP: FFmpeg accepts {_MAX_USERINFO_BYTES - 1} bytes, "
            'and each of % / ? # counts as 3; shorten the password, or set frames = "snapshots"',
            CONFIGURATION_RETRY_S,
        )
    return str(url.with_user(None)).replace("://", f"://{userinfo}@", 1)


class StreamLoginDenied(CameraUnavailable):
    """The RTSP server refused the credentials."""


class TimestampMapper:
    """Maps presentation timestamps to host time, so that buffered frames are not mistaken for new ones.

    The offset is the minimum of `arrival_time - presentation_time`. It may rise by `_MAX_CLOCK_DRIFT`.
    """

    def __init__(self) -> None:
        self._offset_s = math.inf
        self._last_arrival_time = -math.inf
        self._last_presentation_time = -math.inf

    def to_host_time(self, presentation_time: float | None, arrival_time: float) -> float:
        """Return the time at which the frame would have arrived with no buffering delay."""
        if presentation_time is None:
            return arrival_time
        if presentation_time <= self._last_presentation_time:  # the camera's clock has restarted
            self._offset_s = math.inf
        drift_s = _MAX_CLOCK_DRIFT * min(arrival_time - self._last_arrival_time, _STALL_TIMEOUT_S)
        self._offset_s = min(self._offset_s + drift_s, arrival_time - presentation_time)
        self._last_arrival_time, self._last_presentation_time = arrival_time, presentation_time
        return presentation_time + self._offset_s


class RtspStream:
    """One RTSP connection, timed by `time.monotonic`. It cannot be reused after a failure."""

    def __init__(self, url: URL, user: str, password: str, settings: OnvifSettings) -> None:
        self._url = url
        self._ffmpeg_url = _build_ffmpeg_url(url, user, password)
        self._endpoint = url.host or "", url.port or (322 if url.scheme == "rtsps" else 554)
        self._host_port = "{}:{}".format(*self._endpoint)
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._state_changed = asyncio.Event()
        self._close_requested = threading.Event()
        self._latest: tuple[VideoFrame, float] | None = None
        """The latest frame and its host time."""
        self._error: CameraError | None = None
        self._thread = threading.Thread(target=self._run_decoder, name="rtsp", daemon=True)
        self._thread.start()

    async def read_image(self, after: float) -> TimestampedImage:
        """Return the latest frame, waiting until its time is later than `after`."""
        frame_timeout_s = _STALL_TIMEOUT_S + 1 if self._latest else _FIRST_FRAME_TIMEOUT_S
        try:
            async with asyncio.timeout(max(after - time.monotonic(), 0) + frame_timeout_s):
                while not self._error:
                    if latest := self._latest:
                        frame, frame_time = latest
                        if frame_time > after:
                            return TimestampedImage(frame.to_ndarray(format="bgr24"), frame_time)
                    self._state_changed.clear()
                    await self._state_changed.wait()
        except TimeoutError:
            raise CameraUnavailable(
                f"the stream from {self._host_port} has stalled (no frame within {frame_timeout_s:g} s); "
                "reopening it"
            ) from None
        raise self._error

    async def close(self) -> None:
        self._close_requested.set()
        await asyncio.to_thread(self._thread.join, 1.0)

    def _run_decoder(self) -> None:
        """Decode until the stream ends, then store the cause in `_error`."""
        # FFmpeg's messages contain the URL with the password, so only the error's type is reported.
        reason = "ended"
        try:
            reason = self._decode_frames()
        except CameraError as error:
            self._error = error
        except av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError:
            self._error = StreamLoginDenied(f"the stream at {self._host_port} refused the login")
        except av.error.HTTPOtherClientError:
            reason = "was refused; the camera may be at its connection limit, so close its other viewers"
        except av.error.ExitError, TimeoutError:
            reason = _STALLED_REASON
        except (av.FFmpegError, OSError, IndexError) as error:
            cause = getattr(error, "strerror", "no video")
            reason = f"failed ({cause}); if its port is forwarded, set stream_url"
        finally:
            self._error = self._error or CameraUnavailable(f"the stream from {self._host_port} {reason}")
            self._notify_reader()

    def _prepare_tls_options(self) -> AbstractContextManager[dict[str, str]]:
        if self._url.scheme != "rtsps":
            return nullcontext({})
        return tls.prepare_ffmpeg_options(self._endpoint, self._settings.ca_file, self._settings.fingerprint)

    def _decode_frames(self) -> str:
        """Open the stream and update `_latest` with each frame. Return the reason for stopping."""
        timestamp_mapper, has_keyframe, last_packet_time = TimestampMapper(), False, math.inf
        with self._prepare_tls_options() as tls_options:
            container = av.open(
                self._ffmpeg_url,
                format="rtsp",
                options=_FFMPEG_OPTIONS | tls_options,
                timeout=(_FIRST_FRAME_TIMEOUT_S, _STALL_TIMEOUT_S),
            )
        with container:
            video = container.streams.video[0]
            video.cctx.thread_type = "SLICE"  # frame threading adds one frame of latency per thread
            for packet in container.demux(video):
                if self._close_requested.is_set():
                    break
                # On a read timeout the demuxer flushes a buffered packet, which is stale.
                if time.monotonic() - last_packet_time > 0.9 * _STALL_TIMEOUT_S:
                    return _STALLED_REASON
                last_packet_time = time.monotonic()
                try:
                    frames = packet.decode()
                except av.error.InvalidDataError:
                    has_keyframe = False
                    continue
                for frame in frames:
                    # Until a keyframe, the decoder predicts from a grey or outdated reference frame.
                    has_keyframe = (has_keyframe or frame.key_frame) and not frame.is_corrupt
                    arrival_time = time.monotonic()
                    frame_time = timestamp_mapper.to_host_time(frame.time, arrival_time)
                    if (backlog_s := arrival_time - frame_time) > _MAX_BACKLOG_S:
                        return (
                            f"has fallen behind by {backlog_s:.1f} s (limit {_MAX_BACKLOG_S:g} s); "
                            "if this recurs, set profile to a smaller one"
                        )
                    if has_keyframe:
                        self._latest = frame, frame_time
                        self._notify_reader()
        return "ended"

    def _notify_reader(self) -> None:
        with suppress(RuntimeError):  # the event loop has closed
            self._loop.call_soon_threadsafe(self._state_changed.set)
