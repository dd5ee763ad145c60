"""Advertised ports, limits and timeouts."""

import pytest
from yarl import URL

from activesearch.camera.device import MotorPosition
from activesearch_onvif import messages, profile
from activesearch_onvif.spaces import PtzSpaces
from activesearch_onvif.urls import replace_host
from tests.camera.virtual_cameras import serve_camera

GENERIC_SPACE = "http://www.onvif.org/ver10/tptz/PanTiltSpaces/PositionGenericSpace"


def parse_reply(content):
    return messages.parse_body(f"<E><Body><R>{content}</R></Body></E>".encode())


def format_space(pan, tilt):
    return f"<URI>{GENERIC_SPACE}</URI>" + "".join(
        f"<{axis}><Min>{low}</Min><Max>{high}</Max></{axis}>"
        for axis, (low, high) in (("XRange", pan), ("YRange", tilt))
    )


@pytest.mark.parametrize("quirks", [("snapshot-port",), ("snapshot-port", "wrong-address")])
async def test_snapshot_is_fetched_from_its_advertised_port(quirks):
    async with serve_camera(*quirks) as (device, virtual_camera):
        await device.connect()
        assert (await device.read_image(0)).image.any()
        assert device.source_url.port != virtual_camera.port


@pytest.mark.parametrize(
    ("name", "expected_port"), [("sunba-405", 80), ("ipd-h4k8m05-bs", 80), ("sunba-performance", 8081)]
)
def test_recorded_snapshot_port_is_kept_if_it_differs_from_onvif_port(shared_directory, name, expected_port):
    capabilities, snapshot = (
        messages.parse_body((shared_directory / f"cameras/replies/{name}/{operation}.xml").read_bytes())
        for operation in ("GetCapabilities", "GetSnapshotUri")
    )
    service_url = profile.parse_service_urls(capabilities)[messages.MEDIA]
    url = replace_host(messages.get_text(snapshot, ".//Uri"), URL("http://cam:8081"), service_url)
    assert (url.host, url.port) == ("cam", expected_port)


@pytest.mark.parametrize(
    ("advertised_url", "expected_url"),
    [
        ("https://192.0.2.9:444/a", "https://cam:444/a"),
        ("http://192.0.2.9:81/a", "https://cam:8443/a"),
        ("/a", "https://cam:8443/a"),
        ("rtsp://192.0.2.9:99999/a", "rtsp://cam/a"),
    ],
)
def test_advertised_url_keeps_configured_host_and_tls(advertised_url, expected_url):
    url = replace_host(advertised_url, URL("https://cam:8443"), "http://192.0.2.9:8899/onvif/media")
    assert str(url) == expected_url


@pytest.mark.parametrize(
    ("pan", "tilt", "expected_limits"),
    [
        ((-0.2, 0.3), ("-INF", "INF"), (-0.2, 0.3, -1, 1)),
        (("-INF", "+INF"), (-0.9, 0.5), (-1, 1, -0.9, 0.5)),
        ((-0.2, 0.3), (-0.9, "INF"), (-0.2, 0.3, -0.9, 1)),
        ((0, 0), ("-INF", 0.5), (-1, 1, -1, 0.5)),
    ],
)
def test_infinite_limit_disables_only_its_own_end(pan, tilt, expected_limits):
    tag = "AbsolutePanTiltPositionSpace"
    spaces = PtzSpaces.from_reply(parse_reply(f"<{tag}>{format_space((-1, 1), (-1, 1))}</{tag}>"))
    limits = parse_reply(f"<PanTiltLimits><Range>{format_space(pan, tilt)}</Range></PanTiltLimits>")
    capabilities = spaces.build_capabilities("", limits)
    actual_limits = (
        capabilities.min_position.pan,
        capabilities.max_position.pan,
        capabilities.min_position.tilt,
        capabilities.max_position.tilt,
    )
    assert actual_limits == pytest.approx(expected_limits)


async def test_tilt_limit_applies_when_pan_limits_are_infinite():
    async with serve_camera("infinite-limits") as (device, _):
        capabilities = await device.connect()
    assert (capabilities.min_position, capabilities.max_position) == ((-1, -0.5, 0), (1, 1, 1))


async def test_continuous_move_timeout_is_within_advertised_range():
    async with serve_camera("short-timeouts") as (device, virtual_camera):
        await device.connect()
        await device.move_continuous(MotorPosition(pan=0.3))
        assert virtual_camera.head.get_move_start_time(virtual_camera.clock.now() + 1) is not None


@pytest.mark.parametrize(
    ("minimum", "maximum", "expected_timeout"),
    [
        ("PT5S", "PT1M", "PT5S"),
        ("PT0.1S", "PT2.5S", "PT2S"),
        ("PT0.1S", "PT0.95S", "PT0.950S"),
        ("PT0H0M1.000S", "P1D", "PT3S"),
        ("PT0S", "PT0S", "PT3S"),
        ("", "invalid", "PT3S"),
    ],
)
def test_move_timeout_is_clamped_to_whole_seconds_where_possible(minimum, maximum, expected_timeout):
    options = parse_reply(f"<PTZTimeout><Min>{minimum}</Min><Max>{maximum}</Max></PTZTimeout>")
    assert profile.select_move_timeout(options, 3) == expected_timeout
