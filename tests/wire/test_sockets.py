import asyncio
import socket as posix_socket
import stat
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import zmq

from activesearch.errors import InputError
from activesearch.wire.keys import create_key_pair, read_key_pair
from activesearch.wire.sockets import ClientKeys, ServerKeys, bind, connect, get_bound_address, is_local

ANY_PORT = "tcp://127.0.0.1:*"


@pytest.fixture
def key_directory(tmp_path):
    for name in ("server", "allowed", "unlisted"):
        create_key_pair(tmp_path, name)
    return tmp_path


def build_client_keys(directory, client_name, server_name="server"):
    return ClientKeys(
        key=directory / f"{client_name}.key_secret", server_key=directory / f"{server_name}.key"
    )


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.0.2", "[::1]", "localhost", "LocalHost"])
def test_loopback_is_local(host):
    assert is_local(f"tcp://{host}:80")


@pytest.mark.parametrize(
    "host", ["*", "0.0.0.0", "[::]", "eth0", "192.0.2.1", "127.0.0.1.example.org", "127.0.0.1:0;192.0.2.1"]
)
def test_other_hosts_are_not_local(host):
    assert not is_local(f"tcp://{host}:80")


@pytest.mark.parametrize("open_socket", [bind, connect])
def test_remote_address_requires_keys(open_socket, remote_address):
    with pytest.raises(InputError, match="needs CURVE"), open_socket(zmq.DEALER, remote_address):
        pass


@pytest.mark.parametrize("address", ["5601", "localhost:5601", "tcp://127.0.0.1", "tcp://127.0.0.1:70000"])
def test_invalid_address_is_rejected(address):
    with pytest.raises(InputError, match="write tcp://HOST:PORT"), bind(zmq.ROUTER, address):
        pass


def test_empty_allow_list_is_rejected(key_directory):
    (key_directory / "empty").mkdir()
    server_keys = ServerKeys(key=key_directory / "server.key_secret", allow=[key_directory / "empty"])
    with pytest.raises(InputError, match="`allow`"), bind(zmq.ROUTER, ANY_PORT, server_keys):
        pass


async def test_only_allowed_client_receives_messages(key_directory):
    server_keys = ServerKeys(key=key_directory / "server.key_secret", allow=[key_directory / "allowed.key"])
    with bind(zmq.PUB, ANY_PORT, server_keys) as server, ExitStack() as stack:

        def connect_subscriber(client_keys):
            address = get_bound_address(server)
            return stack.enter_context(connect(zmq.SUB, address, client_keys, options={zmq.SUBSCRIBE: b""}))

        rejected_clients = [
            connect_subscriber(None),
            connect_subscriber(build_client_keys(key_directory, "unlisted")),
            connect_subscriber(build_client_keys(key_directory, "allowed", server_name="unlisted")),
        ]
        allowed_client = connect_subscriber(build_client_keys(key_directory, "allowed"))
        received_count = 0
        while received_count < 20:
            await server.send(b"message")
            if await allowed_client.poll(20):
                received_count += await allowed_client.recv() == b"message"
                await asyncio.sleep(0.02)
        assert [await client.poll(0) for client in rejected_clients] == [0, 0, 0]


async def test_frame_over_size_limit_is_not_delivered():
    with bind(zmq.ROUTER, ANY_PORT) as server:
        with connect(zmq.DEALER, get_bound_address(server)) as client:
            await client.send(bytes(32 * 2**20 + 1))
            assert not await server.poll(500)
        with connect(zmq.DEALER, get_bound_address(server)) as client:
            await client.send(bytes(32 * 2**20))
            assert len((await server.recv_multipart())[1]) == 32 * 2**20


async def test_zmtp_1_message_is_not_delivered():
    with bind(zmq.ROUTER, ANY_PORT) as server, posix_socket.socket() as tcp_client:
        port = int(get_bound_address(server).rpartition(":")[2])
        tcp_client.connect(("127.0.0.1", port))
        tcp_client.sendall(b"\x02\x00a\x06\x00pause")  # An identity and a message, with no greeting.
        assert not await server.poll(300)


def test_bind_does_not_replace_existing_ipc_path():
    with tempfile.TemporaryDirectory() as directory:
        regular_file = Path(directory, "file")
        regular_file.write_text("content")
        with pytest.raises(InputError, match="not a socket"), bind(zmq.PUB, f"ipc://{regular_file}"):
            pass
        assert regular_file.read_text() == "content"
        address = f"ipc://{directory}/socket"
        with bind(zmq.PUB, address), pytest.raises(InputError, match="in use"), bind(zmq.PUB, address):
            pass


def test_keys_command_writes_mode_0600_and_never_overwrites(run_command, tmp_path):
    def run_keys_command(*arguments):
        return run_command("keys", *arguments, cwd=tmp_path, umask=0)

    public_file, secret_file = (tmp_path / line for line in run_keys_command("mast").stdout.splitlines())
    assert [stat.S_IMODE(file.stat().st_mode) for file in (public_file, secret_file)] == [0o600, 0o600]
    public_key, secret_key = read_key_pair(secret_file)
    assert secret_key not in public_file.read_bytes()
    second_result = run_keys_command("mast")
    assert (second_result.returncode, second_result.stderr.count("\n")) == (1, 1)
    assert run_keys_command("mast", "--keep").returncode == 0
    assert read_key_pair(secret_file) == (public_key, secret_key)


def test_key_file_with_bom_and_crlf_is_read(key_directory):
    file = key_directory / "allowed.key_secret"
    expected = read_key_pair(file)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert read_key_pair(file) == expected


def test_invalid_key_file_or_name_is_rejected(key_directory):
    (key_directory / "invalid").write_text('public-key = "short"')
    cases = [("allowed.key", "only a public"), ("invalid", "not a CURVE"), ("absent", "cannot read")]
    for name, message in cases:
        with pytest.raises(InputError, match=message):
            read_key_pair(key_directory / name)
    with pytest.raises(InputError, match="invalid key name"):
        create_key_pair(key_directory, "../elsewhere")
