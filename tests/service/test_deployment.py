"""The units, the container's files, and the samples of docs/service.md and docs/config.md."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from activesearch.service import reference
from activesearch.service.config import load_config
from activesearch.wire import keys
from tests.common import ROOT, extract_code_samples, read_doc
from tests.service.daemon_harness import DaemonHarness, find_free_port

SERVICE_DOC = read_doc("service.md")
UNITS = ["activesearch@harbour.service", "activesearch-worker@gpu.service"]


@pytest.fixture
def installed_root(tmp_path, require):
    """An empty root directory in which the installation commands of docs/service.md have run."""
    require(shutil.which("systemd-analyze"), "systemd is not installed")
    root = tmp_path / "root"
    (root / "opt/activesearch/bin").mkdir(parents=True)
    shutil.copy(Path(sys.executable).with_name("activesearch"), root / "opt/activesearch/bin")
    shutil.copytree(ROOT / "configs", root / "opt/activesearch/share/activesearch")
    shutil.copy(ROOT / "configs/onvif.toml", tmp_path / "harbour.toml")
    (tmp_path / "harbour.password").write_text("secret")
    script = re.sub(r"/(etc|opt)/", rf"{root}/\1/", extract_code_samples(SERVICE_DOC, "sh")[0])
    script = re.sub(r"(?m)^(systemctl|systemd-sysusers)", rf"\1 --root={root}", script)
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, check=True)
    return root


def run_systemd_analyze(root, *arguments):
    command = ["systemd-analyze", f"--root={root}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_installed_units_verify_and_are_hardened(installed_root):
    assert "activesearch:" in (installed_root / "etc/passwd").read_text()
    assert (installed_root / "etc/systemd/system/multi-user.target.wants" / UNITS[0]).is_symlink()
    (installed_root / "etc/systemd/system/sysinit.target").write_text("[Unit]\nDefaultDependencies=no\n")
    result = run_systemd_analyze(installed_root, "verify", *UNITS)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
    assert (
        run_systemd_analyze(installed_root, "security", "--offline=true", "--threshold=25", *UNITS).returncode
        == 0
    )


def test_calibration_sample_matches_unit_user_state_and_credential():
    unit = (ROOT / "configs/systemd/activesearch@.service").read_text().replace("%i", "harbour").splitlines()
    command = extract_code_samples(SERVICE_DOC, "sh")[1].replace("\\\n", "")
    [(user, program, config)] = re.findall(r"--uid=(\S+).* (\S+) calibrate (\S+)", command)
    state, password = re.findall(r"-p (\S+)", command)
    assert {f"User={user}", f"ExecStart={program} run {config}", state, password} <= set(unit)


def test_worker_unit_command_sends_ready_and_watchdog_notifications(tmp_path):
    unit, arguments = (
        (ROOT / "configs/systemd" / name).read_text() for name in ("activesearch-worker@.service", "gpu.env")
    )
    line = re.search("ExecStart=/opt/activesearch/bin/(.*)", unit)[1]
    line = line.replace("$ARGUMENTS", re.search("ARGUMENTS=(.*)", arguments)[1])
    for old, new in {
        "detector": "codes",
        "*:5601": f"127.0.0.1:{find_free_port()}",
        "${CREDENTIALS_DIRECTORY}": tmp_path,
        "/etc/activesearch/allowed": tmp_path,
    }.items():
        line = line.replace(old, str(new))
    keys.create_key_pair(tmp_path, "gpu")[1].rename(tmp_path / "key")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(f"\0worker{os.getpid()}")
        notify_socket.settimeout(60)
        environment = os.environ | {"NOTIFY_SOCKET": f"@worker{os.getpid()}"}
        with subprocess.Popen([sys.executable, "-m", *shlex.split(line)], env=environment) as worker:
            try:
                assert [notify_socket.recv(99), notify_socket.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
            finally:
                worker.terminate()
    assert worker.returncode == 0


def test_documented_probes_and_container_health_check_work(curl):
    health_check = json.loads(re.search(r'CMD (\["python".*)', (ROOT / "Dockerfile").read_text())[1])
    with closing(DaemonHarness()) as harness:
        harness.start().wait_for_status(lambda status: status.seq)
        port = harness.url.rpartition(":")[2]
        probe_script = extract_code_samples(SERVICE_DOC, "sh")[-1].replace("7780", port)
        output = subprocess.check_output(
            ["bash", "-ec", probe_script], env=os.environ | {"no_proxy": "*"}, text=True
        )
        assert output.startswith('{"healthy": true')
        assert set(re.findall(r"(?m)^activesearch_\w+", output)) == set(
            re.findall(r"activesearch_\w+", SERVICE_DOC)
        )
        command = [sys.executable, health_check[1], health_check[2].replace("7780", port)]
        assert subprocess.run(command, check=False).returncode == 0
        harness.stop()
        assert subprocess.run(command, capture_output=True, check=False).returncode == 1


def test_compose_commands_and_options_exist():
    [file] = set(re.findall(r"--file (\S+)", SERVICE_DOC))
    services = yaml.safe_load((ROOT / file).read_text())["services"].values()
    commands = [service["command"] for service in services]
    for program, *arguments in [*commands, re.search("exec daemon (.*)", SERVICE_DOC)[1].split()]:
        subprocess.run([Path(sys.executable).with_name(program), *arguments, "--help"], check=True)


def test_config_reference_is_current():
    hint = "run: python -m activesearch.service.reference > docs/config.md"
    assert read_doc("config.md") == reference.render_reference(), hint


def test_documented_config_samples_load(tmp_path):
    config_doc = reference.render_reference()
    [mqtt] = extract_code_samples(SERVICE_DOC, "toml")
    (tmp_path / "a.toml").write_text(extract_code_samples(config_doc, "toml")[0] + mqtt)
    environment_dump = subprocess.check_output(
        ["bash", "-ec", extract_code_samples(config_doc, "sh")[0] + "env"], env={}, text=True
    )
    config = load_config(
        tmp_path / "a.toml", dict(line.split("=", 1) for line in environment_dump.splitlines())
    )
    assert (config.name, config.store.max_days, config.search.targets) == ("quay", 7, ["qr", "aruco"])
    assert config.mqtt.host == tomllib.loads(mqtt)["mqtt"]["host"]


def test_config_reference_gives_worker_count_as_in_flight_default():
    [row] = [line for line in reference.render_reference().splitlines() if line.startswith("| `in_flight`")]
    assert row.split(" | ")[2] == "the number of workers"
