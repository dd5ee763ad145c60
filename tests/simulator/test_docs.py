"""Runs the samples in simulator.md, benchmark.md, rig.md and patrol.md."""

import shutil
import subprocess

import cv2
import pytest

from activesearch.service.config import load_config
from activesearch_sim.device.quirks import QUIRKS
from tests.common import ENV, ROOT, extract_code_samples, read_doc
from tests.service.daemon_harness import render_square_scene
from tests.simulator.commands import run_simulator, write_labelled_dataset
from tests.simulator.sequences import write_sequence


@pytest.mark.parametrize(
    "script", extract_code_samples(read_doc("simulator.md") + read_doc("benchmark.md"), "sh")
)
def test_documented_command_succeeds(script, tmp_path):
    site = write_labelled_dataset(tmp_path / "site", 2)
    shutil.copy(site / "images/0.jpg", tmp_path / "photo.jpg")
    cv2.imwrite(str(tmp_path / "crop.jpg"), render_square_scene()[120:180, 170:230])
    cv2.imwrite(str(tmp_path / "panorama.jpg"), cv2.resize(render_square_scene(), (2880, 1440)))
    write_sequence(tmp_path / "sequence")
    process = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=ENV, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout


def test_list_quirks_prints_every_quirk():
    output = run_simulator(*extract_code_samples(read_doc("rig.md"), "sh")[2].split()[1:]).stdout
    assert [line.split()[0] for line in output.splitlines()] == list(QUIRKS)


def test_patrol_config_samples_load(tmp_path):
    samples = extract_code_samples(read_doc("patrol.md"), "toml")
    text = (ROOT / "configs/sim.toml").read_text() + "".join(samples)
    (tmp_path / "a.toml").write_text(text)
    config = load_config(tmp_path / "a.toml", {})
    assert [zone.kind for zone in config.zones] == ["search", "privacy"]
    assert config.patrol.quiet_hours
