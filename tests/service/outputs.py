"""Clients that read each output of a running daemon."""

import json
import subprocess
import tempfile
import urllib.error
import urllib.request
from contextlib import closing
from pathlib import Path

from tests.common import COMMAND, ENV
from tests.service.daemon_harness import wait_until
from tests.service.mqtt_broker import MqttListener


def request_http(harness, path, body=None):
    """Return the status code and bytes of a GET, or of a POST of `body` as JSON."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(harness.url + path, data, {"Content-Type": "application/json"})
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read()


def edit_zones(harness, **edit):
    assert request_http(harness, "/api/zones", edit) == (200, b"{}")


def run_activesearch(*arguments):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=ENV, timeout=120, check=False)


def export_events(*source_options):
    """Return the JSON objects and the crops of `activesearch events`."""
    with tempfile.TemporaryDirectory() as directory:
        result = run_activesearch(
            "events", "--since", 0, "--no-follow", "--crops", directory, *source_options
        )
        assert result.returncode == 0, result.stderr
        events = [json.loads(line) for line in result.stdout.splitlines()]
        return events, [Path(directory, f"{event['seq']}.jpg").read_bytes() for event in events]


def read_retained(broker):
    """Return the broker's retained payloads by topic."""
    with closing(MqttListener(broker)) as listener:
        # The broker sends retained messages before any later message.
        listener.client.publish("marker", "end", qos=1)
        wait_until(lambda: "marker" in listener.latest_payloads, "the marker")
        return {
            topic: data
            for topic, data in listener.latest_payloads.copy().items()
            if data and topic != "marker"
        }
