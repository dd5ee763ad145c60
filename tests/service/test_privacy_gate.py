"""Stored events leave only through the privacy gate, and a purge erases what the gate withholds."""

import json
import sqlite3
from contextlib import closing

import cv2
import numpy as np
import pytest

from activesearch import images
from activesearch.geometry import Lens, Pose
from activesearch.service.store import EventStore
from tests.service.daemon_harness import make_event, render_square_scene, wait_until
from tests.service.mqtt_broker import MqttListener
from tests.service.outputs import edit_zones, export_events, read_retained, request_http, run_activesearch
from tests.service.tag_camera import SECRET_TEXT, count_secret_pixels, render_tag

ZONE = {"kind": "privacy", "pan": [-23, -9], "tilt": [-7, 7]}
"""It covers the tag of `tag_harness`."""


def count_secret_crops(crops):
    return sum(count_secret_pixels(images.decode(crop)) > 0 for crop in crops)


@pytest.fixture
def tag_harness(daemon_harness):
    image = cv2.cvtColor(render_square_scene()[..., 0], cv2.COLOR_GRAY2BGR)
    image[260:460, 220:420] = render_tag(SECRET_TEXT, (90, 0, 90), (255, 170, 255))
    cv2.imwrite(str(daemon_harness.directory / "scene.png"), image)
    daemon_harness.configure(
        camera={"sensor_width": 1280}, recognizer={"name": "codes"}, search={"targets": ["qr"]}
    )
    return daemon_harness


def wait_for_tag(harness):
    harness.start().wait_for_status(lambda status: status.present, "the tag")


def wait_for_gone(harness):
    harness.wait_for_status(lambda status: not status.present, "the tag's object.gone")


def read_store_bytes(harness):
    return b"".join(path.read_bytes() for path in harness.state_directory.glob("*events.sqlite*"))


def test_new_zone_applies_to_mqtt_replay_and_export(tag_harness, broker):
    harness, image_topic = tag_harness, "activesearch/test/picture"
    broker.start()
    wait_for_tag(harness)
    assert count_secret_crops([wait_until(lambda: read_retained(broker).get(image_topic))])
    with closing(MqttListener(broker)) as listener:
        edit_zones(harness, add=ZONE)
        wait_for_gone(harness)
        last_seq = harness.get_status().seq
        wait_until(lambda: last_seq in listener.event_seqs)
        assert json.loads(listener.latest_payloads["activesearch/test/events"])["text"] is None
    assert not count_secret_crops([read_retained(broker)[image_topic]])
    for source in ("--address", harness.address), ("--state-dir", harness.state_directory):
        events, crops = export_events(*source)
        assert [(event["seq"], event["text"], event["redacted"]) for event in events] == [
            (seq, None, True) for seq in range(1, last_seq + 1)
        ]
        assert not count_secret_crops(crops)

    edit_zones(harness, remove=ZONE)
    first_event = harness.read_events()[0]
    assert (first_event.text, count_secret_crops([first_event.crop])) == (SECRET_TEXT, 1)


def test_gone_event_is_filtered_before_storage_after_frame_size_change(tag_harness):
    harness = tag_harness
    wait_for_tag(harness)
    harness.stop()
    harness.start(camera={"sensor_width": 640}, zones=[ZONE])
    wait_for_gone(harness)
    with closing(sqlite3.connect(harness.state_directory / "events.sqlite")) as connection:
        [(body, crop)] = connection.execute("SELECT body, crop FROM events WHERE body LIKE '%object.gone%'")
    assert not count_secret_crops([crop])
    assert SECRET_TEXT not in body


def append_version_1_events(harness):
    """Store a secret object in `ZONE`, and a public one whose crop's left edge shows the secret's pixels."""
    lens, pose = Lens(1920, 1080, 60), Pose(0, 0, 1)
    frame = np.random.default_rng(0).integers(120, 140, (1080, 1920, 1), np.uint8).repeat(3, 2)
    frame[400:680, 300:690] = (255, 0, 255)
    events = []
    for seq, text, (x, y, size) in (1, SECRET_TEXT, (400, 440, 200)), (2, "PUBLIC", (750, 340, 400)):
        padding, box = size // 4 + 1, (x, y, size, size)
        crop = frame[y - padding : y + size + padding, x - padding : x + size + padding]
        fields = {"direction": lens.to_angular_box(pose, box)._asdict(), "view": pose._asdict(), "box": box}
        events.append(make_event(seq, text=text, crop=images.encode(crop), **fields))
    assert count_secret_crops(event.crop for event in events) == 2
    harness.state_directory.mkdir()
    with closing(EventStore(harness.state_directory)) as store:
        store.append_events(*events)
    return events


def test_events_without_footprint_are_filtered_before_the_search_starts(daemon_harness):
    append_version_1_events(daemon_harness)
    daemon_harness.start(recognizer={"addresses": [f"ipc://{daemon_harness.directory}/absent"]}, zones=[ZONE])
    for source in ("--address", daemon_harness.address), ("--state-dir", daemon_harness.state_directory):
        events, crops = export_events(*source)
        assert [event["text"] for event in events] == [None, "PUBLIC"]
        assert not count_secret_crops(crops)
        assert images.decode(crops[1])[:, 200:].min() > 100
    assert [request_http(daemon_harness, f"/api/crops/{seq}.jpg")[0] for seq in (1, 2)] == [404, 200]


def test_gate_withholds_everything_if_the_zones_file_is_corrupt(daemon_harness):
    append_version_1_events(daemon_harness)
    (daemon_harness.state_directory / "zones.json").write_text("{")
    events, crops = export_events("--state-dir", daemon_harness.state_directory)
    assert [event["text"] for event in events] == [None, None]
    assert not any(images.decode(crop).any() for crop in crops)


@pytest.mark.parametrize("is_running", [False, True])
def test_purge_erases_private_bytes_from_the_store_files(daemon_harness, is_running):
    secret, _ = append_version_1_events(daemon_harness)
    (daemon_harness.state_directory / "damaged-events.sqlite").write_bytes(read_store_bytes(daemon_harness))
    daemon_harness.configure(recognizer={"addresses": [f"ipc://{daemon_harness.directory}/absent"]})
    failed_purge = run_activesearch("purge", daemon_harness.config_path)
    assert (failed_purge.returncode, failed_purge.stderr.count("\n")) == (1, 1)
    assert "no privacy zone" in failed_purge.stderr

    daemon_harness.configure(zones=[ZONE])
    if is_running:
        daemon_harness.start()
        assert request_http(daemon_harness, "/api/control", {"command": "purge"})[0] == 400
    samples = [SECRET_TEXT.encode(), secret.crop[700:740]]
    assert all(sample in read_store_bytes(daemon_harness) for sample in samples)
    assert run_activesearch("purge", daemon_harness.config_path).stdout.startswith("Purged 2 events")
    assert not any(sample in read_store_bytes(daemon_harness) for sample in samples)
    assert run_activesearch("purge", daemon_harness.config_path).stdout.startswith("Purged 0 events")
    with closing(sqlite3.connect(daemon_harness.state_directory / "events.sqlite")) as connection:
        rows = connection.execute("SELECT body, crop FROM events").fetchall()
    assert [json.loads(body)["text"] for body, _ in rows] == [None, "PUBLIC"]
    assert not count_secret_crops(crop for _, crop in rows)


def test_moved_mount_is_unhealthy_and_leaves_earlier_events_unlocatable(daemon_harness):
    daemon_harness.start(zones=[{"kind": "privacy", "pan": [-5, 5], "tilt": [10, 15]}])
    last_seq = daemon_harness.wait_for_status(lambda status: status.present and status.looks > 3).seq
    assert all(images.decode(event.crop).any() for event in daemon_harness.read_events())
    daemon_harness.stop()
    cv2.imwrite(str(daemon_harness.directory / "scene.png"), np.roll(render_square_scene(), 120, 1))
    daemon_harness.start().wait_for_status(
        lambda status: status.state == "paused", "the detection of the moved mount"
    )
    status_code, body = daemon_harness.get_http("/healthz")
    assert status_code == 503
    assert "then confirm" in json.loads(body)["problems"][0]

    with daemon_harness.open_control() as control:
        control.confirm()
    wait_until(
        lambda: any(
            event.topic == "object.new" and not event.redacted
            for event in daemon_harness.read_events(last_seq)
        )
    )
    assert not daemon_harness.get_status().problems
    assert all(event.redacted for event in daemon_harness.read_events()[:last_seq])
