"""Certificate verification for RTSPS, by the same `ca_file` or `fingerprint` as for HTTPS."""

import hashlib
import socket
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from activesearch.camera.protocol import CameraUnsupported
from activesearch_onvif.faults import CONFIGURATION_RETRY_S

type Endpoint = tuple[str, int]

_HANDSHAKE_TIMEOUT_S = 5.0


def build_mismatch_error(host_port: str, fingerprint: str) -> CameraUnsupported:
    """Return the error for a certificate whose actual `fingerprint` differs from the configured one."""
    return CameraUnsupported(
        f"the certificate at {host_port} is not the pinned one; its fingerprint is {fingerprint}",
        CONFIGURATION_RETRY_S,
    )


def build_untrusted_error(host_port: str, error: Exception) -> CameraUnsupported:
    """Return the error for a certificate that failed verification with `error`."""
    reason = getattr(error, "verify_message", "verification failed").rstrip(".")
    return CameraUnsupported(
        f"the certificate at {host_port} is not trusted ({reason}); set ca_file, or pin it with fingerprint",
        CONFIGURATION_RETRY_S,
    )


@contextmanager
def prepare_ffmpeg_options(
    endpoint: Endpoint, ca_file: Path | None, fingerprint: str | None
) -> Iterator[dict[str, str]]:
    """Yield the FFmpeg options that verify the server at `endpoint`. This blocks on TLS handshakes.

    FFmpeg reports every TLS failure as an I/O error, so the certificate is first verified here.
    It has no option for pinning either, so a pinned certificate is given to it as the only trust anchor.
    """
    host_port = "{}:{}".format(*endpoint)
    if fingerprint is None:
        try:
            _fetch_certificate(endpoint, ssl.create_default_context(cafile=ca_file))
        except ssl.SSLCertVerificationError as error:
            raise build_untrusted_error(host_port, error) from None
        yield {"tls_verify": "1"} | ({"ca_file": str(ca_file)} if ca_file else {})
        return
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    certificate, _ = _fetch_certificate(endpoint, context)
    if (actual_fingerprint := hashlib.sha256(certificate).hexdigest()) != fingerprint:
        raise build_mismatch_error(host_port, actual_fingerprint)
    # The ssl module decodes the fields of a certificate only after it has verified it.
    context.load_verify_locations(cadata=certificate)
    context.verify_mode, context.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        _, fields = _fetch_certificate(endpoint, context)
    except ssl.SSLCertVerificationError as error:
        raise CameraUnsupported(
            f"the pinned certificate at {host_port} is not valid for RTSPS ({error.verify_message}); "
            'renew it, or set frames = "snapshots"',
            CONFIGURATION_RETRY_S,
        ) from None
    with tempfile.NamedTemporaryFile("w", suffix=".pem") as anchor_file:
        anchor_file.write(ssl.DER_cert_to_PEM_cert(certificate))
        anchor_file.flush()
        yield {
            "tls_verify": "1",
            "ca_file": anchor_file.name,
            "verifyhost": _get_subject_name(fields) or endpoint[0],
        }


def _fetch_certificate(endpoint: Endpoint, context: ssl.SSLContext) -> tuple[bytes, dict[str, Any]]:
    """Return the server's certificate as DER and as decoded fields. No credentials are sent."""
    with (
        socket.create_connection(endpoint, _HANDSHAKE_TIMEOUT_S) as connection,
        context.wrap_socket(connection, server_hostname=endpoint[0]) as tls_connection,
    ):
        return tls_connection.getpeercert(binary_form=True) or b"", tls_connection.getpeercert() or {}


def _get_subject_name(fields: dict[str, Any]) -> str | None:
    """Return a host name that the certificate is valid for. FFmpeg cannot disable its host name check."""
    names = [value for kind, value in fields.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
    names += [value for rdn in fields.get("subject", ()) for key, value in rdn if key == "commonName"]
    return next(iter(names), None)
