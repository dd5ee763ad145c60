import os
import shutil
from contextlib import closing

import pytest

from tests.service.mqtt_broker import PASSWORD, MosquittoBroker


@pytest.fixture
def broker(daemon_harness, require):
    program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
    require(program, "mosquitto is not installed")
    with closing(MosquittoBroker(program, daemon_harness.directory)) as mosquitto:
        (daemon_harness.directory / "password").write_text(f"{PASSWORD}\r\n \r\n", "utf-8-sig")
        security_settings = {
            "tls": True,
            "ca_file": mosquitto.ca_path,
            "username": "cam",
            "password_file": "password",
        }
        daemon_harness.configure(mqtt={"host": "127.0.0.1", "port": mosquitto.port} | security_settings)
        yield mosquitto
