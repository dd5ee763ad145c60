"""Selection of the HTTP authentication scheme, and sources of the password."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from activesearch.camera.protocol import CameraUnavailable, LoginRefused
from activesearch.service.config import load_config
from activesearch_onvif.device import OnvifDevice
from activesearch_onvif.settings import OnvifSettings
from tests.camera.virtual_cameras import serve_camera


@pytest.mark.parametrize(("quirk", "expected_scheme"), [("basic-first", "MD5"), ("sha256-digest", "SHA-256")])
async def test_soap_and_snapshots_use_strongest_offered_scheme(quirk, expected_scheme):
    async with serve_camera(quirk) as (device, virtual_camera):
        await device.connect()
        assert (await device.read_image(0)).image.any()
        assert set(virtual_camera.authenticator.scheme_counts) == {expected_scheme}


def build_challenging_app(challenge, authorizations):
    """Return an app that replies 401 with `challenge`, and appends each login to `authorizations`."""

    async def handle_request(request):
        authorizations.extend(request.headers.getall("Authorization", ()))
        return web.Response(status=401, headers={"WWW-Authenticate": challenge})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle_request)
    return app


@pytest.mark.parametrize(
    ("challenge", "expected_text"),
    [
        ('Basic realm="a, Digest b", Digest realm="r", nonce="n", qop="auth,auth-int"', 'realm="r"'),
        ('Digest realm="r", nonce="a", algorithm=SHA-512-256, Digest realm="r", nonce="b"', 'nonce="b"'),
        (
            'Negotiate, Digest realm="r", nonce="a", Digest realm="r", nonce="b", algorithm="SHA-256"',
            'nonce="b"',
        ),
    ],
)
async def test_challenges_in_one_header_are_all_considered(challenge, expected_text):
    authorizations = []
    async with (
        Server(build_challenging_app(challenge, authorizations)) as server,
        serve_camera(snapshot_url=str(server.make_url("/"))) as (device, _),
    ):
        await device.connect()
        with pytest.raises(LoginRefused):
            await device.read_image(0)
    [authorization] = authorizations
    assert authorization.startswith("Digest")
    assert expected_text in authorization


@pytest.mark.parametrize("plain_token", [False, True])
async def test_soap_uses_basic_only_with_plain_token(plain_token):
    authorizations = []
    async with Server(build_challenging_app('Basic realm="r"', authorizations)) as server:
        settings = OnvifSettings(address=f"127.0.0.1:{server.port}", password="x", plain_token=plain_token)
        device = OnvifDevice(settings)
        with pytest.raises(LoginRefused):
            await device.connect()
        await device.close()
    assert len(authorizations) == plain_token


async def test_wrong_password_backs_off_although_pre_auth_requests_succeed():
    async with serve_camera(password="wrong") as (device, virtual_camera):
        check_login = virtual_camera.authenticator.authorize_soap
        virtual_camera.authenticator.authorize_soap = lambda request, envelope: (
            envelope.find(".//{*}GetProfiles") is None or check_login(request, envelope)
        )
        with pytest.raises((LoginRefused, CameraUnavailable)) as error_info:
            await device.connect()
    assert error_info.value.retry_s >= 300


def test_empty_password_variable_does_not_override_password_file(tmp_path):
    (tmp_path / "camera.password").write_text("secret\n")
    (tmp_path / "camera.toml").write_text(
        '[camera]\ndriver = "onvif"\naddress = "127.0.0.1"\npassword_file = "camera.password"\n'
        '[recognizer]\nname = "codes"\n'
    )
    environment = {"ACTIVESEARCH_CAMERA__PASSWORD": "", "STATE_DIRECTORY": str(tmp_path)}
    assert load_config(tmp_path / "camera.toml", environment).camera.read_password() == "secret"
