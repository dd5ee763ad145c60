"""End-to-end tests in real time, over SOAP and RTSP."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import cv2
import numpy as np
import pytest
from yarl import URL

from activesearch.camera.protocol import CameraUnavailable, LoginRefused
from activesearch.clock import RealClock
from activesearch.geometry import Lens, Pose, compute_separation, wrap_angle
from activesearch_sim.scenes.coast import Coast
from tests import namespace
from tests.camera.virtual_cameras import build_spec, serve_camera
from tests.common import COMMAND, ENV, ROOT, extract_code_samples, read_doc
from tests.onvif.rtsp_server import wait_for_image
from tests.service.daemon_harness import wait_until

PASSWORD = "p@ss#w0rd&<"
SQUARE_CENTRES = (820, 700), (1300, 900), (1750, 600)
LENS = Lens(2560, 1440, 90)
RIG_DOC = read_doc("rig.md")


@contextmanager
def run_camera_process(*arguments, **env):
    """Run `activesearch-sim camera` with the additional environment `env`, and yield its address."""
    command = ["activesearch-sim", "camera", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=ENV | env) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


@pytest.mark.realtime
@pytest.mark.timeout(500)
def test_documented_setup_yields_detections_in_true_directions(daemon_harness, rtsp_server):
    image = Coast().render(LENS, Pose()) | np.uint8([72, 72, 0])  # so that nothing else is red
    for x, y in SQUARE_CENTRES:
        image[y - 22 : y + 22, x - 22 : x + 22] = (0, 0, 255)
    cv2.imwrite(str(daemon_harness.directory / "scene.png"), image)
    env = {
        "ACTIVESEARCH_CAMERA__PASSWORD": PASSWORD,
        "ACTIVESEARCH_STATE_DIR": str(daemon_harness.state_directory),
        "ACTIVESEARCH_EVENTS__ADDRESS": daemon_harness.address,
        "ACTIVESEARCH_WEB__PORT": "0",
    }
    options = f"--hfov 90 --width 640 --fps 15 --max-zoom 5 --timing fast --rtsp {rtsp_server.url}".split()
    with (
        rtsp_server.run_process(PASSWORD),
        run_camera_process(daemon_harness.directory / "scene.png", *options, **env) as address,
    ):
        *setup_lines, run_line = extract_code_samples(RIG_DOC, "sh")[0].splitlines()
        script = "\n".join(setup_lines).replace("192.0.2.7", address).replace("operator", "admin")
        script = script.replace("--target boat", "--recognizer squares.py:square")
        result = subprocess.run(
            ["bash", "-ec", script],
            cwd=daemon_harness.directory,
            env=ENV | env,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        daemon_harness.start(env, daemon_harness.directory / run_line.split()[2])
        wait_until(
            lambda: daemon_harness.get_status().present.get("square") == len(SQUARE_CENTRES),
            "the squares",
            120,
        )
        events = [event for event in daemon_harness.read_events() if event.topic == "object.new"]
        assert daemon_harness.stop() == 0
    directions = np.array(sorted((event.direction.pan, event.direction.tilt) for event in events)).T
    pans, tilts = LENS.to_directions(Pose(), *np.transpose(SQUARE_CENTRES))
    assert compute_separation(*directions, wrap_angle(pans), tilts).max() < 0.7
    file_contents = "".join(
        path.read_text()
        for path in [*daemon_harness.directory.glob("*.toml"), *daemon_harness.state_directory.glob("*.json")]
    )
    assert PASSWORD not in result.stdout + result.stderr + daemon_harness.log + file_contents


@pytest.mark.realtime
@pytest.mark.parametrize("quirks", [(), ("h265", "wrong-address", "password-in-url")], ids=["h264", "h265"])
async def test_stalled_or_dropped_stream_is_detected_and_reopened(rtsp_server, quirks):
    clock = RealClock()

    spec, url = build_spec(*quirks, fps=10), URL(rtsp_server.url)

    async def assert_outage_detected():
        start_time = clock.now()
        with pytest.raises(CameraUnavailable) as error_info:
            await device.read_image(start_time + 0.5)
        assert clock.now() - start_time < 7
        assert "w0rd" not in repr(error_info.value)

    with rtsp_server.run_process(PASSWORD) as server:
        async with serve_camera(spec=spec, clock=clock, rtsp=url, camera_password=PASSWORD) as (device, _):
            await device.connect()
            assert (await wait_for_image(device, 40, clock.now)).image.shape == (216, 384, 3)
            server.send_signal(signal.SIGSTOP)
            await assert_outage_detected()
            server.send_signal(signal.SIGCONT)
            await wait_for_image(device, 40, clock.now)
            server.kill()
            await assert_outage_detected()
            with rtsp_server.run_process(PASSWORD):
                await wait_for_image(device, 40, clock.now)


async def test_stream_login_error_omits_password(rtsp_server):
    with rtsp_server.run_process("another"):
        url = URL(rtsp_server.url)
        async with serve_camera(clock=RealClock(), rtsp=url, camera_password=PASSWORD) as (device, _):
            await device.connect()
            with pytest.raises(LoginRefused, match="stream's login") as error_info:
                await device.read_image(0)
    assert "w0rd" not in repr(error_info.value)


def test_ipycam_is_discovered_and_returns_snapshots_after_moves(tmp_path, require):
    ipycam_directory = ROOT / ".ci/tools/ipycam"
    require(ipycam_directory.exists() and namespace.is_available(), "needs ipycam and a network namespace")
    discover_command = [*COMMAND, *extract_code_samples(RIG_DOC, "sh")[1].split()[1:]]
    result = subprocess.run(
        [*namespace.COMMAND_PREFIX, sys.executable, "-m", "tests.onvif.with_ipycam", *discover_command],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": f"{ipycam_directory}:{ROOT}"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-2000:]
    assert "127.0.0.1:8080" in (tmp_path / "camera.toml").read_text()
    left_brightness, right_brightness = json.loads(result.stdout.splitlines()[-1])
    assert left_brightness + 80 < right_brightness
