"""Untrained detectors give the detections that transformers' own pre- and post-processing gives."""

import json
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pytest

from activesearch.models.detection import DetectionModel

RUNTIMES = ["cpu", "openvino"] if find_spec("openvino") else ["cpu"]


@pytest.fixture(scope="module")
def cases_directory(export_python, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cases")
    subprocess.run([export_python, Path(__file__).with_name("detector_reference.py"), directory], check=True)
    return directory


@pytest.fixture
def prepare_model(cases_directory, export_python, run_command, tmp_path):
    def prepare_case(case):
        result = run_command(
            "models", cases_directory / case, "--folder", tmp_path, "--python", export_python
        )
        assert result.returncode == 0, result.stderr
        return Path(result.stdout.strip())

    return prepare_case


def assert_matches_transformers(model, case_directory):
    expected = json.loads((case_directory / "expected.json").read_text())
    frame = cv2.imread(str(case_directory / "frame.png"))
    expected_corners = np.clip(expected["boxes"], 0, frame.shape[1::-1] * 2)
    detector = DetectionModel(str(model), 800, runtime="cpu")
    for scale in (1, 2):  # Area interpolation exactly reverses the doubling.
        scaled_frame = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
        boxes, scores, classes = detector.detect(scaled_frame, 0.001)
        assert len(boxes) > 0
        for (x, y, width, height), score, class_index in zip(boxes / scale, scores, classes, strict=True):
            assert (
                (abs(expected_corners - (x, y, x + width, y + height)).max(axis=1) < 0.5)
                & (abs(np.array(expected["scores"]) - score) < 0.002)
                & (np.array(expected["labels"]) == class_index)
            ).any()


def assert_runs_at_any_aspect_ratio(model):
    for runtime in RUNTIMES:
        detector = DetectionModel(str(model), 800, runtime=runtime)
        for height, width in (450, 800), (801, 333):
            frame = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
            assert len(detector.detect(frame, 0.001)[0]) > 0


def test_rt_detr_is_preprocessed_as_in_transformers(prepare_model, cases_directory, subtests):
    model = prepare_model("rt_detr_free")
    with subtests.test("free size"):
        assert_runs_at_any_aspect_ratio(model)
        assert_matches_transformers(model, cases_directory / "rt_detr_free")

    (cases_directory / "rt_detr_default/preprocessor_config.json").unlink()
    for case in ("rt_detr_padded", "rt_detr_default"):
        with subtests.test(case):
            file = shutil.copy(model / "model.onnx", cases_directory / case)
            assert_matches_transformers(file, cases_directory / case)

    with subtests.test("metadata without size_multiple"):
        metadata = {"version": 1, "kind": "detector", "size": None, "labels": ["boat", "buoy", "bird"]}
        (model / "model.json").write_text(json.dumps(metadata))
        assert_runs_at_any_aspect_ratio(model)


@pytest.mark.parametrize("case", ["rf_detr", "conditional_detr_padded"])
def test_export_matches_transformers(prepare_model, cases_directory, case):
    model = prepare_model(case)
    assert_matches_transformers(model, cases_directory / case)
    assert_runs_at_any_aspect_ratio(model)
