"""Replies recorded from real cameras, the ONVIF schemas, and malformed replies."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from yarl import URL

from activesearch.camera.device import MotorPosition
from activesearch.camera.protocol import CameraUnsupported
from activesearch.clock import RealClock
from activesearch_onvif import messages, profile
from activesearch_onvif.device import OnvifDevice
from activesearch_onvif.discovery import parse_device_url
from activesearch_onvif.rtsp import TimestampMapper
from activesearch_onvif.settings import OnvifSettings
from activesearch_onvif.spaces import PtzSpaces
from activesearch_onvif.urls import replace_host
from tests.camera.virtual_cameras import PASSWORD, serve_camera

ALL_MODES = "absolute", "relative", "continuous"
EXPECTED_BY_RECORDING = {
    # directory: profile token, pan-tilt modes, maximum zoom position, position, stream path
    "axis-q6045e": ("profile_1_h264", ALL_MODES, 1, (-0.387339, 0.933801, 0), "/onvif-media/media.amp"),
    "enp1a14-ir-25x": ("Profile_1", ALL_MODES, 1, (0.801444, -0.982444, 0.05375), "/Streaming/Channels/101"),
    "hikvision-ds2df7276": ("Profile_1", ALL_MODES, 1, (0.333167, -0.682, 0), "/Streaming/Channels/3"),
    "ipd-h4k8m05-bs": ("MainStream", ALL_MODES, 1, None, "/1/h264major"),
    "ipg-8150pss": ("PROFILE_000", ALL_MODES, 1, (0, 0, 0.5), "/live/0/MAIN"),
    "pelco-d6230l": ("0", ALL_MODES, 0.08, (-0.39, 0.81, 0), "/stream2_v"),
    "sunba-405": ("000", ALL_MODES[1:], 1, None, "/user=REDACTED_password=REDACTED_channel=1_stream=0"),
    "sunba-performance": ("media_profile1", ALL_MODES[::2], 1, (0.5, 0.499778, 0), "/media/video1"),
}


@pytest.fixture
async def replay_recording(shared_directory):
    """Yield a function that selects a camera's recordings and returns the device and its request log."""
    received_requests, recording_directory = [], None

    async def handle_request(request):
        body = etree.fromstring(await request.read()).find("{*}Body/*")
        received_requests.append(body)
        name = etree.QName(body)
        stem = "Media2." * (name.namespace == messages.MEDIA2) + name.localname
        for path in recording_directory.glob(f"{stem}.*xml"):
            return web.Response(body=path.read_bytes(), status=500 if "fault" in path.name else 200)
        return web.Response(status=404)

    app = web.Application()
    app.router.add_post("/{path:.*}", handle_request)
    async with Server(app) as server:
        device = OnvifDevice(OnvifSettings(address=f"127.0.0.1:{server.port}", password="x"))

        def select_recording(name):
            nonlocal recording_directory
            recording_directory = shared_directory / "cameras/replies" / name
            return device, received_requests

        yield select_recording
        await device.close()


def test_every_recorded_camera_is_covered(shared_directory):
    separately_tested = {"axis-m5525e", "hikvision-ds2cd2012-fixed", "unidentified-ex-onvif"}
    recording_names = {path.name for path in (shared_directory / "cameras/replies").iterdir()}
    assert recording_names == EXPECTED_BY_RECORDING.keys() | separately_tested


@pytest.mark.parametrize("name", EXPECTED_BY_RECORDING)
async def test_recorded_camera_connects_and_moves(replay_recording, name):
    token, modes, max_zoom, position, path = EXPECTED_BY_RECORDING[name]
    device, received_requests = replay_recording(name)
    capabilities = await device.connect()
    assert (capabilities.pan_tilt_modes, capabilities.max_position.zoom) == (modes, pytest.approx(max_zoom))
    assert await device.get_position() == (position and pytest.approx(position, abs=1e-5))
    assert (device.source_url.scheme, device.source_url.host) == ("rtsp", "127.0.0.1")
    assert device.source_url.path.startswith(path)
    if "absolute" in modes:
        await device.move_to((0.5, -0.25), 0.0)
    else:
        await device.move_continuous(MotorPosition(0.5, -0.25))
    pan_tilt = received_requests[-1].find("*/{*}PanTilt")
    assert received_requests[-1].findtext("{*}ProfileToken") == token
    assert (float(pan_tilt.get("x")), float(pan_tilt.get("y"))) == (0.5, -0.25)
    assert pan_tilt.get("space").endswith("GenericSpace")
    await device.stop()


async def test_recorded_fixed_camera_is_unsupported(replay_recording):
    with pytest.raises(CameraUnsupported, match="fixed camera"):
        await replay_recording("hikvision-ds2cd2012-fixed")[0].connect()


async def test_recording_without_ptz_replies_yields_profile_stream_and_limits(
    replay_recording, shared_directory
):
    device, _ = replay_recording("axis-m5525e")
    assert "M5525" in (await device.connect()).model
    assert device.source_url.query["profile"] == "profile_1_h264"
    profiles, nodes = (
        messages.parse_body((shared_directory / "cameras/replies" / path).read_bytes())
        for path in ("axis-m5525e/GetProfiles.xml", "axis-q6045e/GetNodes.xml")
    )
    capabilities = PtzSpaces.from_reply(nodes).build_capabilities(
        "", profile.select_profile(profiles, None).ptz_configuration
    )
    assert capabilities.max_position.zoom == pytest.approx(0.49995)


def test_recording_with_only_ptz_replies_yields_spaces_and_position(shared_directory):
    nodes, configurations, status = (
        messages.parse_body(
            (shared_directory / f"cameras/replies/unidentified-ex-onvif/Get{name}.xml").read_bytes()
        )
        for name in ("Nodes", "Configurations", "Status")
    )
    spaces = PtzSpaces.from_reply(nodes)
    assert spaces.build_capabilities("", configurations[0]).pan_tilt_modes == ALL_MODES
    assert spaces.parse_position(status)[:2] == pytest.approx((0.164178, -0.618316))


@pytest.mark.filterwarnings("ignore")
async def test_messages_interoperate_with_independent_client(monkeypatch):
    """The client's schemas accept every request of the driver, and the client can move the virtual camera."""
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    from onvif import ONVIFCamera

    sent_bodies, build_envelope = [], messages.build_envelope

    def record_envelope(body, *headers):
        sent_bodies.append(body)
        return build_envelope(body, *headers)

    monkeypatch.setattr(messages, "build_envelope", record_envelope)
    async with serve_camera("no-get-services", clock=RealClock()) as (device, virtual_camera):
        await device.connect()
        await device.move_to((0.1, 0.2), 0.3)
        await device.move_by(0.1, 0)
        await device.move_continuous(MotorPosition(zoom=1))
        await device.stop()
        await device.get_position()
        client_camera = ONVIFCamera("127.0.0.1", virtual_camera.port, "admin", PASSWORD, no_cache=True)
        try:
            await client_camera.update_xaddrs()
            media, ptz = await client_camera.create_media_service(), await client_camera.create_ptz_service()
            token = (await media.GetProfiles())[0].token
            await ptz.AbsoluteMove({"ProfileToken": token, "Position": {"PanTilt": {"x": 0.5, "y": 0.5}}})
            assert (await ptz.GetStatus({"ProfileToken": token})).Position.Zoom.x < 0.1
            final_position = virtual_camera.head.get_true_position(virtual_camera.clock.now() + 10)
            assert final_position[:2] == pytest.approx((0.5, 0.5))
            services = {
                messages.DEVICE: await client_camera.create_devicemgmt_service(),
                messages.MEDIA: media,
                messages.PTZ: ptz,
            }
            requests = [
                body
                for body in sent_bodies
                if etree.QName(body).namespace in services and "Response" not in body.tag
            ]
            assert len({body.tag for body in requests}) == 13
            for body in requests:
                client = services[etree.QName(body).namespace].zeep_client
                with client.settings(strict=True):
                    assert client.get_element(body.tag).parse(body, client.wsdl.types) or not len(body)
        finally:
            await client_camera.close()


ELEMENT_NAMES = (
    *("Position", "PanTilt", "Zoom", "Profiles", "PTZConfiguration", "Resolution", "Width", "Service"),
    *("XAddr", "AbsolutePanTiltPositionSpace", "AbsoluteZoomPositionSpace", "URI", "XRange", "Min", "Max"),
    "XAddrs",
)
TEXT_VALUES = st.sampled_from(
    ["", "0", "-1", "1", "nan", "1e999", "x/PositionGenericSpace", "http://[", "&", "<"]
)
XML_TREES = st.recursive(
    TEXT_VALUES,
    lambda inner: st.builds(
        lambda name, x, children: f'<t:{name} x="{x}" y="{x}">{"".join(children)}</t:{name}>',
        st.sampled_from(ELEMENT_NAMES),
        TEXT_VALUES,
        st.lists(inner, max_size=4),
    ),
)


@given(st.one_of(st.binary(), XML_TREES.map(lambda tree: f"<E><Body><R>{tree}</R></Body></E>".encode())))
def test_malformed_reply_yields_valid_defaults(data):
    reply = messages.parse_body(data)
    spaces = PtzSpaces.from_reply(reply)
    capabilities = spaces.build_capabilities("", reply)
    assert all(
        low < high for low, high in zip(capabilities.min_position, capabilities.max_position, strict=True)
    )
    assert max(map(abs, spaces.parse_position(reply) or [0])) < 1.1
    assert set(profile.parse_service_urls(reply)) <= {messages.MEDIA, messages.MEDIA2, messages.PTZ}
    assert parse_device_url(data, "192.0.2.1") is None


@given(st.sampled_from(["", "http://", "rtsp://", "RTSP://u:p@", "http:///", "//"]), st.text(max_size=20))
def test_advertised_url_never_changes_host(prefix, suffix):
    url = replace_host(prefix + suffix, URL("https://cam.example:8443/onvif/device_service"))
    assert url is None or url.host == "cam.example"
    assert url is None or url.scheme.startswith("rtsp") or (url.scheme, url.port) == ("https", 8443)


@pytest.mark.parametrize(
    ("advertised_url", "expected_url"),
    [
        ("http://192.168.1.9:8899/onvif/PTZ", "http://cam:81/onvif/PTZ"),
        ("http:///onvif/PTZ", "http://cam:81/onvif/PTZ"),
        ("/snap.jpg?a=b%20c", "http://cam:81/snap.jpg?a=b%20c"),
        ("rtsp://:8554/ch0", "rtsp://cam:8554/ch0"),
        ("rtsp://u:p@192.168.1.9/a=1&b=2?c", "rtsp://cam/a=1&b=2?c"),
    ],
)
def test_advertised_url_takes_configured_host(advertised_url, expected_url):
    assert str(replace_host(advertised_url, URL("http://cam:81/"))) == expected_url


def test_buffered_frames_keep_original_time():
    mapper = TimestampMapper()
    assert [mapper.to_host_time(timestamp, 100 + timestamp) for timestamp in (0, 0.04)] == pytest.approx(
        [100, 100.04]
    )
    assert mapper.to_host_time(0.08, 102) == pytest.approx(100.08, abs=0.01)
    assert mapper.to_host_time(0.0, 103) == 103
