"""The commands and samples of docs/papers.md and docs/api.md, on small synthetic datasets."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from activesearch_sim.difficulty import assess, grade
from tests.common import extract_code_samples, read_doc
from tests.simulator.commands import run_for_error
from tests.simulator.paper.data import generate_datasets, write_dataset

GREY_TILES = np.random.default_rng(0).integers(60, 140, (12, 40, 1), np.uint8).repeat(3, 2)
SEA_IMAGE = GREY_TILES.repeat(16, 0).repeat(16, 1)
SEA_IMAGE[96:112, 320:336] = 40, 80, 160  # the luminance of the water, with another chromaticity
BOAT_BOX = [320, 96, 16, 16]


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("papers") / "data"
    generate_datasets(data_directory)
    write_dataset(data_directory / "shore", {"sea.png": (SEA_IMAGE, {}, [("boat", BOAT_BOX, {})])})
    return data_directory.parent


def run_command_line(working_directory, command_line):
    program, *args = shlex.split(command_line, comments=True)
    command = [Path(sys.executable).with_name(program), *args]
    return subprocess.run(command, cwd=working_directory, capture_output=True, text=True, check=False)


def test_api_doc_samples_run():
    blocks = extract_code_samples(read_doc("api.md"), "python")
    assert len(blocks) > 5
    exec("\n".join(blocks), {})


@pytest.mark.parametrize(
    "command_line", "".join(extract_code_samples(read_doc("papers.md"), "sh")).splitlines()
)
def test_documented_command_runs(working_directory, command_line):
    result = run_command_line(working_directory, command_line)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) if "--json" in command_line else result.stdout
    if "--html" in command_line:
        page = (working_directory / "papers.html").read_text("utf-8")
        for name in ["Table 1", "Table 2", "Table 3a", "Table 3b", *(f"Figure {n}" for n in range(4, 10))]:
            assert f"<h2>{name}:" in page
        assert "1&amp;amp;.png" in page
        assert not re.search(r'(src|href)="(?!data:)', page)


def test_task_over_candidate_limit_is_rejected(tmp_path):
    generate_datasets(tmp_path / "data", object_count=101)
    assert "101 candidates; the limit is 100" in run_for_error("paper", tmp_path / "data")


def test_tables_print_in_ascii_locale(working_directory, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert (
        "Easy."
        in run_command_line(
            working_directory, "activesearch-sim difficulty data/shore --features chromaticity"
        ).stdout
    )


def test_similar_ranks_resized_copy_first(working_directory, tmp_path):
    original = "data/coil-100/images/obj7__0.png"
    cv2.imwrite(
        str(tmp_path / "copy.jpg"), cv2.resize(cv2.imread(str(working_directory / original)), (300, 300))
    )
    ranked = json.loads(
        run_command_line(
            working_directory, f"activesearch similar {tmp_path}/copy.jpg data/coil-100 --json"
        ).stdout
    )
    assert (ranked[0]["path"], len(ranked)) == (original, 20)
    assert [entry["distance"] for entry in ranked] == sorted(entry["distance"] for entry in ranked)


def test_colour_only_target_is_easy_by_chromaticity_and_hard_by_grey():
    colour, grey = assess(SEA_IMAGE, [BOAT_BOX], features=["grey", "chromaticity"])
    assert (colour.features, colour.difficulty.cover, grade(colour.share)) == ("chromaticity", (2, 2), "easy")
    assert grade(grey.share) == "hard"


def test_assess_excludes_ignored_regions_and_targets_outside_image():
    assert assess(SEA_IMAGE, [BOAT_BOX], [[0, 0, 32, 32]], ["grey"])[0].difficulty.candidates == 12 * 40 - 4
    assert assess(SEA_IMAGE, [[-50, 0, 20, 20]]) == assess(SEA_IMAGE, []) == []


@pytest.mark.parametrize(
    ("command_line", "expected_text"),
    [
        ("activesearch-sim paper data/bsds", "has no subdirectory bsds or coil-100 or mit-cmu-faces"),
        ("activesearch-sim paper data --html nowhere/page.html", "directory that exists"),
        ("activesearch-sim difficulty data/shore --target bot", "the labels are: boat"),
        ("activesearch-sim difficulty data/shore --features sift", "unknown features 'sift'"),
        ("activesearch similar data/shore/annotations.json data", "not a JPEG"),
    ],
)
def test_invalid_input_prints_one_line_error(working_directory, command_line, expected_text):
    result = run_command_line(working_directory, command_line)
    assert result.returncode
    assert expected_text in result.stderr
    assert result.stderr.count("\n") == 1
