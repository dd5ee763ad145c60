"""Runs the README's commands from an installation outside the checkout, and checks the links of the docs."""

import json
import os
import re
import subprocess
import sys

import cv2
import pytest

from tests import namespace
from tests.common import ROOT, extract_code_samples
from tests.service.daemon_harness import render_square_scene

README = (ROOT / "README.md").read_text()


@pytest.mark.realtime
@pytest.mark.timeout(600)
def test_readme_commands_produce_events_and_web_page_from_fresh_install(tmp_path, require, curl):
    require(namespace.is_available(), "this user may not create network namespaces")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, f"git+{ROOT.as_uri()}"], check=True, capture_output=True)
    cv2.imwrite(str(tmp_path / "photo.jpg"), render_square_scene())
    (tmp_path / "subscriber.py").write_text(*extract_code_samples(README, "python"))
    [page] = re.findall(r"<(http://127\S+)>", README)
    script = "\n".join(
        [
            "activesearch-sim demo --no-tour",
            *extract_code_samples(README, "sh"),
            "python subscriber.py",
            f"curl --silent --fail {page} {page}main.js",
            "activesearch ctl status --json",
        ]
    )
    path = f"{tmp_path}/env/bin:/usr/sbin:/usr/bin:/bin"
    env = {"PATH": path, "HOME": str(tmp_path), "LANG": os.environ.get("LANG", "C.UTF-8")}
    result = subprocess.run(
        [*namespace.COMMAND_PREFIX, "bash", "-ec", script],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-1500:] + result.stderr[-1500:]
    assert re.search(r"(?m)^Generated racking: Found \d+ targets", result.stdout)
    assert re.search(r"(?m)^object\.new qr PAL-", result.stdout)
    assert "Wide view" in result.stdout
    assert json.loads(result.stdout.splitlines()[-1])["problems"] == []
    assert (tmp_path / "env/share/activesearch/sim.toml").exists()


def test_doc_links_resolve_and_readme_links_every_page():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    for page in pages:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", target.read_text())
                assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    assert all(f"docs/{page.name}" in README for page in pages[1:])
