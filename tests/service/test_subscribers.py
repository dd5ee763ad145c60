"""Clients of a real daemon, whose store holds events 1 to 300 except those that retention deleted."""

import csv
import io
import json
import subprocess
from contextlib import closing
from itertools import islice

import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from activesearch.service.store import EventStore
from activesearch.wire import addresses, sockets
from activesearch.wire.control import ControlReply
from activesearch.wire.subscriber import subscribe
from tests.common import COMMAND
from tests.service.daemon_harness import DaemonHarness, make_event

STORED_SEQS = [*range(51, 120), *range(121, 301)]
UNTRUSTED_TEXT = '=cmd|"/c calc"!A1,\n<b>é</b>'


@pytest.fixture(scope="module")
def daemon():
    with closing(DaemonHarness()) as harness:
        harness.state_directory.mkdir()
        with closing(EventStore(harness.state_directory)) as store:
            store.append_events(
                *(
                    make_event(seq, "object.gone", crop=bytes([seq % 256]) * 9000, text=UNTRUSTED_TEXT)
                    for seq in STORED_SEQS
                )
            )
        yield harness.start(recognizer={"addresses": [f"ipc://{harness.directory}/absent"]})


def test_replay_spans_batches_and_reports_each_gap(daemon):
    gaps = []
    events = list(subscribe(daemon.address, since=7, follow=False, on_gap=gaps.append))
    assert [event.seq for event in events] == STORED_SEQS
    assert all(event.crop == bytes([event.seq % 256]) * 9000 for event in events)
    assert gaps == [range(8, 51), range(120, 121)]


def test_subscriber_without_since_starts_at_latest_event(daemon):
    assert list(subscribe(daemon.address, follow=False)) == []
    assert [event.seq for event in islice(subscribe(daemon.address, last=2), 2)] == [299, 300]


def test_sequence_number_from_another_store_restarts_replay(daemon, caplog):
    assert [event.seq for event in daemon.read_events(since=9999)] == STORED_SEQS
    assert "never held event 9999" in caplog.text


def test_events_command_prints_json_saves_crops_and_reports_gap(daemon, tmp_path):
    result = daemon.run_cli("events", "--since", 118, "--count", 2, "--crops", tmp_path / "crops")
    assert [json.loads(line)["seq"] for line in result.stdout.splitlines()] == [119, 121]
    assert (tmp_path / "crops/121.jpg").read_bytes() == bytes([121]) * 9000
    assert (result.returncode, result.stderr) == (0, "activesearch: events 120 to 120 are no longer kept\n")


def test_csv_export_from_store_escapes_formulas(daemon):
    result = daemon.run_cli("events", "--state-dir", daemon.state_directory, "--csv")
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert [int(row["seq"]) for row in rows] == STORED_SEQS
    assert (rows[0]["text"], rows[0]["tilt"], rows[0]["bearing"]) == ("'" + UNTRUSTED_TEXT, "-2.0", "")


def test_events_command_exits_silently_on_closed_pipe(daemon):
    command = [*COMMAND, "events", "--since", "120", "--address", daemon.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_absent_worker_is_awaited_and_reported(daemon):
    assert daemon.wait_for_status(lambda status: "worker" in status.detail).state == "waiting"
    status_code, body = daemon.get_http("/healthz")
    assert (status_code, json.loads(body)["problems"]) == (503, ["no recognizer worker is up yet"])
    result = daemon.run_cli("ctl", "look", "-5", "-2")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "the search has not started" in result.stderr


FIELD_VALUES = (
    st.none() | st.floats() | st.integers() | st.text(max_size=5) | st.lists(st.integers(), max_size=2)
)
REQUESTS = st.fixed_dictionaries(
    {"command": st.sampled_from(["look", "replay", "status", "explode"])},
    optional=dict.fromkeys(["version", "pan", "tilt", "bearing", "after", "novel"], FIELD_VALUES),
)


@given(st.binary(max_size=50) | REQUESTS.map(lambda request: json.dumps(request).encode()))
def test_any_request_gets_reply(daemon, request_bytes):
    with sockets.connect(zmq.REQ, addresses.get_control_address(daemon.address)) as async_socket:
        socket = zmq.Socket.shadow(async_socket)
        socket.send(request_bytes)
        assert socket.poll(30_000)
        reply = ControlReply.model_validate_json(socket.recv_multipart()[0])
    assert reply.status.seq == 300
    assert reply.error or b'"status"' in request_bytes or b'"replay"' in request_bytes


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["ctl", "look", "5"], "look takes PAN and TILT"),
        (["ctl", "look", "5", "100"], "tilt: Input should be less than or equal to 90"),
        (["ctl", "look", "--bearing", "5", "0"], "needs `north`"),
        (["events", "--state-dir", "nowhere"], "nowhere has no events.sqlite"),
    ],
)
def test_invalid_command_prints_one_line_error(daemon, arguments, expected_message):
    result = daemon.run_cli(*arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert expected_message in result.stderr
