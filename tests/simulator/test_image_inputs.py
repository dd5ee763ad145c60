"""The commands, given 16-bit images and directories with unreadable files."""

import json
import shutil
import subprocess

import cv2
import numpy as np
import pytest
import zxingcpp

from tests.common import ENV
from tests.simulator.commands import run_simulator
from tests.test_image_formats import HEIC_PATH

SEARCH_OPTIONS = "--recognizer", "codes", "--no-tour", "--no-report", "--json"


@pytest.fixture
def mixed_directory(tmp_path):
    """Two readable images, between files with a bad header and with truncated data."""
    noise = np.random.default_rng(0).integers(0, 256, (90, 160, 3), np.uint8)
    jpeg = cv2.imencode(".jpg", noise)[1].tobytes()
    (tmp_path / "a.HEIC").write_bytes(HEIC_PATH.read_bytes()[:30])
    (tmp_path / "b.jpg").write_bytes(jpeg[: len(jpeg) // 2])
    shutil.copy(HEIC_PATH, tmp_path / "c.heic")
    (tmp_path / "d.jpg").write_bytes(jpeg)
    return tmp_path


def get_reported_names(stderr):
    return [line.split(": ")[1] for line in stderr.splitlines()]


def test_16_bit_files_give_targets_of_8_bit_image(tmp_path):
    grey = cv2.resize(np.random.default_rng(0).integers(70, 190, (20, 30), np.uint16), (1200, 800))
    code = np.array(zxingcpp.create_barcode("ONE", zxingcpp.BarcodeFormat.QRCode).to_image(scale=4))
    grey[150 : 150 + len(code), 200 : 200 + len(code)] = code
    images = {"8.png": grey.astype(np.uint8), "10.png": grey * 4, "12.tif": grey * 16}
    for name, samples in (images | {"thermal.tif": grey * 2 + 7400}).items():
        cv2.imwrite(str(tmp_path / name), samples)
    result = run_simulator(tmp_path, *SEARCH_OPTIONS, "--max-looks", 12, "--max-targets", 1)
    detections = [json.loads(line)["detections"] for line in result.stdout.splitlines()]
    assert [[item["text"] for item in image_detections] for image_detections in detections] == [["ONE"]] * 4


def test_search_names_bad_images_and_searches_the_rest(mixed_directory):
    cv2.imwrite(str(mixed_directory / "b_strip.png"), np.zeros((10, 900), np.uint8))
    result = run_simulator(".", *SEARCH_OPTIONS, "--max-looks", 1, cwd=mixed_directory)
    assert [json.loads(line)["image"] for line in result.stdout.splitlines()] == ["c.heic", "d.jpg"]
    assert get_reported_names(result.stderr) == ["a.HEIC", "b.jpg", "b_strip.png"]
    assert result.returncode == 1


def test_similar_names_bad_images_and_ranks_the_rest(mixed_directory):
    command = ["activesearch", "similar", "d.jpg", ".", "--json"]
    result = subprocess.run(command, cwd=mixed_directory, env=ENV, capture_output=True, text=True)
    assert get_reported_names(result.stderr) == ["a.HEIC", "b.jpg"]
    assert [item["path"] for item in json.loads(result.stdout)] == ["d.jpg", "c.heic"]
    assert result.returncode == 1
