"""The live feed ends with its session, and continues after an exception."""

import asyncio
import sys

import aiohttp
import pytest

TOKEN = "a-long-random-token"
INJECT_FAULT = """
import sys
from activesearch.cli import main
from activesearch.service.web.object_queries import ObjectQueries

original = ObjectQueries.get_map_objects

async def fail_once(self):
    ObjectQueries.get_map_objects = original
    raise RuntimeError("injected fault")

ObjectQueries.get_map_objects = fail_once
sys.argv = ["activesearch", *sys.argv[-2:]]
main()
"""


async def sign_in(client, url):
    async with client.post(f"{url}/api/session", json={"token": TOKEN}) as response:
        return {"Cookie": response.headers["Set-Cookie"].partition(";")[0]}


async def get_status_code(client, url, headers):
    async with client.get(f"{url}/api/objects", headers=headers) as response:
        return response.status


async def request_update(socket):
    await socket.send_str("")
    return (await socket.receive(timeout=20)).type


@pytest.fixture
async def client():
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
        yield session


async def test_sign_out_closes_feeds_and_revokes_cookie(daemon_harness, client):
    url = daemon_harness.start(web={"token": TOKEN}).url
    cookie = await sign_in(client, url)
    async with client.ws_connect(f"{url}/api/live", headers=cookie) as socket:
        (await client.delete(f"{url}/api/session")).release()  # Without a session, it ends none.
        assert await request_update(socket) == aiohttp.WSMsgType.TEXT
        (await client.delete(f"{url}/api/session", headers=cookie)).release()
        assert await request_update(socket) == aiohttp.WSMsgType.CLOSE
    assert await get_status_code(client, url, cookie) == 401
    new_cookie = await sign_in(client, url)
    await asyncio.to_thread(daemon_harness.stop)
    url = daemon_harness.start().url
    assert [await get_status_code(client, url, headers) for headers in (cookie, new_cookie)] == [401, 200]


async def test_feed_continues_after_exception(daemon_harness, client):
    daemon_harness.command_prefix = [sys.executable, "-c", INJECT_FAULT]
    async with client.ws_connect(f"{daemon_harness.start().url}/api/live") as socket:
        assert await request_update(socket) == aiohttp.WSMsgType.TEXT
    assert "injected fault" in daemon_harness.log
