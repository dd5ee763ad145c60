"""Login: accounts, clock skew, certificates, and omission of the password from errors."""

import asyncio
import hashlib
import ssl
import traceback
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from pydantic import ValidationError

from activesearch.camera.protocol import CameraError, CameraUnavailable, CameraUnsupported, LoginRefused
from activesearch.clock import VirtualClock
from activesearch_onvif import transport
from activesearch_onvif.device import OnvifDevice
from activesearch_onvif.settings import OnvifSettings
from activesearch_sim.device.server import VirtualCamera
from activesearch_sim.scenes.coast import Coast
from tests.camera.virtual_cameras import (
    PASSWORD,
    TOUR,
    assert_frame_valid,
    build_spec,
    build_true_calibration,
    open_camera,
    serve_camera,
)


@pytest.mark.parametrize("quirks", [("lockout",), ("lockout", "digest-only"), ("lockout", "clock-skew")])
async def test_wrong_password_starts_exponential_backoff(quirks):
    async with serve_camera(*quirks, password="wrong") as (device, virtual_camera):
        with pytest.raises(LoginRefused, match="check the user and password") as first_error:
            await device.connect()
        for _ in range(25):
            await virtual_camera.clock.sleep(10)
            with pytest.raises(LoginRefused):
                await device.connect()
        assert virtual_camera.authenticator.failure_count <= 2
        await virtual_camera.clock.sleep(60)
        with pytest.raises(LoginRefused) as second_error:
            await device.connect()
    assert (first_error.value.retry_s, second_error.value.retry_s) == (300, 600)


async def test_plain_token_setting_enables_plain_text_login():
    async with serve_camera("plain-token", plain_token=True) as (device, _):
        assert "absolute" in (await device.connect()).pan_tilt_modes


async def test_clock_jump_causes_one_login_failure():
    async with serve_camera() as (device, virtual_camera):
        await device.connect()
        virtual_camera.authenticator.clock_skew = timedelta(days=-9000)
        assert await device.get_position()
        assert await device.get_position()
        assert virtual_camera.authenticator.failure_count == 1


async def test_refusal_after_success_is_reported_as_connection_limit():
    async with serve_camera("few-connections") as (device, virtual_camera):
        await device.connect()
        viewers = [(await asyncio.open_connection("127.0.0.1", virtual_camera.port))[1] for _ in range(2)]
        with pytest.raises(CameraUnavailable, match="no connections left") as error_info:
            await device.get_position()
        assert error_info.value.retry_s < 60
        for viewer in viewers:
            viewer.close()
            await viewer.wait_closed()
        await asyncio.sleep(0.1)
        await device.connect()
        assert (await device.read_image(0)).image.shape == (216, 384, 3)


async def test_camera_reconnects_after_reboot(tmp_path):
    clock, spec = VirtualClock(), build_spec("digest-only")
    async with AsyncExitStack() as stack:
        async with VirtualCamera(Coast(), spec, clock, password=PASSWORD) as virtual_camera:
            device = OnvifDevice(OnvifSettings(address=virtual_camera.address, password=PASSWORD), clock)
            camera = open_camera(device, build_true_calibration(spec), tmp_path, stand_back_s=5)
            stack.push_async_callback(camera.close)
            await camera.capture_frame(TOUR[1])
        for _ in range(2):
            with pytest.raises(CameraUnavailable, match="cannot reach the camera"):
                await camera.capture_frame(TOUR[0])
            await clock.sleep(30)
        rebooted_camera = VirtualCamera(
            Coast(), build_spec("clock-skew"), clock, password=PASSWORD, port=virtual_camera.port
        )
        await stack.enter_async_context(rebooted_camera)
        assert_frame_valid(await camera.capture_frame(TOUR[0]), rebooted_camera.head)


async def test_https_requires_trusted_or_pinned_certificate(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    digest = hashlib.sha256(
        ssl.PEM_cert_to_DER_cert(certificate.cert_chain_pems[0].bytes().decode())
    ).digest()
    for settings in (
        {"ca_file": tmp_path / "ca.pem"},
        {"fingerprint": f"sha256 Fingerprint={digest.hex(':').upper()}"},
    ):
        async with serve_camera("wrong-address", tls=tls, **settings) as (device, _):
            await device.connect()
            assert (await device.read_image(0)).image.any()
    for settings, expected_message in (
        ({}, "not trusted"),
        ({"fingerprint": "0" * 64}, f"fingerprint is {digest.hex()}"),
    ):
        async with serve_camera(tls=tls, **settings) as (device, virtual_camera):
            with pytest.raises(CameraUnsupported, match=expected_message):
                await device.connect()
            assert not virtual_camera.call_counts


async def respond_late(request):
    await asyncio.sleep(1)
    return web.Response()


async def respond_with_html(request):
    return web.Response(text="<html>Please log in</html>")


async def respond_with_404(request):
    return web.Response(status=404)


@pytest.mark.parametrize(
    ("handler", "expected_message"),
    [
        (respond_late, "no response within 0.5 s"),
        (respond_with_html, "ONVIF port"),
        (respond_with_404, "HTTP 404"),
    ],
)
async def test_non_onvif_server_is_reported(handler, expected_message, monkeypatch):
    monkeypatch.setattr(transport, "REQUEST_TIMEOUT_S", 0.5 if handler is respond_late else 5)
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    async with Server(app) as server:
        device = OnvifDevice(OnvifSettings(address=f"127.0.0.1:{server.port}"))
        with pytest.raises(CameraError, match=expected_message):
            await device.connect()
        await device.close()


@pytest.mark.parametrize("handler", [respond_with_html, respond_with_404])
async def test_invalid_snapshot_error_omits_url(handler):
    app = web.Application()
    app.router.add_get("/{path:.*}", handler)
    async with Server(app) as server:
        url = f"http://127.0.0.1:{server.port}/user=a_password=" + "hunter2?p=hunter2"
        async with serve_camera(snapshot_url=url) as (device, _):
            await device.connect()
            with pytest.raises(CameraUnavailable, match="snapshot_url") as error_info:
                await device.read_image(0)
    assert "hunter2" not in "".join(traceback.format_exception(error_info.value))


@pytest.mark.parametrize(
    ("address", "expected_url"),
    [
        (" 192.0.2.7 ", "http://192.0.2.7/onvif/device_service"),
        ("Cam.example:8899", "http://cam.example:8899/onvif/device_service"),
        ("HTTPS://cam.example/", "https://cam.example/onvif/device_service"),
        ("2001:db8::7", "http://[2001:db8::7]/onvif/device_service"),
        ("http://cam.example:2020/onvif/service", "http://cam.example:2020/onvif/service"),
    ],
)
def test_address_is_normalized(address, expected_url):
    assert OnvifSettings(address=address).address == expected_url


@pytest.mark.parametrize(
    "fields",
    [
        {"address": "http://admin:hunter2@cam.example"},
        {"address": "rtsp://cam.example/hunter2"},
        {"address": "two words"},
        {"address": "cam.example:port"},
        {"address": "cam.example", "stream_url": "rtsp://admin:hunter2/x@cam.example/"},
        {"address": "cam.example", "stream_url": "file:///hunter2"},
    ],
)
def test_invalid_address_error_omits_value(fields):
    with pytest.raises(ValidationError) as error_info:
        OnvifSettings(**fields)
    assert "hunter2" not in str(error_info.value)


def test_password_is_read_from_file_or_systemd_credential(tmp_path, monkeypatch):
    (tmp_path / "camera-password").write_text("s3 cret\n")
    assert (
        OnvifSettings(address="cam", password_file=tmp_path / "camera-password").read_password() == "s3 cret"
    )
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    assert OnvifSettings(address="cam").read_password() == "s3 cret"
    assert "other" not in repr(settings := OnvifSettings(address="cam", password="other"))
    assert settings.read_password() == "other"
