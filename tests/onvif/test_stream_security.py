"""RTSP credentials and RTSPS certificates, against mediamtx."""

import base64
import hashlib
import ssl
import string
from datetime import UTC, datetime

import pytest
import trustme
from yarl import URL

from activesearch.camera.protocol import CameraUnsupported
from activesearch.clock import RealClock
from tests.camera.virtual_cameras import build_spec, serve_camera
from tests.onvif.rtsp_server import wait_for_image
from tests.service.daemon_harness import find_free_port

PASSWORD = "secret"
SYMBOLS = string.punctuation.replace(":", ";")  # mediamtx refuses a Basic login whose password has a colon


def serve_stream(rtsp_server, password=PASSWORD, **settings):
    return serve_camera(
        spec=build_spec(fps=5),
        clock=RealClock(),
        rtsp=URL(rtsp_server.url),
        camera_password=password,
        **settings,
    )


async def read_first_image(device):
    await device.connect()
    return await wait_for_image(device, timeout_s=30)


def run_tls_server(rtsp_server, certificate, directory):
    """Return a context manager for mediamtx with `certificate`, and its RTSPS URL."""
    path, port = directory / "server.pem", find_free_port()
    certificate.private_key_and_cert_chain_pem.write_to_path(path)
    server = rtsp_server.run_process(
        PASSWORD,
        rtspEncryption="optional",
        rtspsAddress=f"127.0.0.1:{port}",
        rtspServerKey=str(path),
        rtspServerCert=str(path),
    )
    return server, f"rtsps://127.0.0.1:{port}/camera"


def compute_fingerprint(certificate):
    pem = certificate.cert_chain_pems[0].bytes().decode()
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).hexdigest()


async def test_rtsps_is_verified_against_ca_file(rtsp_server, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    server, url = run_tls_server(rtsp_server, authority.issue_cert("127.0.0.1"), tmp_path)
    with server:
        async with serve_stream(rtsp_server, stream_url=url, ca_file=tmp_path / "ca.pem") as (device, _):
            assert (await read_first_image(device)).image.any()
        for ca_file in None, tmp_path / "other.pem":
            async with serve_camera(camera_password=PASSWORD, stream_url=url, ca_file=ca_file) as (device, _):
                with pytest.raises(CameraUnsupported, match="not trusted"):
                    await read_first_image(device)


@pytest.mark.parametrize("subject_name", ["192.0.2.64", "*.camera.example"])
async def test_rtsps_accepts_only_pinned_certificate_whatever_its_name(rtsp_server, tmp_path, subject_name):
    certificate = trustme.CA().issue_cert(subject_name)
    fingerprint = compute_fingerprint(certificate)
    server, url = run_tls_server(rtsp_server, certificate, tmp_path)
    with server:
        async with serve_stream(rtsp_server, stream_url=url, fingerprint=fingerprint) as (device, _):
            assert (await read_first_image(device)).image.any()
        async with serve_camera(camera_password=PASSWORD, stream_url=url, fingerprint="0" * 64) as (
            device,
            _,
        ):
            with pytest.raises(CameraUnsupported, match=f"fingerprint is {fingerprint}"):
                await read_first_image(device)


async def test_expired_pinned_certificate_is_reported(rtsp_server, tmp_path):
    certificate = trustme.CA().issue_cert("127.0.0.1", not_after=datetime(2001, 1, 1, tzinfo=UTC))
    server, url = run_tls_server(rtsp_server, certificate, tmp_path)
    with server:
        async with serve_camera(stream_url=url, fingerprint=compute_fingerprint(certificate)) as (device, _):
            with pytest.raises(CameraUnsupported, match="has expired"):
                await read_first_image(device)


@pytest.mark.parametrize(
    "password",
    ["".join(f"a{symbol}" for symbol in SYMBOLS), "a!" * 32, "é %41" + "#" * 37 + "@a"],
    ids=["every-symbol", "half-symbols", "maximum-length"],
)
async def test_long_password_with_symbols_works_on_rtsp(rtsp_server, password):
    password_hash = base64.b64encode(hashlib.sha256(password.encode()).digest()).decode()
    with rtsp_server.run_process(f"sha256:{password_hash}"):
        async with serve_stream(rtsp_server, password) as (device, _):
            assert (await read_first_image(device)).image.any()


async def test_password_too_long_for_rtsp_is_reported(rtsp_server):
    with rtsp_server.run_process("a#" * 32):
        async with serve_stream(rtsp_server, "a#" * 32) as (device, _):
            with pytest.raises(CameraUnsupported, match="too long for RTSP"):
                await read_first_image(device)
