"""Creates every ZeroMQ socket, and enforces CURVE on any address that is not local to this host."""

import ipaddress
import re
import socket as posix_socket
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import zmq
import zmq.asyncio
from pydantic import AfterValidator
from zmq.auth.thread import ThreadAuthenticator

from activesearch.errors import InputError
from activesearch.settings import ConfigPath, Settings
from activesearch.wire.keys import read_allowed_keys, read_key_pair, read_public_key

MAX_FRAME_BYTES = 32 * 2**20
"""libzmq disconnects a peer that announces a larger frame, before reading the frame."""

SocketOptions = Mapping[int, int | bytes]

_ADDRESS_PATTERN = re.compile(r"ipc://.+|tcp://(?P<host>\[[\w:.%]+\]|[\w.*-]+):(?P<port>\*|[0-9]{1,5})")
_MAX_PORT = 65535
_ZAP_DOMAIN = "activesearch"


def _validate_address(address: str) -> str:
    match = _ADDRESS_PATTERN.fullmatch(address)
    if not match or (match["port"] not in (None, "*") and int(match["port"]) > _MAX_PORT):
        raise ValueError(f"{address!r} is not an address; write tcp://HOST:PORT or ipc://PATH")
    return address


Address = Annotated[str, AfterValidator(_validate_address)]


class ServerKeys(Settings):
    """The CURVE keys of a bound socket."""

    key: ConfigPath | None = None
    """This endpoint's NAME.key_secret file, from `activesearch keys`. Required for a non-local address."""
    allow: tuple[ConfigPath, ...] = ()
    """The NAME.key files of the allowed clients, or directories of them."""


class ClientKeys(Settings):
    """The CURVE keys of a connecting socket."""

    key: ConfigPath | None = None
    """This endpoint's NAME.key_secret file, from `activesearch keys`. Required for a non-local address."""
    server_key: ConfigPath | None = None
    """The server's NAME.key file."""


def is_local(address: str) -> bool:
    """Return whether `address` is IPC, a loopback IP address or `localhost`. Host names are not resolved."""
    match = _ADDRESS_PATTERN.fullmatch(address)
    if not match:
        return False
    if match["host"] is None or match["host"].lower() == "localhost":
        return True
    try:
        return ipaddress.ip_address(match["host"].strip("[]")).is_loopback
    except ValueError:
        return False


def get_bound_address(socket: zmq.asyncio.Socket) -> str:
    """Return the address of a bound socket, with the assigned port in place of `*`."""
    return socket.getsockopt_string(zmq.LAST_ENDPOINT)


@contextmanager
def bind(
    socket_type: int, address: str, keys: ServerKeys | None = None, *, options: SocketOptions | None = None
) -> Iterator[zmq.asyncio.Socket]:
    """Yield a socket bound to `address`. With `keys`, it accepts only the clients in `keys.allow`."""
    keys = keys or ServerKeys()
    with _create_socket(socket_type, address, options) as socket:
        allowed_keys = read_allowed_keys(keys.allow)
        if keys.key or keys.allow or not is_local(address):
            if not (keys.key and allowed_keys):
                raise _build_missing_key_error(address, "`allow` to a client's key" if keys.key else "`key`")
            socket.curve_publickey, socket.curve_secretkey = read_key_pair(keys.key)
            socket.curve_server = True
        # With a ZAP domain, libzmq rejects ZMTP 1.0. That version has no greeting, so a web page's POST to a
        # loopback port could otherwise be parsed as a message.
        socket.zap_domain = _ZAP_DOMAIN.encode()
        with _run_authenticator(socket, allowed_keys):
            _check_ipc_path_unused(address)
            try:
                socket.bind(_resolve_localhost(address))
            except zmq.ZMQError as error:
                raise InputError(f"cannot listen on {address}: {zmq.strerror(error.errno or 0)}") from None
            with closing(socket):  # Close before the authenticator stops, so that every client is checked.
                yield socket


@contextmanager
def create_client_socket(
    socket_type: int, address: str, keys: ClientKeys | None = None, *, options: SocketOptions | None = None
) -> Iterator[zmq.asyncio.Socket]:
    """Yield an unconnected socket for `address`, so that a monitor can be attached before the handshake."""
    keys = keys or ClientKeys()
    with _create_socket(socket_type, address, options) as socket:
        if keys.key or keys.server_key or not is_local(address):
            if not (keys.key and keys.server_key):
                raise _build_missing_key_error(address, "`server_key`" if keys.key else "`key`")
            socket.curve_publickey, socket.curve_secretkey = read_key_pair(keys.key)
            socket.curve_serverkey = read_public_key(keys.server_key)
        yield socket


def connect_socket(socket: zmq.asyncio.Socket, address: str) -> None:
    """Start connecting a socket that `create_client_socket` created for the same `address`."""
    try:
        socket.connect(_resolve_localhost(address))
    except zmq.ZMQError as error:
        raise InputError(f"cannot connect to {address}: {zmq.strerror(error.errno or 0)}") from None


@contextmanager
def connect(
    socket_type: int, address: str, keys: ClientKeys | None = None, *, options: SocketOptions | None = None
) -> Iterator[zmq.asyncio.Socket]:
    """Yield a socket that connects to `address` in the background, and reconnects automatically."""
    with create_client_socket(socket_type, address, keys, options=options) as socket:
        connect_socket(socket, address)
        yield socket


@contextmanager
def _create_socket(
    socket_type: int, address: str, options: SocketOptions | None
) -> Iterator[zmq.asyncio.Socket]:
    try:
        _validate_address(address)
    except ValueError as error:
        raise InputError(str(error)) from None
    defaults: SocketOptions = {zmq.LINGER: 0, zmq.MAXMSGSIZE: MAX_FRAME_BYTES, zmq.IPV6: "://[" in address}
    # A context has only one authenticator, so each socket gets its own context.
    with zmq.asyncio.Context() as context, context.socket(socket_type) as socket:
        for option, value in {**defaults, **(options or {})}.items():
            socket.set(option, value)
        yield socket


class _AllowList:
    """A pyzmq credentials provider that accepts only `allowed_keys`."""

    def __init__(self, allowed_keys: frozenset[bytes]) -> None:
        self._allowed_keys = allowed_keys

    def callback(self, domain: str, key: bytes) -> bool:
        return key in self._allowed_keys


@contextmanager
def _run_authenticator(socket: zmq.asyncio.Socket, allowed_keys: frozenset[bytes]) -> Iterator[None]:
    authenticator = ThreadAuthenticator(zmq.Context.shadow(socket.context.underlying))
    authenticator.configure_curve_callback(_ZAP_DOMAIN, _AllowList(allowed_keys))
    authenticator.start()
    try:
        yield
    finally:
        authenticator.stop()


def _resolve_localhost(address: str) -> str:
    return re.sub(r"(?i)^tcp://localhost:", "tcp://127.0.0.1:", address)


def _build_missing_key_error(address: str, missing_setting: str) -> InputError:
    reason = "has incomplete CURVE settings" if is_local(address) else "is not local, so it needs CURVE"
    return InputError(f"{address} {reason}: set {missing_setting} (`activesearch keys` creates keys)")


def _check_ipc_path_unused(address: str) -> None:
    """Raise `InputError` if an IPC path is a regular file or a listening socket. libzmq would delete it."""
    path = Path(address.removeprefix("ipc://"))
    if not address.startswith("ipc://") or not path.exists():
        return
    if not path.is_socket():
        raise InputError(f"cannot listen on {address}: that path is not a socket")
    with posix_socket.socket(posix_socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(str(path)) == 0:
            raise InputError(f"cannot listen on {address}: Address already in use")
