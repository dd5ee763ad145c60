"""Runs every sample of docs/events.md against a daemon, with only its address changed."""

import json
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from contextlib import closing, contextmanager

import pytest
import zmq

from activesearch.wire import addresses, keys, sockets
from activesearch.wire.control import Control, DaemonStatus, DaemonUnreachable
from activesearch.wire.events import Event
from tests.common import ENV, ROOT, extract_code_samples, read_doc
from tests.service.daemon_harness import CHURN_CONFIG, DaemonHarness, find_free_port

EVENTS_DOC = read_doc("events.md")


def substitute_address(harness, text):
    return re.sub(r"tcp://(127.0.0.1|mast):7700", harness.address, text)


def run_shell(harness, text):
    environment = ENV | {"ACTIVESEARCH_ADDRESS": harness.address}
    command = ["bash", "-ec", substitute_address(harness, text)]
    return subprocess.run(
        command, cwd=harness.directory, env=environment, check=True, stdout=subprocess.PIPE
    ).stdout


@contextmanager
def follow_output(*command):
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout
        finally:
            process.kill()


@pytest.fixture(scope="module")
def daemon():
    with closing(DaemonHarness()) as harness:
        harness.start(events={"address": f"tcp://127.0.0.1:{find_free_port()}"}).wait_for_status(
            lambda status: status.seq >= 3
        )
        yield harness


@pytest.fixture
def require_node(require):
    is_installed = shutil.which("node") and (ROOT / "examples/node_modules/zeromq").is_dir()
    require(is_installed, "Node.js with zeromq is not installed: run .ci/install/examples.sh")


def test_shell_samples_run(daemon):
    export_script, control = extract_code_samples(EVENTS_DOC, "sh")[:2]
    assert json.loads(run_shell(daemon, export_script))["label"] == "square"
    first_event = json.loads((daemon.directory / "events.jsonl").read_text().splitlines()[0])
    assert first_event["object"] in (daemon.directory / "events.csv").read_text().splitlines()[1]
    assert (daemon.directory / "crops/1.jpg").read_bytes() == daemon.read_events()[0].crop
    assert run_shell(daemon, control).endswith(b"paused\nresumed\ncued\n")


def test_python_samples_run(daemon):
    subscriber, control = (
        substitute_address(daemon, text) for text in extract_code_samples(EVENTS_DOC, "python")
    )
    assert len(subscriber.splitlines()) <= 5
    with follow_output(sys.executable, "-c", subscriber) as lines:
        assert next(lines).startswith("1 object.new square ")
    with follow_output(sys.executable, "-c", control) as lines:
        assert next(lines).startswith("{'square': ")


def test_request_samples_succeed(daemon):
    with sockets.connect(zmq.REQ, addresses.get_control_address(daemon.address)) as async_socket:
        socket = zmq.Socket.shadow(async_socket)
        for line in extract_code_samples(EVENTS_DOC, "jsonl")[0].splitlines():
            socket.send_string(line)
            reply, *frames = socket.recv_multipart()
            assert json.loads(reply)["error"] is None
    assert frames[:3] == daemon.read_events()[0].to_frames()


def test_every_event_and_status_field_is_documented():
    [example] = extract_code_samples(EVENTS_DOC, "json")
    assert Event.parse(example).model_dump(mode="json") == json.loads(example)
    documented_fields = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\| (.*?) \|", EVENTS_DOC))))
    assert {*json.loads(example), *DaemonStatus.model_fields} <= documented_fields


def test_javascript_subscriber_prints_events(daemon, require_node):
    with follow_output(
        *substitute_address(daemon, extract_code_samples(EVENTS_DOC, "sh")[-1]).split()
    ) as lines:
        first_event = daemon.read_events()[0]
        assert json.loads(next(lines)) == first_event.model_dump(mode="json") | {
            "crop_bytes": len(first_event.crop)
        }


@pytest.fixture(scope="module")
def curve_daemon():
    with closing(DaemonHarness()) as harness:
        run_shell(harness, extract_code_samples(EVENTS_DOC, "sh")[2])
        keys.create_key_pair(harness.directory / "keys", "stranger")
        section = tomllib.loads(extract_code_samples(EVENTS_DOC, "toml")[0])["events"]
        harness.keys = build_client_keys(harness, "office")
        yield harness.start(
            events=section | {"address": f"tcp://127.0.0.1:{find_free_port()}"}, **CHURN_CONFIG
        )


def build_client_keys(harness, name):
    key_directory = harness.directory / "keys"
    return name and sockets.ClientKeys(
        key=key_directory / f"{name}.key_secret", server_key=key_directory / "mast.key"
    )


def test_allowed_key_receives_events(curve_daemon):
    assert json.loads(run_shell(curve_daemon, extract_code_samples(EVENTS_DOC, "sh")[3]))["camera"] == "test"


@pytest.mark.parametrize("name", [None, "stranger"])
def test_missing_or_unknown_key_is_rejected(curve_daemon, name):
    options, rejected_keys = {zmq.SUBSCRIBE: b""}, build_client_keys(curve_daemon, name)
    with (
        sockets.connect(zmq.SUB, curve_daemon.address, rejected_keys, options=options) as rejected_socket,
        sockets.connect(zmq.SUB, curve_daemon.address, curve_daemon.keys, options=options) as allowed_socket,
    ):
        with (
            Control(curve_daemon.address, rejected_keys, timeout_s=1) as control,
            pytest.raises(DaemonUnreachable),
        ):
            control.pause()
        assert zmq.Socket.shadow(allowed_socket).poll(30_000)
        assert not zmq.Socket.shadow(rejected_socket).poll(200)
    assert not curve_daemon.get_status().paused


def test_javascript_subscriber_with_key_misses_no_event_across_sigkill(curve_daemon, require_node):
    key_paths = curve_daemon.keys.key, curve_daemon.keys.server_key
    with follow_output("node", "examples/subscriber.mjs", curve_daemon.address, "0", *key_paths) as lines:
        received_events = [json.loads(next(lines))]
        curve_daemon.stop(signal.SIGKILL)
        run_id = curve_daemon.start().get_status().run
        while sum(event["run"] == run_id for event in received_events) < 10:
            received_events.append(json.loads(next(lines)))
    assert [event["seq"] for event in received_events] == list(range(1, len(received_events) + 1))


def test_non_loopback_address_is_refused_without_keys(daemon_harness):
    # An interface name counts as non-loopback. Binding to `lo` is harmless if the check fails.
    assert daemon_harness.launch(events={"address": f"tcp://lo:{find_free_port()}"}).wait_for_exit() == 1
    assert len(daemon_harness.log_lines) == 1
    assert "needs CURVE" in daemon_harness.log
