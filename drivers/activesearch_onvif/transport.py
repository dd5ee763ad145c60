"""HTTP requests to a camera, with network and TLS errors converted to `CameraError`."""

import asyncio
import ssl

import aiohttp
from yarl import URL

from activesearch.camera.protocol import CameraUnavailable, CameraUnsupported
from activesearch.errors import InputError
from activesearch_onvif import tls
from activesearch_onvif.authentication import Authenticator
from activesearch_onvif.settings import OnvifSettings

REQUEST_TIMEOUT_S = 5.0
"""The timeout of a POST. A GET, which downloads a snapshot, has twice as long."""
_KEEPALIVE_TIMEOUT_S = 4
"""Cameras close idle connections early, and a request that fails on a closed one is not resent."""
_MAX_RESPONSE_BYTES = 32 * 2**20
_UNREACHABLE_RETRY_S = 2
_MALFORMED_RETRY_S = 10


def _build_tls_verifier(settings: OnvifSettings) -> aiohttp.Fingerprint | ssl.SSLContext | bool:
    """Return aiohttp's `ssl` argument for `settings.fingerprint`, `settings.ca_file` or the system's CAs."""
    if settings.fingerprint:
        return aiohttp.Fingerprint(bytes.fromhex(settings.fingerprint))
    try:
        return ssl.create_default_context(cafile=settings.ca_file) if settings.ca_file else True
    except OSError as error:
        raise InputError(f"{settings.ca_file}: not a readable PEM certificate: {error.strerror}") from None


def _describe_network_error(error: Exception, timeout_s: float) -> str:
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "no such host"
    if isinstance(error, aiohttp.ClientConnectorError):
        return "cannot connect"
    return f"no response within {timeout_s:g} s" if isinstance(error, TimeoutError) else "connection lost"


class HttpTransport:
    """One keep-alive connection per host. Errors name only the host and port: a URL may hold a password."""

    def __init__(self, settings: OnvifSettings) -> None:
        self._tls_verifier = _build_tls_verifier(settings)
        self._client: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if client := self._client:
            self._client = None
            await client.close()

    async def send_request(
        self,
        url: URL,
        headers: dict[str, str],
        authenticator: Authenticator | None,
        data: bytes | None = None,
    ) -> tuple[int, bytes]:
        """POST `data` to `url`, or GET `url` if there is none. Return the HTTP status and the body."""
        if self._client is None:
            connector = aiohttp.TCPConnector(
                limit_per_host=1, ssl=self._tls_verifier, keepalive_timeout=_KEEPALIVE_TIMEOUT_S
            )
            self._client = aiohttp.ClientSession(connector=connector)
        host_port = f"{url.host}:{url.port}"
        timeout_s = REQUEST_TIMEOUT_S if data else 2 * REQUEST_TIMEOUT_S
        try:
            async with (
                asyncio.timeout(timeout_s),
                self._client.request(
                    "POST" if data else "GET",
                    url,
                    data=data,
                    headers=headers,
                    middlewares=(authenticator,) if authenticator else (),
                    allow_redirects=False,
                ) as response,
            ):
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > _MAX_RESPONSE_BYTES:
                        raise CameraUnsupported(
                            f"the response from {host_port} exceeds {_MAX_RESPONSE_BYTES // 2**20} MiB; "
                            "the URL may be that of a video stream"
                        )
                return response.status, bytes(body)
        except aiohttp.ServerFingerprintMismatch as error:
            raise tls.build_mismatch_error(host_port, error.got.hex()) from None
        except aiohttp.ClientConnectorCertificateError as error:
            raise tls.build_untrusted_error(host_port, error.certificate_error) from None
        except ValueError:  # its message may contain the URL
            raise CameraUnavailable(
                f"the camera at {host_port} sent a malformed URL or authentication challenge",
                _MALFORMED_RETRY_S,
            ) from None
        except (aiohttp.ClientError, OSError) as error:
            reason = _describe_network_error(error, timeout_s)
            raise CameraUnavailable(
                f"cannot reach the camera at {host_port} ({reason}); check its power, address and ONVIF port",
                _UNREACHABLE_RETRY_S,
            ) from None
