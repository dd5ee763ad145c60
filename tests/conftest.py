import os
import shutil
import socket
import subprocess
from contextlib import closing

import pytest
from hypothesis import settings

from tests.common import COMMAND, ONE_THREAD, ROOT

os.environ |= ONE_THREAD

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def _require(is_available, reason):
    if not is_available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def require():
    """`require(is_available, reason)` skips a test that lacks an optional dependency. In CI it fails."""
    return _require


@pytest.fixture(scope="session")
def shared_directory():
    """The evaluation data next to the checkout, which may not be redistributed."""
    directory = ROOT.parent / "shared"
    _require(directory.is_dir(), "the evaluation data is not in ../shared")
    return directory


@pytest.fixture
def curl():
    _require(shutil.which("curl"), "curl is not installed")


@pytest.fixture
def remote_address():
    """A loopback port that the test holds. It counts as remote, because host names are not resolved."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"tcp://127.1:{server.getsockname()[1]}"


@pytest.fixture
def run_command():
    """A function that runs `activesearch` with its arguments and returns the `CompletedProcess`."""

    def run(*arguments, **options):
        return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)

    return run


@pytest.fixture
def daemon_harness():
    # NumPy must not be imported before `ONE_THREAD` is in the environment.
    from tests.service.daemon_harness import DaemonHarness

    with closing(DaemonHarness()) as harness:
        yield harness
        print(harness.log)  # shown if the test fails
