from contextlib import closing

import pytest

from tests import browser as browser_tools
from tests.service.daemon_harness import SQUARE_CENTRES, DaemonHarness


@pytest.fixture(scope="module")
def browser(require):
    require(browser_tools.CHROMIUM_PATH, "chromium is not installed")
    with browser_tools.launch_chromium() as chromium:
        yield chromium


@pytest.fixture(scope="module")
def running_daemon():
    """A daemon that has found its squares, shared by the tests that do not change its state."""
    with closing(DaemonHarness()) as harness:
        harness.start(patrol={"rest_s": 5}).wait_for_status(
            lambda status: status.present.get("square") == len(SQUARE_CENTRES)
        )
        yield harness
