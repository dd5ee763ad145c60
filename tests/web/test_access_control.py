"""Access control and input validation of the web server."""

import http.client
import json
import os
import re
import ssl
import subprocess
import tomllib

import pytest
import trustme

from activesearch.errors import InputError
from activesearch.service.settings import WebSettings
from activesearch.service.web.access_control import find_token
from tests.common import extract_code_samples, read_doc
from tests.service.daemon_harness import wait_until

JSON_HEADERS = {"Content-Type": "application/json"}
PAUSE_REQUEST = '{"command": "pause"}'
WEBSOCKET_HEADERS = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}


def send_request(harness, path, body=None, tls=None, **headers):
    port = int(wait_until(lambda: re.search(r"serving https?://[\d.]+:(\d+)", harness.log))[1])
    connection = (
        http.client.HTTPSConnection("127.0.0.1", port, context=tls)
        if tls
        else http.client.HTTPConnection("127.0.0.1", port)
    )
    try:
        connection.request("POST" if body else "GET", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        (JSON_HEADERS | {"Host": "other.example"}, 421),
        (JSON_HEADERS | {"Host": "127.0.0.1.other.example"}, 421),
        (JSON_HEADERS | {"Origin": "http://other.example"}, 403),
        (JSON_HEADERS | {"Origin": "null"}, 403),
        (JSON_HEADERS | {"Sec-Fetch-Site": "same-site"}, 403),
        (JSON_HEADERS | {"X-Forwarded-For": "192.0.2.1"}, 403),
        ({"Content-Type": "text/plain"}, 400),
    ],
)
def test_cross_site_and_unknown_host_commands_are_refused(running_daemon, headers, expected_status):
    assert send_request(running_daemon, "/api/control", PAUSE_REQUEST, **headers)[0] == expected_status
    assert not running_daemon.get_status().paused


def test_cross_site_reads_of_feed_and_crops_are_refused(running_daemon):
    assert (
        send_request(running_daemon, "/api/live", **WEBSOCKET_HEADERS, Origin="http://other.example")[0]
        == 403
    )
    assert send_request(running_daemon, "/api/crops/1.jpg", **{"Sec-Fetch-Site": "cross-site"})[0] == 403
    assert send_request(running_daemon, "/", Host="other.example")[0] == 421
    assert send_request(running_daemon, "/", Host="localhost:1")[0] == 200


@pytest.mark.parametrize(
    ("path", "body", "expected_status"),
    [
        ("/api/control", "{", 400),
        ("/api/control", '{"command": "look", "pan": 170, "tilt": 0}', 400),
        ("/api/feedback", '{"object": "nobody", "is_target": true}', 400),
        ("/api/zones", '{"remove": {"kind": "ignore", "pan": [0, 1], "tilt": [0, 1]}}', 409),
        ("/api/objects?after=x", None, 400),
        ("/api/objects?since=yesterday", None, 400),
        ("/api/history?object=nobody", None, 404),
        ("/api/crops/999999.jpg", None, 404),
        ("/server.py", None, 404),
    ],
)
def test_invalid_request_gets_one_line_error(running_daemon, path, body, expected_status):
    status_code, response_text = send_request(running_daemon, path, body, **JSON_HEADERS)
    assert status_code == expected_status
    assert "\n" not in json.loads(response_text)["error"]


def test_non_loopback_host_gets_persistent_private_token(tmp_path):
    assert find_token(WebSettings(), tmp_path) is None
    token = find_token(WebSettings(host="0.0.0.0"), tmp_path)
    assert len(token) >= 32
    assert (tmp_path / "web-token").stat().st_mode & 0o777 == 0o600
    assert find_token(WebSettings(names=["proxy.example"]), tmp_path) == token
    with pytest.raises(InputError, match="at least 16"):
        find_token(WebSettings(token="short"), tmp_path)


def test_token_is_required_for_all_data_routes_over_https(daemon_harness):
    authority, tls = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        daemon_harness.directory / "web.pem"
    )
    authority.configure_trust(tls)
    daemon_harness.start(web={"names": ["proxy.example"], "cert_file": "web.pem"})
    token = (daemon_harness.state_directory / "web-token").read_text().strip()
    for path in "/api/objects", "/api/live", "/api/crops/1.jpg", "/metrics":
        assert send_request(daemon_harness, path, tls=tls, Authorization="Bearer wrong")[0] == 401
    assert (
        send_request(
            daemon_harness, "/metrics", tls=tls, Host="proxy.example", Authorization=f"Bearer {token}"
        )[0]
        == 200
    )
    assert token not in daemon_harness.log


def test_documented_samples_run(daemon_harness, curl):
    page_doc = read_doc("page.md")
    [config], [script] = extract_code_samples(page_doc, "toml"), extract_code_samples(page_doc, "sh")
    daemon_harness.start(web={"token": "a-long-random-token"}).wait_for_status(lambda status: status.present)
    assert WebSettings(**tomllib.loads(config)["web"]).host == "0.0.0.0"
    script, token_environment = (
        script.replace("http://127.0.0.1:7780", daemon_harness.url),
        {"TOKEN": "a-long-random-token"},
    )
    output = subprocess.check_output(
        ["bash", "-ec", script], env=os.environ | token_environment | {"no_proxy": "*"}
    )
    assert b'"label":"square"' in output
    assert daemon_harness.get_status().paused
