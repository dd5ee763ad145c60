"""Classification of SOAP faults, HTTP errors and denials."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from activesearch.camera.device import MotorPosition
from activesearch.camera.protocol import CameraUnavailable, CameraUnsupported, CaptureFailed, LoginRefused
from activesearch_onvif import messages
from activesearch_sim.device.ptz import OperationFault
from tests.camera.virtual_cameras import serve_camera


def fail_next_calls(virtual_camera, operation, reason, count=1):
    """Make the next `count` calls of the PTZ `operation` return a SOAP fault with `reason`."""
    original, reasons = getattr(virtual_camera._ptz, operation), [reason] * count

    def handle_request(request):
        if reasons:
            raise OperationFault("Action", reasons.pop())
        return original(request)

    setattr(virtual_camera._ptz, operation, handle_request)


@pytest.mark.parametrize(
    ("quirk", "expected_messages"),
    [("busy", ["Device busy"] * 2), ("http-errors", ["HTTP 500", "HTTP 404"])],
)
async def test_intermittent_move_failure_is_transient_and_not_resent(quirk, expected_messages):
    async with serve_camera(quirk) as (device, virtual_camera):
        await device.connect()
        for message in expected_messages:
            for _ in range(5):
                await device.move_to((0.1, 0.1), 0)
            with pytest.raises(CameraUnavailable, match=message):
                await device.move_to((0.1, 0.1), 0)
        assert virtual_camera.call_counts["AbsoluteMove"] == 10


async def test_generic_fault_is_unsupported_only_until_request_has_succeeded():
    async with serve_camera() as (device, virtual_camera):
        await device.connect()
        await device.move_to(None, 0.5)
        for expected_error in CameraUnsupported, CameraUnavailable:
            fail_next_calls(virtual_camera, "AbsoluteMove", "Action failed")
            with pytest.raises(expected_error):
                await device.move_to((0.1, 0.1), 0)
            await device.move_to((0.1, 0.1), 0)


async def test_rejected_position_fails_only_that_look():
    async with serve_camera("zoom-limit") as (device, _):
        await device.connect()
        await device.move_to(None, 0.5)
        with pytest.raises(CaptureFailed, match="out of bounds"):
            await device.move_to(None, 1.0)


async def test_busy_camera_is_not_recorded_as_lacking_capabilities():
    async with serve_camera() as (device, virtual_camera):
        for operation in "GetConfigurationOptions", "GetNodes":
            fail_next_calls(virtual_camera, operation, "Device busy")
        with pytest.raises(CameraUnavailable, match="Device busy"):
            await device.connect()
        assert "absolute" in (await device.connect()).pan_tilt_modes


async def test_status_fault_is_not_reported_as_absent_position():
    async with serve_camera() as (device, virtual_camera):
        await device.connect()
        assert await device.get_position()
        fail_next_calls(virtual_camera, "GetStatus", "Action failed", count=3)
        with pytest.raises(CameraUnavailable):
            await device.get_position()
        assert await device.get_position()


async def test_stop_of_continuous_move_is_retried_after_busy_fault():
    async with serve_camera() as (device, virtual_camera):
        await device.connect()
        await device.move_continuous(MotorPosition(pan=0.3))
        fail_next_calls(virtual_camera, "Stop", "Device busy")
        await device.stop()
        assert virtual_camera.head.get_move_start_time(virtual_camera.clock.now() + 2) is None


async def test_view_only_account_raises_permission_error():
    async with serve_camera("view-only") as (device, virtual_camera):
        await device.connect()
        for _ in range(2):
            with pytest.raises(LoginRefused, match="'admin' may not move the camera"):
                await device.move_to((0.1, 0.1), 0)
        assert await device.get_position()
        assert virtual_camera.authenticator.failure_count == 0


async def test_changed_password_is_not_reported_as_missing_permission():
    async with serve_camera() as (device, virtual_camera):
        await device.connect()
        virtual_camera.authenticator.password = "changed"
        with pytest.raises(CameraUnavailable, match="stopped accepting"):
            await device.move_to((0.1, 0.1), 0)
        with pytest.raises(LoginRefused, match="check the user and password"):
            await device.connect()
        assert virtual_camera.authenticator.failure_count < 5


async def test_malformed_digest_challenge_raises_camera_error():
    async def handle_request(request):
        challenge = 'Digest realm="r", nonce="n", domain="http://[invalid"'
        return web.Response(status=401, headers={"WWW-Authenticate": challenge})

    app = web.Application()
    app.router.add_get("/", handle_request)
    async with Server(app) as server, serve_camera(snapshot_url=str(server.make_url("/"))) as (device, _):
        await device.connect()
        with pytest.raises(CameraUnavailable, match="malformed"):
            await device.read_image(0)


@pytest.mark.parametrize("name", ["t:1st", "t:-x", "t:"])
def test_invalid_element_name_is_tolerated(name):
    reply = messages.parse_body(f"<E><Body><R><{name}/><Model>a</Model></R></Body></E>".encode())
    assert messages.get_text(reply, "Model") == "a"
