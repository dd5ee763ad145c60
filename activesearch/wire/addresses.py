"""The daemon's socket addresses. This module imports nothing, so that `--help` can show the default."""

DEFAULT_EVENTS_ADDRESS = "tcp://127.0.0.1:7700"


def get_control_address(events_address: str) -> str:
    """Return the control address for `events_address`: the next TCP port, or the IPC path + "-control"."""
    if events_address.startswith("ipc://"):
        return f"{events_address}-control"
    host, _, port = events_address.rpartition(":")
    return f"{host}:{int(port) + 1}" if port.isdecimal() else events_address
