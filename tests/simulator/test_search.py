"""`activesearch-sim IMAGE...` and `demo`, with real workers, and their report in a browser."""

import json

import cv2
import numpy as np
import pytest
import zxingcpp
from playwright.sync_api import expect

from activesearch_sim.scenes import warehouse
from tests import browser
from tests.simulator.commands import run_for_error, run_for_json, run_simulator, write_labelled_dataset

MARKUP = "</script><b>\x1b[31m"
SOLVAY_FACE_CENTRES = [
    (180, 1080), (280, 1190), (460, 1130), (510, 810), (590, 1210), (730, 880),
    (760, 1100), (880, 940), (900, 1200), (1090, 1100), (1130, 930), (1240, 1210),
    (1400, 950), (1450, 1080), (1630, 900), (1630, 1190), (1710, 1080), (1880, 900),
    (1900, 1190), (1990, 1100), (2120, 900), (2150, 1190), (2320, 1110), (2330, 890),
    (2490, 800), (2500, 1210), (2620, 1120), (2630, 890), (2730, 1240),
]  # fmt: skip
"""The centres of its 29 faces, model-labelled."""


def test_demo_reads_every_tag_once_and_outperforms_tour(tmp_path):
    result = run_for_json("demo", cwd=tmp_path)
    texts = [detection["text"] for detection in result["detections"]]
    assert len(texts) == len(set(texts)) == len(warehouse.generate_scene(0)[1])
    assert min(detection["look"] for detection in result["detections"]) > 0
    assert result["speed_up"] > 1.5
    assert (tmp_path / "activesearch-demo.html").exists()


def test_face_search_on_solvay_photograph(shared_directory):
    arguments = (
        shared_directory / "data/stills/solvay_1927.jpg",
        "--recognizer",
        "faces",
        "--no-tour",
        "--no-report",
    )
    boxes = np.array([detection["box"] for detection in run_for_json(*arguments)["detections"]])
    distances = np.linalg.norm(boxes[:, None, :2] + boxes[:, None, 2:] / 2 - SOLVAY_FACE_CENTRES, axis=2)
    is_true_positive = distances.min(axis=1) < 40
    face_indices = distances.argmin(axis=1)[is_true_positive]
    assert len(set(face_indices)) == len(face_indices) >= 27
    assert (~is_true_positive).sum() <= 3


def test_oracle_search_of_directory_is_deterministic(tmp_path):
    dataset = write_labelled_dataset(tmp_path / "båter", 2)
    arguments = dataset / "images", "--labels", dataset, "--aim-error", 0.2, "--max-targets", 5, "--json"
    first, second = (run_simulator(*arguments, cwd=tmp_path).stdout for _ in range(2))
    assert first == second
    assert [len(json.loads(line)["detections"]) for line in first.splitlines()] == [5, 5]
    assert len(list(tmp_path.glob("*.html"))) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.jpg"], "absent.jpg"),
        (["text.jpg"], "text.jpg"),
        (["grey.png", "--target", "fase"], "face"),
        (["grey.png", "--recognizer", "nothing"], "nothing"),
        (["grey.png", "--recognizer", "oracle"], "--labels"),
        (["grey.png", "--hfov", 200], "360"),
        (["grey.png", "--max-seconds", -1], "max-seconds"),
        (["grey.png", "--report", "grey.png"], ".html"),
        (["grey.png", "--report", "absent/report.html"], "absent/report.html"),
    ],
)
def test_invalid_input_gives_one_line_error(tmp_path, arguments, cause):
    cv2.imwrite(str(tmp_path / "grey.png"), np.full((90, 160), 128, np.uint8))
    (tmp_path / "text.jpg").write_text("not an image")
    assert cause in run_for_error(*arguments, cwd=tmp_path)


def test_report_replays_search_and_escapes_code_text(tmp_path, require):
    require(browser.CHROMIUM_PATH, "chromium is not installed")
    code = np.array(zxingcpp.create_barcode(MARKUP, zxingcpp.BarcodeFormat.QRCode).to_image(scale=4))
    image = np.full((1440, 2560), 150, np.uint8)
    image[900 : 900 + len(code), 1800 : 1800 + len(code)] = code
    cv2.imwrite(str(tmp_path / "<i>.png"), image)
    process = run_simulator("<i>.png", "--recognizer", "codes", "--max-targets", 1, cwd=tmp_path)
    assert "Found 1 target" in process.stdout
    assert "\x1b" not in process.stdout
    url = (tmp_path / "activesearch-report.html").as_uri()
    with browser.launch_chromium() as chromium, browser.open_page(chromium, url, browser.PHONE) as page:
        expect(page.locator(".crops b")).to_have_text(MARKUP)
        page.locator("#look").fill("0")
        expect(page.locator("#zoom")).to_have_text("1.0×")
        page.locator(".crops button").click()
        expect(page.locator("#count")).to_contain_text("1")
        assert not browser.has_horizontal_overflow(page)
