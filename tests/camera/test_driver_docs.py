"""Runs the sample driver of `docs/drivers.md` against an HTTP camera on loopback."""

import importlib
import sys
import tomllib

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from activesearch import images
from activesearch.camera.autocalibration.procedure import calibrate
from activesearch.camera.diagnostics import run_camera_checks
from activesearch.camera.protocol import CameraUnavailable
from activesearch.clock import VirtualClock
from activesearch.geometry import Pose
from activesearch.service.config import load_config
from activesearch_sim.device.in_process import InProcessDevice
from activesearch_sim.scenes.coast import Coast
from tests.camera.virtual_cameras import assert_frame_valid, build_spec, open_camera
from tests.common import extract_code_samples, read_doc

(DRIVER_SAMPLE,) = extract_code_samples(read_doc("drivers.md"), "python")
PYPROJECT_SAMPLE, CONFIG_SAMPLE = extract_code_samples(read_doc("drivers.md"), "toml")


@pytest.fixture
def driver_module(tmp_path, monkeypatch):
    """The sample driver, installed with the sample's entry point."""
    (tmp_path / "http_camera.py").write_text(DRIVER_SAMPLE)
    metadata_directory = tmp_path / "http_camera-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: http-camera\nVersion: 1\n")
    ((group, entry_points),) = tomllib.loads(PYPROJECT_SAMPLE)["project"]["entry-points"].items()
    ((name, target),) = entry_points.items()
    (metadata_directory / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("http_camera")
    del sys.modules["http_camera"]


def create_server(backend):
    """Return a loopback server that exposes the device `backend` through the sample's endpoints."""

    async def handle_move(request):
        target = {axis: float(value) for axis, value in request.query.items()}
        await backend.move_to(
            (target["pan"], target["tilt"]) if "pan" in target else None, target.get("zoom")
        )
        return web.Response()

    async def handle_position(request):
        return web.json_response((await backend.get_position())._asdict())

    async def handle_snapshot(request):
        capture = await backend.read_image(backend.clock.now())
        return web.Response(body=images.encode(capture.image))

    app = web.Application()
    app.router.add_get("/move", handle_move)
    app.router.add_get("/position", handle_position)
    app.router.add_get("/snapshot", handle_snapshot)
    return TestServer(app, host="127.0.0.1")


def create_device(driver_module, server, clock):
    return driver_module.HttpDevice(driver_module.HttpSettings(address=f"127.0.0.1:{server.port}"), clock)


def test_sample_config_selects_sample_driver(driver_module, tmp_path):
    (tmp_path / "camera.toml").write_text(CONFIG_SAMPLE)
    config = load_config(tmp_path / "camera.toml", {"XDG_STATE_HOME": str(tmp_path)})
    assert config.driver is driver_module.DRIVER
    assert isinstance(config.driver.create_device(config.camera), driver_module.HttpDevice)


async def test_sample_driver_calibrates_captures_and_passes_checks(driver_module, tmp_path):
    backend = InProcessDevice(Coast(), build_spec(width=320, height=180), VirtualClock())
    async with create_server(backend) as server:
        device = create_device(driver_module, server, backend.clock)
        try:
            camera = open_camera(device, await calibrate(device), tmp_path)
            for pose in Pose(10, -5), Pose(20, -8, 6):
                assert_frame_valid(await camera.capture_frame(pose), backend.head)
            settings = driver_module.HttpSettings(address=f"127.0.0.1:{server.port}")
            results = [result async for result in run_camera_checks(device, tmp_path, settings)]
        finally:
            await device.close()
    assert [result.step for result in results if result.ok] == ["login", "stream", "move", "calibration"]


@pytest.mark.parametrize("status", [200, 500])
async def test_sample_driver_converts_invalid_replies_to_camera_unavailable(driver_module, status):
    async def send_invalid_reply(request):
        return web.Response(status=status, text="<html>")

    app = web.Application()
    app.router.add_get("/{path}", send_invalid_reply)
    async with TestServer(app, host="127.0.0.1") as server:
        device = create_device(driver_module, server, VirtualClock())
        try:
            with pytest.raises(CameraUnavailable, match="/position"):
                await device.connect()
            with pytest.raises(CameraUnavailable, match="/snapshot"):
                await device.read_image(0)
        finally:
            await device.close()
