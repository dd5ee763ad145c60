"""While a privacy zone covers a QR tag, nothing outputs or stores its pixels, its text or features of them.

Each seed runs every action once, in a random order, against a real daemon and a real broker.
Set PRIVACY_TEST_SEEDS to run more seeds than one.
"""

import asyncio
import base64
import json
import os
import random
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import aiohttp
import numpy as np
import pytest
import zmq

from activesearch import images
from activesearch.camera.landmarks import Landmarks
from activesearch.geometry import Lens, Pose, to_angles
from activesearch.wire import sockets
from tests.common import COMMAND, ENV, ROOT
from tests.service import tag_camera
from tests.service.daemon_harness import wait_until
from tests.service.mqtt_broker import MqttListener
from tests.service.outputs import edit_zones, export_events, read_retained, request_http
from tests.service.tag_camera import PUBLIC_TEXT, SECRET_BOX, SECRET_TEXT, count_secret_pixels

SEED_COUNT = int(os.environ.get("PRIVACY_TEST_SEEDS", "1"))
FRAME_WIDTHS = 480, 560, 640
TEXT_OUTPUTS = "page", "live events", "replay", "export", "MQTT"
PIXEL_OUTPUTS = "page", "live page", "live events", "replay", "export", "MQTT"


def contains_secret_pixels(jpeg):
    return count_secret_pixels(images.decode(jpeg)) > 0


def is_in_tag(pans, tilts, mount_pan):
    is_in_pan_range = abs(pans + mount_pan - SECRET_BOX.pan) < SECRET_BOX.width / 2
    return is_in_pan_range & (abs(tilts - SECRET_BOX.tilt) < SECRET_BOX.height / 2)


def shows_tag(grey_jpeg, view, mount_pan):
    """Whether a wide frame without colour correlates with the tag where the tag is."""
    image, pose = images.decode(grey_jpeg)[..., 1], Pose(*view)
    lens = Lens(image.shape[1], image.shape[0], 60)
    expected = tag_camera.TagScene(mount_pan).render(lens, pose)[..., 1]
    mask = is_in_tag(
        *lens.to_directions(pose, *np.meshgrid(range(lens.width), range(lens.height))), mount_pan
    )
    return np.ptp(image[mask]) > 0 and np.corrcoef(image[mask], expected[mask])[0, 1] > 0.4


async def read_live_images(url):
    async with aiohttp.ClientSession() as session, session.ws_connect(f"{url}/api/live") as socket:
        parts = {}
        while not all((parts.get(name) or {}).get("image") for name in ("panorama", "look")):
            await socket.send_str("")
            parts |= await socket.receive_json(timeout=60)
    return [base64.b64decode(parts[name]["image"]) for name in ("panorama", "look")]


class PrivacyScenario(ExitStack):
    """The daemon, its subscribers, and the ground truth about the tag."""

    def __init__(self, harness, broker, seed):
        super().__init__()
        self.harness, self.broker, self.random = harness, broker, random.Random(seed)
        self.mount_pans = {}
        """The mount's pan under each calibration id."""
        self.operator_zone_name = None
        self.coverage_baseline = None
        """While a zone covers the tag: the last sequence number, and the files, from before that."""
        self.mqtt_messages = []
        tag_camera.install_plugin(harness.directory)
        self.env = {
            "PYTHONPATH": os.pathsep.join([str(harness.directory), str(ROOT), ENV.get("PYTHONPATH", "")])
        }
        harness.settings["camera"] = {"driver": "tags", "width": FRAME_WIDTHS[0], "mount_pan": 0}
        harness.configure(name="camera", recognizer={"name": "codes"}, search={"targets": ["qr"]}, zones=[])
        listener = self.enter_context(closing(MqttListener(broker)))
        listener.client.message_callback_add("#", lambda _, __, message: self.mqtt_messages.append(message))
        subscriber = sockets.connect(zmq.SUB, harness.address, options={zmq.SUBSCRIBE: b""})
        self.subscriber = zmq.Socket.shadow(self.enter_context(subscriber))

    @property
    def mount_pan(self):
        return self.harness.settings["camera"]["mount_pan"]

    def run_command(self, name):
        command = [*COMMAND, name, self.harness.config_path]
        result = subprocess.run(command, env=ENV | self.env, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr

    def calibrate(self, **camera):
        self.harness.configure(camera=camera)
        self.run_command("calibrate")
        calibration = json.loads((self.harness.state_directory / "calibration.json").read_text())
        self.mount_pans[calibration["id"]] = self.mount_pan

    def start_daemon(self):
        self.harness.start(self.env)
        self.run_looks()

    def stop_daemon(self):
        assert self.harness.stop() == 0, self.harness.log

    def run_looks(self):
        """Let the daemon take a few looks, and pause it once MQTT has caught up."""
        with self.harness.open_control() as control:
            look_count = control.resume().looks
            self.harness.wait_for_status(lambda status: status.looks >= look_count + 4, "more looks")
            control.pause()
        self.harness.wait_for_status(lambda status: status.state == "paused", "the pause")
        topic = f"activesearch/{self.harness.settings['name']}/state"
        wait_until(lambda: read_retained(self.broker).get(topic) == b"paused", "the MQTT state")

    def build_zone(self, name):
        pan = SECRET_BOX.pan - self.mount_pan
        half_size = SECRET_BOX.size / 2 + self.random.uniform(0.1, 1)
        edges = {"pan": [pan - half_size, pan + half_size], "tilt": [-half_size, half_size]}
        return {"name": name, "kind": "privacy"} | edges

    def get_operator_zone(self):
        entries = json.loads((self.harness.state_directory / "zones.json").read_text())["zones"]
        return next(entry["zone"] for entry in entries if entry["zone"]["name"] == self.operator_zone_name)

    def read_files(self):
        return {path: path.read_bytes() for path in self.harness.state_directory.rglob("*") if path.is_file()}

    def record_coverage_baseline(self, last_seq):
        """Exclude from the checks what was sent or written before the zone."""
        self.read_subscriptions()
        self.coverage_baseline = self.coverage_baseline or (last_seq, self.read_files())

    def add_operator_zone(self):
        """Cover the tag with an operator's zone, or move the edges of the one that does."""
        previous_zone = self.get_operator_zone() if self.operator_zone_name else None
        self.record_coverage_baseline(self.harness.get_status().seq)
        self.operator_zone_name = "drawn"
        edit_zones(self.harness, remove=previous_zone, add=self.build_zone(self.operator_zone_name))
        self.run_looks()

    def add_config_zone(self):
        last_seq = self.harness.get_status().seq
        self.stop_daemon()
        self.record_coverage_baseline(last_seq)
        self.harness.configure(zones=[self.build_zone("configured")])
        self.start_daemon()
        if self.operator_zone_name:
            edit_zones(self.harness, remove=self.get_operator_zone())
            self.operator_zone_name = None

    def remove_zones(self):
        """Removing the zones reveals the stored events again, so they were not destroyed."""
        self.coverage_baseline = None
        if self.operator_zone_name:
            edit_zones(self.harness, remove=self.get_operator_zone())
            self.operator_zone_name = None
        if self.harness.settings["zones"]:
            self.stop_daemon()
            self.harness.configure(zones=[])
            self.start_daemon()
        first_secret_event = self.harness.read_events()[self.first_secret_seq - 1]
        assert first_secret_event.text == SECRET_TEXT
        assert contains_secret_pixels(first_secret_event.crop)
        self.run_looks()
        self.add_operator_zone()

    def rename_and_restart(self):
        """Rename the camera and its zones."""
        if self.operator_zone_name:
            zone, self.operator_zone_name = self.get_operator_zone(), "renamed"
            edit_zones(self.harness, remove=zone, add=zone | {"name": self.operator_zone_name})
        self.stop_daemon()
        zones = [zone | {"name": f"{zone['name']}-2"} for zone in self.harness.settings["zones"]]
        self.harness.configure(name=f"{self.harness.settings['name']}-2", zones=zones)
        self.start_daemon()

    def change_frame_size(self):
        self.stop_daemon()
        current_width = self.harness.settings["camera"]["width"]
        self.calibrate(width=self.random.choice([width for width in FRAME_WIDTHS if width != current_width]))
        self.start_daemon()

    def turn_mount_and_recalibrate(self):
        self.stop_daemon()
        self.calibrate(mount_pan=self.random.choice([-1, 1]) * self.random.uniform(5, 8))
        self.start_daemon()

    def read_subscriptions(self):
        """Return the ZeroMQ and the MQTT messages since the last call."""
        frames = []
        while self.subscriber.poll(0):
            frames.append(self.subscriber.recv_multipart())
        count = len(self.mqtt_messages)
        messages, self.mqtt_messages[:count] = self.mqtt_messages[:count], []
        return frames, [(message.topic, message.payload) for message in messages]

    def find_output_leaks(self):
        harness, (live_frames, mqtt_messages) = self.harness, self.read_subscriptions()
        events, (exported, exported_crops) = (
            harness.read_events(),
            export_events("--state-dir", harness.state_directory),
        )
        expected_seqs = list(range(1, harness.get_status().seq + 1))
        assert [event.seq for event in events] == [event["seq"] for event in exported] == expected_seqs
        assert any(event.text == PUBLIC_TEXT for event in events), "the public tag is withheld"
        mqtt_messages += read_retained(self.broker).items()
        paths = ["/api/objects?limit=200", *{f"/api/history?object={event.object}" for event in events}]
        crops = [request_http(harness, f"/api/crops/{event.seq}.jpg") for event in events]
        outputs = {
            "page": (
                [request_http(harness, path) for path in paths],
                [jpeg for status_code, jpeg in crops if status_code == 200],
            ),
            "live page": ([], asyncio.run(read_live_images(harness.url))),
            "live events": ([frames[1] for frames in live_frames], [frames[2] for frames in live_frames]),
            "replay": (events, [event.crop for event in events]),
            "export": (exported, exported_crops),
            "MQTT": (
                mqtt_messages,
                [data for topic, data in mqtt_messages if data and "/picture" in topic[-8:]],
            ),
        }
        leaks = {f"{name}: text" for name, (texts, _) in outputs.items() if SECRET_TEXT in repr(texts)}
        return leaks | {
            f"{name}: pixels"
            for name, (_, jpegs) in outputs.items()
            if any(map(contains_secret_pixels, jpegs))
        }

    def find_file_leaks(self, last_seq, earlier_files):
        """Check the events after `last_seq`, and the files that differ from `earlier_files`."""
        leaks = set()
        with closing(sqlite3.connect(self.harness.state_directory / "events.sqlite")) as connection:
            for body, crop in connection.execute("SELECT body, crop FROM events WHERE seq > ?", [last_seq]):
                leaks |= {"store: text"} if SECRET_TEXT in body else set()
                leaks |= {"store: pixels"} if contains_secret_pixels(crop) else set()
        for path, data in self.read_files().items():
            if data == earlier_files.get(path) or (last_seq and path.name.startswith("events.sqlite")):
                continue
            if SECRET_TEXT.encode() in data:
                leaks.add(f"{path.name}: text")
            if path.suffix == ".json" and self.count_secret_landmarks(json.loads(data)):
                leaks.add(f"{path.name}: landmarks")
            if path.suffix == ".npz":
                leaks |= self.find_memory_leaks(path)
        return leaks

    def count_secret_landmarks(self, fields):
        landmarks = fields.get("landmarks") or {}
        texts = (
            [landmarks]
            if isinstance(landmarks, str)
            else [text for landmark_sets in landmarks.values() for text in landmark_sets]
        )
        mount_pan = self.mount_pans.get(fields.get("id", fields.get("calibration")))
        return sum(is_in_tag(*to_angles(Landmarks.from_base64(text).rays), mount_pan).sum() for text in texts)

    def find_memory_leaks(self, path):
        with np.load(path) as arrays:
            index = json.loads(str(arrays["index"]))
            mount_pan, leaks = self.mount_pans[index["context"]["calibration"]], set()
            for name, array in arrays.items():
                if name.startswith("jpeg") and shows_tag(
                    array.tobytes(), index["views"][int(name[4:])], mount_pan
                ):
                    leaks.add(f"{path.name}: pixels")
                if name.startswith("evidence") and is_in_tag(array["pan"], array["tilt"], mount_pan).any():
                    leaks.add(f"{path.name}: features")
        return leaks


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_covered_tag_is_never_output_or_stored(daemon_harness, broker, seed):
    broker.start()
    with PrivacyScenario(daemon_harness, broker, seed) as scenario:
        scenario.calibrate()
        scenario.start_daemon()
        wait_until(
            lambda: (
                scenario.run_looks()
                or {SECRET_TEXT, PUBLIC_TEXT} <= {event.text for event in daemon_harness.read_events()}
            )
        )
        scenario.first_secret_seq = next(
            event.seq for event in daemon_harness.read_events() if event.text == SECRET_TEXT
        )
        # Without a zone, every check finds the tag. MQTT sends only the latest image of a batch of events.
        expected_leaks = {f"{name}: text" for name in TEXT_OUTPUTS} | {
            f"{name}: pixels" for name in PIXEL_OUTPUTS
        }
        assert scenario.find_output_leaks() | {"MQTT: pixels"} == expected_leaks
        scenario.stop_daemon()
        assert scenario.find_file_leaks(0, {}) >= {
            *("store: text", "store: pixels", "events.sqlite: text"),
            *("calibration.json: landmarks", "memory.npz: pixels", "memory.npz: features"),
        }
        scenario.start_daemon()

        cover_actions = scenario.random.sample([scenario.add_operator_zone, scenario.add_config_zone], 2)
        actions = [
            *(cover_actions[1], scenario.remove_zones, scenario.rename_and_restart),
            *(scenario.change_frame_size, scenario.turn_mount_and_recalibrate),
        ]
        scenario.random.shuffle(actions)
        for action in (cover_actions[0], *actions):
            print(action.__name__)
            action()
            assert not scenario.find_output_leaks() | scenario.find_file_leaks(*scenario.coverage_baseline)

        if scenario.random.random() < 0.5:
            scenario.stop_daemon()
        scenario.run_command("purge")
        assert not scenario.find_file_leaks(0, {})
