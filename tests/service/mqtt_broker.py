"""An MQTT broker and a subscriber for tests."""

import json
import os
import re
import socket
import ssl
import subprocess

import paho.mqtt.client as paho
import trustme

from tests.service.daemon_harness import find_free_port, wait_until

PASSWORD = "007 p@ss#"
DISCOVERY_TOPIC = re.compile(r"homeassistant/(\w+)/[a-zA-Z0-9_-]+/([a-zA-Z0-9_-]+)/config")


class MosquittoBroker:
    """Mosquitto on loopback, with TLS and a password, and without persistence."""

    def __init__(self, program, directory):
        self.port, self.ca_path, self._process = find_free_port(), directory / "ca.pem", None
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_path)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            directory / "broker.pem"
        )
        subprocess.run(["mosquitto_passwd", "-b", "-c", directory / "users", "cam", PASSWORD], check=True)
        (directory / "broker.conf").write_text(
            f"listener {self.port} 127.0.0.1\n"
            f"certfile {directory}/broker.pem\nkeyfile {directory}/broker.pem\n"
            f"password_file {directory}/users\nlog_dest none\n" + ("user root\n" if os.geteuid() == 0 else "")
        )
        self._command = [program, "-c", directory / "broker.conf"]

    def start(self):
        self._process = subprocess.Popen(self._command)
        with socket.socket() as probe:
            wait_until(lambda: probe.connect_ex(("127.0.0.1", self.port)) == 0, "the broker")

    def close(self):
        if self._process:
            self._process.kill()
            self._process.wait()


class MqttListener:
    """Subscribes to every topic, as Home Assistant would."""

    def __init__(self, broker):
        self.latest_payloads, self.event_seqs = {}, []
        self.client = paho.Client(paho.CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        self.client.username_pw_set("cam", PASSWORD)
        self.client.tls_set_context(ssl.create_default_context(cafile=broker.ca_path))
        acknowledgements = []
        self.client.on_message, self.client.on_subscribe = (
            self._on_message,
            lambda *_: acknowledgements.append(True),
        )
        self.client.connect("127.0.0.1", broker.port)
        self.client.subscribe("#", qos=1)
        self.client.loop_start()
        wait_until(lambda: acknowledgements)

    def _on_message(self, client, user_data, message):
        self.latest_payloads[message.topic] = message.payload
        if message.topic.endswith("/events"):
            self.event_seqs.append(json.loads(message.payload)["seq"])

    def wait_for_payload(self, topic, payload):
        wait_until(lambda: self.latest_payloads.get(topic) == payload, f"{payload} on {topic}")

    def get_entities(self):
        matches = filter(None, map(DISCOVERY_TOPIC.fullmatch, list(self.latest_payloads)))
        return {(match[1], match[2]): json.loads(self.latest_payloads[match[0]]) for match in matches}

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()
