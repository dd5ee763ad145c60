import subprocess
import tempfile
from contextlib import ExitStack

import pytest

from tests.common import COMMAND


@pytest.fixture
def get_ipc_address():
    """Returns the IPC address for a name, in a directory whose path is short enough for a Unix socket."""
    with tempfile.TemporaryDirectory() as directory:
        yield lambda name: f"ipc://{directory}/{name}"


@pytest.fixture
def start_process():
    """Starts a process that is killed when the test ends."""
    with ExitStack() as stack:

        def start(*command, **options):
            options = {"stdout": subprocess.PIPE, "text": True} | options
            process = stack.enter_context(subprocess.Popen(list(map(str, command)), **options))
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def start_worker(start_process):
    """Starts `activesearch worker`, and returns its process, with `address` set, once it is listening."""

    def start(*arguments, bind="tcp://127.0.0.1:*", **options):
        process = start_process(*COMMAND, "worker", *arguments, "--bind", bind, **options)
        process.address = process.stdout.readline().strip()
        assert process.address
        return process

    return start
