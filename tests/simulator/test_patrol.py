"""`activesearch-sim patrol`, and its report in a browser."""

import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests import browser
from tests.simulator.commands import run_for_error, run_for_json, run_simulator, write_labelled_dataset
from tests.simulator.sequences import write_sequence

NOISE_OPTIONS = "--min-px", 40, "--miss", 0.2, "--jitter", 0.04, "--aim-error", 0.2, "--recognizer-delay", 1


@pytest.fixture(scope="module")
def sequence(tmp_path_factory):
    return write_sequence(tmp_path_factory.mktemp("mot") / "<i>quay")


@pytest.fixture(scope="module")
def noisy_run(sequence):
    """The JSON output of a run whose trace and report are next to `sequence`."""
    return run_for_json("patrol", sequence, *NOISE_OPTIONS, "--trace", "trace.jsonl", cwd=sequence.parent)


def test_trace_lists_every_look_and_event(sequence, noisy_run):
    records = [json.loads(line) for line in (sequence.parent / "trace.jsonl").read_text().splitlines()]
    assert sum("zoom" in record for record in records) == noisy_run["looks"] > 0
    assert sum("event" in record for record in records) == sum(noisy_run["events"].values()) > 0
    assert max(record["time_s"] for record in records) < noisy_run["duration_s"] == 30
    assert noisy_run["targets"] == 4


def test_referee_accepts_trace_and_agrees(sequence, noisy_run, shared_directory):
    referee_path, trace_path = shared_directory / "tools/video_referee.py", sequence.parent / "trace.jsonl"
    command = [sys.executable, referee_path, sequence, trace_path, "--min-px", "40"]
    expected = json.loads(subprocess.check_output(command))
    keys = [key for key in expected if not key.startswith(("fixed_view", "clairvoyant"))]
    assert [noisy_run[key] for key in keys] == pytest.approx([expected[key] for key in keys], abs=0.0011)


def test_video_file_with_labels_repeats_run_of_directory(sequence, noisy_run):
    arguments = sequence / "video.avi", "--labels", sequence / "gt.txt", *NOISE_OPTIONS, "--no-report"
    assert run_for_json("patrol", *arguments) == noisy_run | {"scene": "video.avi", "report": None}


def test_labelled_still_prints_event_metrics(tmp_path):
    dataset = write_labelled_dataset(tmp_path / "site", 1)
    process = run_simulator(
        "patrol", dataset / "images/0.jpg", "--labels", dataset, "--seconds", 20, cwd=tmp_path
    )
    assert ["Precision", "1.00"] in [line.split() for line in process.stdout.splitlines()], process.stderr
    assert (tmp_path / "activesearch-patrol.html").exists()


def test_unlabelled_video_runs_with_worker(sequence):
    result = run_for_json(
        "patrol", sequence / "video.avi", "--recognizer", "codes", "--seconds", 5, "--no-report"
    )
    assert (result["looks"] > 0, result["unanswered"], "captured" in result) == (True, 0, False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.mp4"], "absent.mp4"),
        (["video.avi", "--recognizer", "oracle"], "--labels"),
        ([".", "--recognizer", "codes", "--jitter", 0.1], "--jitter applies only to the oracle"),
        ([".", "--seconds", "inf"], "--seconds"),
        ([".", "--trace", "absent/trace"], "absent/trace"),
        ([".", "--trace", "gt.txt"], "input"),
    ],
)
def test_invalid_argument_gives_one_line_error(sequence, arguments, cause):
    assert cause in run_for_error("patrol", *arguments, "--no-report", cwd=sequence)


def test_corrupt_video_gives_one_line_error(tmp_path):
    (tmp_path / "corrupt.mp4").write_text("text")
    assert "not a video" in run_for_error("patrol", "corrupt.mp4", cwd=tmp_path)


def test_report_replays_looks_and_tracks(sequence, noisy_run, require):
    require(browser.CHROMIUM_PATH, "chromium is not installed")
    records = [json.loads(line) for line in (sequence.parent / "trace.jsonl").read_text().splitlines()]
    last_purpose = [record["purpose"] for record in records if "zoom" in record][-1]
    url = (sequence.parent / "activesearch-patrol.html").as_uri()
    with browser.launch_chromium() as chromium, browser.open_page(chromium, url, browser.PHONE) as page:
        expect(page.locator("header")).to_contain_text("<i>quay")
        page.locator("#time-slider").fill("30")
        expect(page.locator("#purpose")).to_have_text(last_purpose)
        expect(page.locator("#tracks > g")).to_have_count(
            noisy_run["events"]["new"] - noisy_run["events"]["gone"]
        )
        page.locator("#time-slider").fill("0")
        page.locator("#speed").select_option("64")
        page.locator("#play").click()
        expect(page.locator("#time")).to_have_text("30.0 s")
        expect(page.locator("#play")).to_have_text("Play")
        assert not browser.has_horizontal_overflow(page)
