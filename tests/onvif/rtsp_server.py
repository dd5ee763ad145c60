"""An RTSP server for the virtual camera to publish to."""

import asyncio
import json
import socket
import subprocess
from contextlib import contextmanager

from activesearch.camera.protocol import CameraUnavailable
from tests.service.daemon_harness import find_free_port, wait_until


class RtspServer:
    """mediamtx with only its RTSP listener, on loopback. Publishing is open; reading needs the password."""

    def __init__(self, program, directory):
        self._program = program
        self._config_path = directory / "mediamtx.yml"
        self.port = find_free_port()
        self.url = f"rtsp://127.0.0.1:{self.port}/camera"

    @contextmanager
    def run_process(self, password, **overrides):
        """Yield the mediamtx process once it accepts connections. `overrides` are mediamtx settings."""
        reader_account = {"user": "admin", "pass": password, "permissions": [{"action": "read"}]}
        settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
            "logLevel": "warn",
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": [{"user": "any", "permissions": [{"action": "publish"}]}, reader_account],
            "paths": {"camera": {}},
        }
        self._config_path.write_text(json.dumps(settings | overrides))
        with subprocess.Popen([self._program, self._config_path]) as process, socket.socket() as probe:
            try:
                wait_until(lambda: probe.connect_ex(("127.0.0.1", self.port)) == 0, "mediamtx")
                yield process
            finally:
                process.kill()


async def wait_for_image(device, timeout_s, get_after_time=lambda: 0):
    """Return an image later than `get_after_time()`, retrying while the stream is unavailable."""
    async with asyncio.timeout(timeout_s):
        while True:
            try:
                return await device.read_image(get_after_time())
            except CameraUnavailable:
                await asyncio.sleep(0.3)
