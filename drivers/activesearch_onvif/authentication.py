"""HTTP authentication with the strongest scheme that the server offers (RFC 9110, section 11)."""

import re
from collections.abc import Iterable
from types import SimpleNamespace
from typing import cast

import aiohttp
from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, hdrs

_SCHEMES = "basic", "digest md5", "digest sha", "digest sha-256", "digest sha-512"
"""The supported schemes and Digest algorithms, weakest first."""
_LIST_ITEM_PATTERN = re.compile(r'(?:[^,"]|"(?:\\.|[^"\\])*")+')
_CHALLENGE_START_PATTERN = re.compile(r"[\w-]+(?:$|\s+[^\s=])")
_ALGORITHM_PATTERN = re.compile(r'[\s,]algorithm\s*=\s*"?([\w-]+)', re.IGNORECASE)


def split_challenges(headers: Iterable[str]) -> list[str]:
    """Return every challenge in the `WWW-Authenticate` values `headers`. One value may hold several."""
    challenges: list[str] = []
    for header in headers:
        for item in filter(None, map(str.strip, _LIST_ITEM_PATTERN.findall(header))):
            if _CHALLENGE_START_PATTERN.match(item):
                challenges.append(item)
            elif challenges:
                challenges[-1] += f", {item}"
    return challenges


def _get_strength(challenge: str) -> int:
    """Return the index of the challenge's scheme in `_SCHEMES`, or -1 if it is unsupported."""
    scheme = challenge.split()[0].lower()
    if scheme == "digest":
        match = _ALGORITHM_PATTERN.search(challenge)
        algorithm = match[1].lower().removesuffix("-sess") if match else "md5"
        scheme += " " + re.sub(r"^sha(?=\d)", "sha-", algorithm)
    return _SCHEMES.index(scheme) if scheme in _SCHEMES else -1


def select_challenge(headers: Iterable[str]) -> str:
    """Return the strongest supported challenge in `headers`, or an empty string if there is none."""
    supported = [challenge for challenge in split_challenges(headers) if _get_strength(challenge) >= 0]
    return max(supported, key=_get_strength, default="")


class Authenticator:
    """An aiohttp middleware for one origin. Basic needs `allow_basic`, and no offer of Digest."""

    def __init__(self, user: str, password: str, allow_basic: bool) -> None:
        self._digest = aiohttp.DigestAuthMiddleware(user, password)
        self._basic_header = aiohttp.encode_basic_auth(user, password)
        self._allow_basic, self._use_basic = allow_basic, False

    async def __call__(self, request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        responses: list[ClientResponse] = []

        async def send_request(request: ClientRequest) -> ClientResponse:
            # DigestAuthMiddleware reads only the first challenge, so it is given only the selected one.
            if responses:
                responses[-1].release()
            responses.append(response := await handler(request))
            challenge = select_challenge(response.headers.getall(hdrs.WWW_AUTHENTICATE, ()))
            if response.status == 401:
                self._use_basic = self._allow_basic and challenge.lower().startswith("basic")
            headers = response.headers.copy()
            headers[hdrs.WWW_AUTHENTICATE] = challenge
            return cast(
                ClientResponse, SimpleNamespace(status=response.status, url=response.url, headers=headers)
            )

        async def send_with_scheme(use_basic: bool) -> None:
            if use_basic:
                request.headers[hdrs.AUTHORIZATION] = self._basic_header
                await send_request(request)
            else:
                request.headers.pop(hdrs.AUTHORIZATION, None)
                await self._digest(request, send_request)

        await send_with_scheme(used_basic := self._use_basic)
        if self._use_basic != used_basic:
            await send_with_scheme(self._use_basic)
        return responses[-1]
