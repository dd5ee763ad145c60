"""Runs the Dockerfile's instructions without a Docker engine, then the image's command and the compose file.

    python -m benchmarks.service_image BASE

BASE replaces the base image: a minimal Debian root, as debootstrap makes, with Python 3.14 in /usr/local.
It needs root. Each stage is a copy of BASE in a sibling directory, entered with chroot. Commands run as the
image's user, all in that one root and in one new network namespace.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[1]
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass
class Stage:
    """One build stage. `instructions` holds the argument of each instruction that only sets metadata."""

    root: Path
    environment: dict[str, str] = field(default_factory=lambda: {"PATH": PATH})
    instructions: dict[str, str] = field(default_factory=lambda: {"USER": "0:0", "WORKDIR": "/"})

    def build_command(self, *command: str, **environment: str) -> list[str]:
        """Return the command line that runs `command` inside the stage, with `environment` added."""
        variables = [f"{name}={value}" for name, value in (self.environment | environment).items()]
        env_command = ["env", "-i", "-C", self.instructions["WORKDIR"], *variables, *command]
        user_option = f"--userspec={self.instructions['USER']}"
        mount_script = 'mount -t proc proc "$0/proc" && exec "$@"'
        return [
            *("unshare", "--mount", "sh", "-c", mount_script, str(self.root)),
            *("chroot", user_option, str(self.root), *env_command),
        ]

    def run_script(self, script: str) -> None:
        """Execute a RUN instruction, with the host's DNS settings and pip CA certificates."""
        for name in ("resolv.conf", "hosts"):
            shutil.copy(f"/etc/{name}", self.root / "etc")
        pip_environment = {}
        if ca_path := os.environ.get("PIP_CERT"):
            shutil.copy(ca_path, self.root / "tmp/authorities.pem")
            pip_environment = {"PIP_CERT": "/tmp/authorities.pem"}
        subprocess.run(
            self.build_command("sh", "-c", script, **pip_environment), check=True, stdout=sys.stderr
        )


def copy_path(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "--archive", "--no-target-directory", source, target], check=True)


def build_image(base: Path) -> Stage:
    stages, stage = {"python:3.14-slim": base}, Stage(base)
    dockerfile = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    for instruction, argument in re.findall(r"(?m)^([A-Z]+) (.*)", dockerfile):
        if instruction == "FROM":
            parent, _, name = argument.partition(" AS ")
            stage = Stage(base.with_name(f"{base.name}-{name or 'image'}"))
            stage.root.mkdir()
            copy_path(stages[parent], stage.root)
            stages[name] = stage.root
        elif instruction == "RUN":
            stage.run_script(argument)
        elif instruction == "COPY" and argument.startswith("--from="):
            name, source, target = argument.removeprefix("--from=").split()
            copy_path(stages[name] / source[1:], stage.root / target[1:])
        elif instruction == "COPY":
            for name in re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text()):
                copy_path(ROOT / name, stage.root / argument.split()[1][1:] / name)
        elif instruction == "ENV":
            name, _, value = argument.partition("=")
            stage.environment[name] = value.replace("$PATH", PATH)
        else:
            stage.instructions[instruction] = argument
    return stage


@contextmanager
def create_network_namespace() -> Iterator[list[str]]:
    """Yield a command prefix that runs a command in a new network namespace, which has only loopback."""
    holder_command = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo up && cat"]
    with subprocess.Popen(holder_command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        assert holder.stdout.readline()
        yield ["nsenter", f"--target={holder.pid}", "--net"]


def run_services(image: Stage, services: list[dict[str, Any]]) -> dict[str, object]:
    """Start `services` in order, waiting for one-shot ones, and return the last one's health and events."""
    health_command = json.loads(image.instructions["HEALTHCHECK"].partition("CMD")[2])
    subprocess.run(image.build_command("find", "/state", "-mindepth", "1", "-delete"), check=True)
    with create_network_namespace() as namespace_prefix, ExitStack() as stack:

        def run_in_image(*command: str) -> subprocess.CompletedProcess[str]:
            command_line = [*namespace_prefix, *image.build_command(*command)]
            return subprocess.run(command_line, capture_output=True, text=True, timeout=180, check=False)

        result: dict[str, object] = {"health check with no daemon": run_in_image(*health_command).returncode}
        for service in services:
            command_line = [
                *namespace_prefix,
                *image.build_command(*service["command"], **service.get("environment", {})),
            ]
            process = stack.enter_context(subprocess.Popen(command_line, stdout=sys.stderr))
            stack.callback(process.terminate)
            assert "restart" in service or process.wait() == 0
        result |= {
            "first event": json.loads(run_in_image("activesearch", "events", "--count", "1").stdout)["text"],
            "health check": run_in_image(*health_command).returncode,
            "user": run_in_image("id", "-un").stdout.strip(),
            "has torch": run_in_image("python", "-c", "import torch").returncode == 0,
        }
        process.terminate()
        return result | {"exit status": process.wait(5)}


def main(base: Path) -> None:
    image = build_image(base)
    print("megabytes:", int(subprocess.check_output(["du", "-sm", image.root]).split()[0]))
    print(
        "image:", run_services(image, [{"command": json.loads(image.instructions["CMD"]), "restart": "no"}])
    )
    compose_directory = ROOT / "configs/compose"
    shutil.copy(compose_directory / "rig.toml", image.root / "etc")
    (image.root / "etc/hosts").write_text("127.0.0.1 localhost worker\n")
    services = yaml.safe_load((compose_directory / "compose.yaml").read_text())["services"]
    print("compose:", run_services(image, list(services.values())))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
