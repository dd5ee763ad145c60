"""Discovery, `activesearch init`, and the systemd installation of the config that it writes."""

import json
import re
import shutil
import subprocess
import sys
import tomllib

import cv2
import numpy as np
import pytest

from tests import namespace
from tests.common import COMMAND, ENV, ROOT, extract_code_samples, read_doc
from tests.onvif.discovery_responders import ADDRESSES_BY_TYPE
from tests.onvif.test_rig import run_camera_process


def run_init(directory, *arguments, address="127.0.0.1"):
    return subprocess.run(
        [*COMMAND, "init", address, *arguments],
        cwd=directory,
        env=ENV,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def test_discovery_finds_both_onvif_device_types_and_no_printer(require):
    require(namespace.is_available(), "needs a network namespace")
    command = [*namespace.COMMAND_PREFIX, sys.executable, "-m", "tests.onvif.discovery_responders"]
    output = subprocess.check_output(command, cwd=ROOT, env=ENV)
    assert json.loads(output) == sorted(ADDRESSES_BY_TYPE.values())


@pytest.mark.parametrize(
    ("arguments", "expected_pattern"),
    [
        ("--target kayak", "no label 'kayak'.*`like`.*--example"),
        ("--target boats", "near matches: boat"),
        ("--target boat --recognizer codes", "no label 'boat'"),
        ("--recognizer detecter", "detecter"),
        ("--target kayak --recognizer like", "--example"),
        ("--target kayak --example missing.png", "missing.png"),
    ],
)
def test_init_refuses_config_that_cannot_run(tmp_path, arguments, expected_pattern):
    result = run_init(tmp_path, *arguments.split())
    assert result.returncode != 0
    [line] = result.stderr.splitlines()
    assert re.search(expected_pattern, line)
    assert not list(tmp_path.iterdir())


def test_init_configures_like_from_examples(tmp_path):
    cv2.imwrite(str(tmp_path / "kayak.png"), np.full((60, 60, 3), 200, np.uint8))
    (tmp_path / "configs").mkdir()
    result = run_init(tmp_path, "--target", "kayak", "--example", "kayak.png", "-o", "configs/camera.toml")
    assert result.returncode == 0, result.stderr
    config = tomllib.loads((tmp_path / "configs/camera.toml").read_text())
    options = {"examples": [str(tmp_path / "kayak.png")], "label": "kayak"}
    assert config["recognizer"] == {"name": "like", "options": options}
    assert config["search"]["targets"] == ["kayak"]


def test_default_labels_equal_those_of_default_model(require):
    from activesearch.models import DETR, is_prepared
    from activesearch.recognize.default_labels import DETECTOR_LABELS
    from activesearch.recognize.detector import Detector

    require(is_prepared(DETR), "the default detector is not prepared")
    assert Detector().needs.labels == DETECTOR_LABELS


def test_installed_config_logs_in_as_unprivileged_user(tmp_path, require):
    require(namespace.is_available(), "needs a user namespace")
    root, credentials_directory = tmp_path / "root", tmp_path / "credentials"
    (tmp_path / "harbour.password").write_text("secret\n")
    with run_camera_process("--width", 320, ACTIVESEARCH_CAMERA__PASSWORD="secret") as address:
        assert run_init(tmp_path, "--target", "qr", "-o", "harbour.toml", address=address).returncode == 0
        commands = re.findall(
            r"(?m)^install .* harbour\..*$", extract_code_samples(read_doc("service.md"), "sh")[0]
        )
        script = "\n".join(commands).replace("/etc/", f"{root}/etc/")
        subprocess.run(["bash", "-ec", script], cwd=tmp_path, check=True)

        unit = (ROOT / "configs/systemd/activesearch@.service").read_text().replace("%i", "harbour")
        credential_name, source_path = re.search(r"LoadCredential=(.*):/(.*)", unit).groups()
        credentials_directory.mkdir()
        shutil.copy(root / source_path, credentials_directory / credential_name)
        # The namespace's user has no capabilities, but owns these files. Give it the permissions of "other".
        for path in (root / "etc/activesearch").iterdir():
            path.chmod((path.stat().st_mode & 0o007) << 6)
        config_path = root / re.search(r"ExecStart=.* run /(.*)", unit)[1]
        environment = ENV | {
            "CREDENTIALS_DIRECTORY": str(credentials_directory),
            "STATE_DIRECTORY": str(tmp_path / "state"),
        }
        command = ["unshare", "--map-user=65534", *COMMAND, "check", "--json", config_path]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            first_line = process.stdout.readline()
            process.kill()
    check_result = json.loads(first_line)
    assert (check_result["step"], check_result["ok"]) == ("login", True), check_result


@pytest.mark.parametrize("name", ["activesearch@.service", "activesearch-worker@.service"])
def test_unit_has_no_implicit_device_allow_list(name):
    """On Ubuntu 22.04's systemd, ProtectClock= implies DeviceAllow=, which denies every unlisted device."""
    lines = (ROOT / "configs/systemd" / name).read_text().splitlines()
    assert not [line for line in lines if line.startswith(("ProtectClock=", "DeviceAllow=", "DevicePolicy="))]
    assert {"CapabilityBoundingSet=", "SystemCallFilter=@system-service"} <= set(lines)
