"""Runs a daemon process in a temporary directory, with a simulated camera over a scene with red squares."""

import json
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
import urllib.error
import urllib.request
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import cv2
import numpy as np

from activesearch.wire.control import Control, DaemonUnreachable
from activesearch.wire.events import Event
from activesearch.wire.subscriber import subscribe
from tests.common import COMMAND, ENV

SQUARE_CENTRES = [(200, 150), (950, 220), (600, 520)]
"""Pixel coordinates in the scene, which is 1280×720 and spans 60°."""
CHURN_CONFIG = {
    "recognizer": {"name": "squares.py:detect_squares_and_tags", "options": {"labels": ["square", "tag"]}}
}
"""Produces a new object on every look."""
FLOOD_CONFIG = {
    "recognizer": CHURN_CONFIG["recognizer"] | {"name": "squares.py:detect_squares_and_many_tags"}
}
"""Produces 18 new objects on every look."""


def make_event(seq, topic="object.new", *, time=None, **fields):
    event_time = datetime.now(UTC) if time is None else datetime.fromtimestamp(time, UTC)
    return Event(
        **{
            "topic": topic,
            "camera": "test",
            "run": "earlier",
            "seq": seq,
            "time": event_time,
            "object": f"o{seq}",
            "label": "boat",
            "score": 0.9,
            "direction": {"pan": 1, "tilt": -2, "width": 0.5, "height": 0.25},
            "box": (10, 20, 30, 40),
            "view": {"pan": 1, "tilt": -2, "zoom": 8},
            "look": seq,
            "crop": _CROP_JPEG,
        }
        | fields
    )


_CROP_JPEG = cv2.imencode(".jpg", np.full((24, 24, 3), 90, np.uint8))[1].tobytes()


def wait_until(condition, description="the condition", timeout_s=60):
    """Poll `condition`, and return its first true value."""
    deadline = time.monotonic() + timeout_s
    while True:
        with suppress(DaemonUnreachable):
            if value := condition():
                return value
        assert time.monotonic() < deadline, f"waited {timeout_s} s for {description}"
        time.sleep(0.05)


def find_free_port():
    """Return a free port below the ephemeral range. The next port is free too."""
    while True:
        port = 2 * int(np.random.default_rng().integers(5000, 15000))
        with suppress(OSError), socket.socket() as first_socket, socket.socket() as second_socket:
            first_socket.bind(("127.0.0.1", port))
            second_socket.bind(("127.0.0.1", port + 1))
            return port


def format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {format_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_toml, value)) + "]"
    return json.dumps(value, default=str)


def render_square_scene():
    image = cv2.GaussianBlur(np.random.default_rng(0).integers(60, 200, (720, 1280), np.uint8), (0, 0), 3)
    image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
    for x, y in SQUARE_CENTRES:
        image[y - 25 : y + 25, x - 25 : x + 25] = (0, 0, 255)
    return image


class DaemonHarness:
    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="as"))  # Short, for the IPC socket paths.
        self.state_directory, self.config_path = self.directory / "state", self.directory / "test.toml"
        self.process, self.log_lines, self.keys, self.command_prefix = None, [], None, []
        cv2.imwrite(str(self.directory / "scene.png"), render_square_scene())
        shutil.copy(Path(__file__).with_name("squares.py"), self.directory)
        self.settings = {
            "state_dir": str(self.state_directory),
            "camera": {"driver": "sim", "image": "scene.png", "sensor_width": 320, "max_zoom": 4, "speed": 8},
            "recognizer": {"name": "squares.py:square"},
            "patrol": {"rest_s": 0, "motor_share": 1},
            "events": {"address": f"ipc://{self.directory}/events"},
            "web": {"port": 0},
        }

    @property
    def address(self):
        return self.settings["events"]["address"]

    @property
    def log(self):
        return "".join(self.log_lines)

    def configure(self, **sections):
        """Merge keys into the config's sections, and write it."""
        for name, value in sections.items():
            self.settings[name] = self.settings.get(name, {}) | value if isinstance(value, dict) else value
        self.config_path.write_text(
            "".join(f"{key} = {format_toml(value)}\n" for key, value in self.settings.items())
        )

    def launch(self, env=None, config=None, **sections):
        """Start the daemon, without waiting for it."""
        self.configure(**sections)
        self.log_lines = []
        self.process = subprocess.Popen(
            [*self.command_prefix, *COMMAND, "run", config or self.config_path],
            stderr=subprocess.PIPE,
            text=True,
            env=ENV | (env or {}),
            start_new_session=True,
        )
        self._log_reader = threading.Thread(
            target=self._collect_lines, args=(self.process.stderr, self.log_lines)
        )
        self._log_reader.start()
        return self

    def start(self, env=None, config=None, **sections):
        """Start the daemon, and wait until it replies to `status`."""
        self.launch(env, config, **sections)
        wait_until(self.get_status, "the daemon")
        return self

    def stop(self, signal_number=signal.SIGTERM):
        """Signal the daemon, and return its exit status once its workers have ended too."""
        self.process.send_signal(signal_number)
        return self.wait_for_exit()

    def wait_for_exit(self):
        exit_code = self.process.wait(60)
        self._log_reader.join(60)  # The workers share its standard error.
        assert not self._log_reader.is_alive(), "a worker outlived the daemon"
        return exit_code

    def close(self):
        if self.process and self.process.poll() is None:
            self.stop(signal.SIGKILL)
        shutil.rmtree(self.directory)

    def open_control(self):
        return Control(self.address, self.keys, timeout_s=20)

    def get_status(self):
        assert self.process.poll() is None, f"the daemon ended:\n{self.log}"
        with Control(self.address, self.keys, timeout_s=10) as control:
            return control.status()

    def wait_for_status(self, condition, description="a status"):
        """Return the first status for which `condition` is true."""
        return wait_until(lambda: condition(status := self.get_status()) and status, description)

    def read_events(self, since=0):
        """Return the stored events after `since`, by replay. Retry while the daemon is unreachable."""

        def replay_events():  # The tuple is true even if there is no event.
            return (list(subscribe(self.address, since=since, follow=False, keys=self.keys)),)

        return wait_until(replay_events)[0]

    def run_cli(self, *arguments):
        command = [*COMMAND, *map(str, arguments), "--address", self.address]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)

    @property
    def url(self):
        return wait_until(lambda: re.search(r"serving (http://[\d.:]+)", self.log), "the web server")[1]

    def get_http(self, path):
        """Return the status code and text of `GET path`."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(self.url + path, timeout=30)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    @staticmethod
    def _collect_lines(stream, lines):
        with stream:
            for line in stream:
                lines.append(line)  # Not `extend`: tests poll the log while it grows.
