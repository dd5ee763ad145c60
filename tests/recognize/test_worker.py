import json
import subprocess

import pytest
import zmq

from activesearch.recognize import serialization
from activesearch.recognize.pool import RecognizerSettings, WorkerPool
from activesearch.recognize.worker import MAX_QUEUED_REQUESTS
from activesearch.wire import sockets
from activesearch.wire.keys import create_key_pair
from tests.recognize.fault_injection import RECOGNIZER_NAME, build_look
from tests.recognize.pool_helpers import assert_handshake_refused, get_worker_states, wait_until


def build_request(token, command="", timeout_s=60.0):
    return serialization.encode_request(build_look(1, command), token, timeout_s, raw=False)


async def receive_reply(socket):
    assert await socket.poll(30_000)
    return json.loads(await socket.recv())


async def test_malformed_messages_are_counted_and_worker_continues(start_worker):
    process = start_worker(RECOGNIZER_NAME, stderr=subprocess.PIPE)
    with sockets.connect(zmq.DEALER, process.address) as socket:
        for frames in (
            [b"\x80\x04"],
            [b"", b""],
            [b"null"],
            [build_request("corrupt")[0], b"no JPEG"],
            build_request("valid"),
        ):
            await socket.send_multipart(frames)
        replies = [await receive_reply(socket) for _ in range(2)]
        expected = [("failed", "corrupt"), ("answer", "valid")]
        assert [(reply["type"], reply["request"]) for reply in replies] == expected
        await socket.send(b'{"v":2,"type":"hello"}')
        assert (await receive_reply(socket))["v"] == 1
    process.terminate()
    assert "stopped: 5 malformed, 1 answered" in process.stderr.read()


async def test_queue_is_bounded_and_expired_requests_are_skipped(start_worker):
    with sockets.connect(zmq.DEALER, start_worker(RECOGNIZER_NAME).address) as socket:
        await socket.send_multipart(build_request("slow", "sleep 2"))
        for index in range(MAX_QUEUED_REQUESTS + 3):
            await socket.send_multipart(build_request(str(index), timeout_s=0.01))
        replies = [await receive_reply(socket) for _ in range(MAX_QUEUED_REQUESTS + 4)]
    rejected = ["the queue is full (16 requests)"] * 3
    expired = ["the request expired in the queue (timeout_s=0.01)"] * MAX_QUEUED_REQUESTS
    assert [reply.get("reason") for reply in replies] == [*rejected, None, *expired]


async def test_stuck_worker_exits_with_status_1(start_worker):
    process = start_worker(RECOGNIZER_NAME, "--stuck-s", "0.2", stderr=subprocess.PIPE)
    with sockets.connect(zmq.DEALER, process.address) as socket:
        await socket.send_multipart(build_request("token", "sleep 600"))
        assert process.wait(30) == 1
    assert "the recognizer is stuck" in process.stderr.read()


async def test_missing_or_wrong_key_is_reported_as_refused(start_worker, tmp_path):
    worker_public, worker_secret = create_key_pair(tmp_path, "worker")
    daemon_public, daemon_secret = create_key_pair(tmp_path, "daemon")
    _, unlisted_secret = create_key_pair(tmp_path, "unlisted")
    address = start_worker(RECOGNIZER_NAME, "--key", worker_secret, "--allow", daemon_public).address
    settings = RecognizerSettings(addresses=[address], key=daemon_secret, server_key=worker_public)
    async with WorkerPool(settings) as pool:
        assert await pool.request_detections(build_look(1))
    for key, server_key in [(None, None), (unlisted_secret, worker_public), (daemon_secret, daemon_public)]:
        await assert_handshake_refused(
            RecognizerSettings(addresses=[address], key=key, server_key=server_key)
        )


async def test_server_keys_overrides_server_key_per_address(start_worker, tmp_path):
    first_public, first_secret = create_key_pair(tmp_path, "first")
    second_public, second_secret = create_key_pair(tmp_path, "second")
    daemon_public, daemon_secret = create_key_pair(tmp_path, "daemon")
    addresses = [
        start_worker(RECOGNIZER_NAME, "--key", secret_file, "--allow", daemon_public).address
        for secret_file in (first_secret, second_secret)
    ]
    settings = {"addresses": addresses, "key": daemon_secret, "server_key": first_public}
    async with WorkerPool(RecognizerSettings(**settings, server_keys={addresses[1]: second_public})) as pool:
        await wait_until(lambda: get_worker_states(pool) == ["idle", "idle"])
    with pytest.raises(ValueError, match="not among `addresses`"):
        RecognizerSettings(**settings, server_keys={"ipc://other": second_public})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["codes", "-o", "aruco"], "write KEY=VALUE"),
        (["os.path:join", "-o", "max_px=8"], "max_px is less than min_px"),
        (["absent:find"], "No module named 'absent'"),
        (["detector", "-o", "model=acme/unprepared"], "run `activesearch models acme/unprepared`"),
    ],
)
def test_invalid_arguments_print_one_error_line(run_command, get_ipc_address, arguments, message):
    result = run_command("worker", *arguments, "--bind", get_ipc_address("worker"))
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr


def test_worker_without_keys_rejects_remote_address(run_command, remote_address):
    result = run_command("worker", "codes", "--bind", remote_address)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "needs CURVE" in result.stderr
