"""The HTTP server: static files, the page's API and the monitoring routes, behind `AccessControl`."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from activesearch.errors import InputError
from activesearch.service.settings import WebSettings
from activesearch.service.web.access_control import (
    SECURITY_HEADERS,
    STATIC_ROUTE_NAME,
    AccessControl,
    build_error_response,
    find_token,
)
from activesearch.service.web.api import WebApi, handle_errors
from activesearch.service.web.backend import WebBackend
from activesearch.service.web.live_feed import LiveFeed
from activesearch.service.web.object_queries import ObjectQueries

log = logging.getLogger(__name__)

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@asynccontextmanager
async def run_web_server(
    settings: WebSettings, state_directory: Path, backend: WebBackend, extra_routes: Sequence[web.RouteDef]
) -> AsyncIterator[None]:
    """Serve the page and `extra_routes` until the context exits."""
    token = find_token(settings, state_directory)
    tls_context = _create_tls_context(settings)
    access_control = AccessControl(settings, token, backend.store_id[:12], backend.load_session_salt())
    queries = ObjectQueries(backend)
    live_feed = LiveFeed(backend, queries, access_control)
    api = WebApi(backend, access_control, queries, live_feed)

    application = web.Application(middlewares=[access_control.check_request, handle_errors])
    application.on_response_prepare.append(_add_security_headers)
    application.add_routes([*extra_routes, *api.build_routes(), _build_static_route()])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    feed_task = asyncio.create_task(live_feed.run())
    try:
        await _start_listening(runner, settings, tls_context)
        yield
    finally:
        feed_task.cancel()
        await runner.cleanup()


async def _start_listening(
    runner: web.AppRunner, settings: WebSettings, tls_context: ssl.SSLContext | None
) -> None:
    url_host = f"[{settings.host}]" if ":" in settings.host else settings.host
    try:
        await web.TCPSite(runner, settings.host, settings.port, ssl_context=tls_context).start()
    except OSError as error:
        raise InputError(
            f"cannot listen on {url_host}:{settings.port}: {error.strerror}; set web.port or web.host"
        ) from None
    bound_port = runner.addresses[0][1]
    log.info("serving %s://%s:%d/", "https" if tls_context else "http", url_host, bound_port)


def _build_static_route() -> web.RouteDef:
    """Read the static files once, so that an upgrade during a run cannot mix two versions of the page."""
    contents = {
        path.name: path.read_bytes() for path in _STATIC_DIRECTORY.iterdir() if path.suffix in _CONTENT_TYPES
    }

    async def get_file(request: web.Request) -> web.Response:
        name = request.match_info["name"] or "index.html"
        if name not in contents:
            return build_error_response(404, f"there is no file {name!r}")
        content_type = _CONTENT_TYPES[Path(name).suffix]
        return web.Response(body=contents[name], content_type=content_type, charset="utf-8")

    return web.get(r"/{name:(?:\w+\.\w+)?}", get_file, name=STATIC_ROUTE_NAME)


async def _add_security_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS)


def _create_tls_context(settings: WebSettings) -> ssl.SSLContext | None:
    if settings.cert_file is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        is_format_error = isinstance(error, ssl.SSLError)
        reason = "not a PEM certificate and its unencrypted key" if is_format_error else error.strerror
        paths = " and ".join(str(path) for path in (settings.cert_file, settings.key_file) if path)
        raise InputError(f"web.cert_file: {paths}: {reason}") from None
    return context
