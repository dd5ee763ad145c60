"""A network namespace with only loopback, for multicast and for programs that bind fixed ports."""

import shutil
import subprocess

_SETUP_SCRIPT = 'ip link set lo up multicast on && ip route add 224.0.0.0/4 dev lo src 127.0.0.1 && exec "$@"'
_UNSHARE_FLAGS = "--map-root-user", "--net", "--pid", "--kill-child"
COMMAND_PREFIX = ["unshare", *_UNSHARE_FLAGS, "sh", "-c", _SETUP_SCRIPT, "sh"]
"""Runs the command that follows it in the namespace. Its child processes are killed when it exits."""


def is_available():
    return (
        shutil.which("unshare")
        and not subprocess.run([*COMMAND_PREFIX, "true"], capture_output=True).returncode
    )
