"""examples/worker.mjs, which is implemented from docs/protocol.md alone."""

import shutil

import pytest

from activesearch.geometry import Lens, Pose
from activesearch.recognize.pool import RecognizerSettings
from activesearch.wire.keys import create_key_pair
from tests.common import ROOT
from tests.recognize.pool_helpers import assert_handshake_refused
from tests.service.daemon_harness import SQUARE_CENTRES

EXAMPLES_DIRECTORY = ROOT / "examples"


@pytest.fixture
def worker_settings(require, start_process, tmp_path):
    """Starts the worker with CURVE, and returns the `[recognizer]` section that connects to it."""
    is_installed = shutil.which("node") and (EXAMPLES_DIRECTORY / "node_modules/jpeg-js").is_dir()
    require(is_installed, "needs Node.js, and `npm install --prefix examples`")
    worker_public, worker_secret = create_key_pair(tmp_path, "worker")
    daemon_public, daemon_secret = create_key_pair(tmp_path, "daemon")
    script = EXAMPLES_DIRECTORY / "worker.mjs"
    process = start_process("node", script, "tcp://127.0.0.1:*", worker_secret, daemon_public)
    return {
        "addresses": [process.stdout.readline().strip()],
        "key": daemon_secret,
        "server_key": worker_public,
    }


def test_daemon_publishes_detections_of_javascript_worker(worker_settings, daemon_harness):
    def get_latest_events():
        return {event.object: event for event in daemon_harness.read_events()}.values()

    daemon_harness.settings["recognizer"] = worker_settings
    daemon_harness.start()
    daemon_harness.wait_for_status(lambda _: len(get_latest_events()) >= len(SQUARE_CENTRES))
    events = get_latest_events()
    assert {event.label for event in events} == {"red"}
    lens = Lens(1280, 720, 60)
    expected = sorted(tuple(map(float, lens.to_directions(Pose(), x, y))) for x, y in SQUARE_CENTRES)
    directions = sorted((event.direction.pan, event.direction.tilt) for event in events)
    assert directions == [pytest.approx(direction, abs=1) for direction in expected]


@pytest.mark.parametrize("has_key", [False, True])
async def test_client_without_allowed_key_is_refused(worker_settings, tmp_path, has_key):
    _, unlisted_secret = create_key_pair(tmp_path, "unlisted")
    overrides = {"key": unlisted_secret} if has_key else {"key": None, "server_key": None}
    await assert_handshake_refused(RecognizerSettings(**worker_settings | overrides))
