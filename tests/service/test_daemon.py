import asyncio
import json
import math
import os
import signal
import socket
import subprocess
import time
from contextlib import closing, suppress
from datetime import UTC, datetime

import pytest
import zmq
from prometheus_client.parser import text_string_to_metric_families

from activesearch import images
from activesearch.errors import InputError
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.service import lifecycle, search_monitor
from activesearch.service.config import load_config
from activesearch.wire import sockets
from tests.common import COMMAND, ROOT
from tests.service.daemon_harness import SQUARE_CENTRES, DaemonHarness, wait_until

CAMERA_NAME = 'Quai "Süd"'
SQUARE_DIRECTIONS = [(-21.6, 10), (15.6, 7), (-2, -8)]


def has_all_squares(status):
    return status.present.get("square") == len(SQUARE_CENTRES)


def test_example_config_finds_tags_and_sigterm_stops_daemon_and_worker(daemon_harness):
    overrides = {
        "ACTIVESEARCH_STATE_DIR": str(daemon_harness.state_directory),
        "ACTIVESEARCH_EVENTS__ADDRESS": daemon_harness.address,
        "ACTIVESEARCH_WEB__PORT": "0",
        "ACTIVESEARCH_CAMERA__SPEED": "10",
    }
    daemon_harness.start(overrides, ROOT / "configs/sim.toml")
    output = json.loads(daemon_harness.run_cli("events", "--count", 1).stdout)
    assert (output["topic"], output["camera"], output["label"]) == ("object.new", "sim", "qr")
    assert output["text"].startswith("PAL-")
    [worker] = daemon_harness.get_status().workers
    start_time = time.monotonic()
    assert daemon_harness.stop() == 0
    assert time.monotonic() - start_time < 5
    with pytest.raises(ProcessLookupError):
        os.kill(worker.pid, 0)
    assert "Traceback" not in daemon_harness.log


@pytest.fixture(scope="module")
def subscribed_daemon():
    """A daemon that has found every square, and a SUB socket that was connected from its start."""
    with (
        closing(DaemonHarness()) as harness,
        sockets.connect(zmq.SUB, harness.address, options={zmq.SUBSCRIBE: b""}) as sub_socket,
    ):
        harness.start(name=CAMERA_NAME, north=350, log={"format": "json", "level": "debug"})
        harness.wait_for_status(has_all_squares)
        yield harness, zmq.Socket.shadow(sub_socket)


def test_each_object_has_one_new_event_with_direction_and_crop(subscribed_daemon):
    harness, _ = subscribed_daemon
    events = harness.read_events()
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    new_events = sorted(
        (event for event in events if event.topic == "object.new"), key=lambda event: event.direction.pan
    )
    focal_length_px = 640 / math.tan(math.radians(30))
    for event, (x, y) in zip(new_events, sorted(SQUARE_CENTRES), strict=True):
        pan = math.degrees(math.atan2(x - 640, focal_length_px))
        tilt = math.degrees(math.atan2(360 - y, math.hypot(x - 640, focal_length_px)))
        direction = event.direction
        assert (direction.pan, direction.tilt, direction.bearing) == pytest.approx(
            (pan, tilt, (pan + 350) % 360), abs=0.2
        )
        crop = images.decode(event.crop)
        assert crop[len(crop) // 2, crop.shape[1] // 2].tolist() == pytest.approx([0, 0, 255], abs=30)
        assert (event.camera, event.run, event.stored) == (CAMERA_NAME, harness.get_status().run, True)
        assert abs((datetime.now(UTC) - event.time).total_seconds()) < 300
        assert 0 <= (event.time - event.capture_time).total_seconds() < 60
        assert (event.velocity.right, event.velocity.up) == pytest.approx((0, 0), abs=0.1)


def test_sub_socket_receives_topic_json_and_jpeg(subscribed_daemon):
    harness, sub_socket = subscribed_daemon
    assert sub_socket.poll(30_000)
    first_event = harness.read_events()[0]
    topic, body, jpeg = sub_socket.recv_multipart()
    assert topic == b"object.new"
    assert json.loads(body) == first_event.model_dump(mode="json")
    assert jpeg == first_event.crop


def test_metrics_health_status_and_logs_agree(subscribed_daemon):
    harness, _ = subscribed_daemon
    status_code, text = harness.get_http("/metrics")
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    metric_values = {
        (sample.name, *sorted(set(sample.labels.values()) - {CAMERA_NAME})): sample.value
        for sample in samples
    }
    assert status_code == 200
    assert (
        metric_values["activesearch_objects", "square"]
        == metric_values["activesearch_events_total", "object.new"]
        == 3
    )
    assert metric_values["activesearch_healthy",] == metric_values["activesearch_workers_up",] == 1
    assert metric_values["activesearch_looks_total",] > 3
    assert harness.get_http("/healthz")[0] == 200
    assert "objects    3 square\n" in harness.run_cli("ctl", "status").stdout
    assert {json.loads(line)["camera"] for line in harness.log_lines} == {CAMERA_NAME}


def test_look_command_accepts_bearing(subscribed_daemon):
    harness, _ = subscribed_daemon
    assert harness.run_cli("ctl", "look", "--bearing", "5", "-3").returncode == 0
    wait_until(lambda: "at pan 15.00, tilt -3.00, zoom 4.0: cue" in harness.log, "the cued look")
    with harness.open_control() as control, pytest.raises(InputError, match="reach"):
        control.look(170, 0)


def test_second_daemon_is_refused_on_locked_state_directory(subscribed_daemon):
    harness, _ = subscribed_daemon
    result = subprocess.run(
        [*COMMAND, "run", harness.config_path], capture_output=True, text=True, check=False
    )
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "in use by another activesearch" in result.stderr
    assert not harness.get_status().problems


def test_restart_preserves_pause_objects_and_sequence(daemon_harness):
    daemon_harness.start().wait_for_status(has_all_squares)
    assert daemon_harness.run_cli("ctl", "pause").stdout == "paused\n"
    status_before = daemon_harness.wait_for_status(lambda status: status.state == "paused")
    assert daemon_harness.stop(signal.SIGINT) == 0

    daemon_harness.start(log={"level": "debug"})
    status_after = daemon_harness.wait_for_status(lambda status: status.state == "paused")
    assert status_after.seq == status_before.seq
    assert status_after.present == status_before.present
    assert status_after.store == status_before.store
    with daemon_harness.open_control() as control:
        with pytest.raises(InputError, match="paused"):
            control.look(0, 0)
        time.sleep(0.5)
        assert control.resume().looks == 0
        for pan, tilt in 2 * SQUARE_DIRECTIONS:
            control.look(pan, tilt)
    wait_until(lambda: daemon_harness.log.count(": cue\n") >= 12, "two zooms per cue")
    assert [event.topic for event in daemon_harness.read_events()].count("object.new") == len(SQUARE_CENTRES)


def test_look_is_refused_when_cue_queue_is_full(daemon_harness):
    daemon_harness.start(camera={"speed": 0.01}).wait_for_status(lambda status: status.state == "searching")
    with daemon_harness.open_control() as control:
        for pan in range(6):
            control.look(pan, 0)
    result = daemon_harness.run_cli("ctl", "look", 10, 0)
    assert (result.returncode, "looks are queued" in result.stderr) == (1, True)


def test_full_tracker_is_unhealthy(daemon_harness):
    daemon_harness.start(patrol={"max_objects": 2})
    daemon_harness.wait_for_status(lambda status: status.present.get("square") == 2)
    status_code, body = daemon_harness.get_http("/healthz")
    assert (status_code, "patrol.max_objects (2) is reached" in body) == (503, True)


def test_stop_condition_exits_after_subscribers_receive_events(daemon_harness):
    daemon_harness.start(search={"max_targets": 2})
    output = daemon_harness.run_cli("events", "--count", 2).stdout
    assert (output.count("object.new"), daemon_harness.wait_for_exit()) == (2, 0)


def test_unknown_target_label_exits_with_one_line_error(daemon_harness):
    assert daemon_harness.launch(search={"targets": ["sqare"]}, log={"level": "error"}).wait_for_exit() == 1
    assert daemon_harness.log == "activesearch: the recognizer has no label 'sqare'; near matches: square\n"


async def test_watchdog_pings_stop_when_search_stalls(daemon_harness, monkeypatch):
    original_run_steps, stall_requested = SearchLoop.run_steps, asyncio.Event()

    async def run_steps_until_stall(search):
        async for step in original_run_steps(search):
            yield step
            if stall_requested.is_set() and getattr(step, "is_wide", None) is False:
                await asyncio.Future()

    async def receive_notifications(timeout_s):
        notifications = []
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not notifications or "searching" not in notifications[-1]:
                    notifications.append(
                        (await asyncio.get_running_loop().sock_recv(notify_socket, 999)).decode()
                    )
        return notifications

    monkeypatch.setattr(SearchLoop, "run_steps", run_steps_until_stall)
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{daemon_harness.directory}")
    monkeypatch.setenv("WATCHDOG_USEC", "150000")
    daemon_harness.configure(camera={"speed": 1}, recognizer={"timeout_s": 1, "tries": 1})
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(f"\0{daemon_harness.directory}")
        notify_socket.setblocking(False)
        daemon_task = asyncio.create_task(lifecycle.run_daemon(load_config(daemon_harness.config_path)))
        notifications = await receive_notifications(60)
        assert notifications[0] == "READY=1"
        assert notifications.count("READY=1") == 1
        assert notifications[-2] == "WATCHDOG=1"
        stall_requested.set()
        monkeypatch.setattr(search_monitor, "STALL_MARGIN_S", 2)
        async with asyncio.timeout(60):
            while await receive_notifications(1):
                pass
        with daemon_harness.open_control() as control:
            assert "no progress" in (await asyncio.to_thread(control.status)).problems[0]
        daemon_task.cancel()
        await asyncio.wait([daemon_task])
