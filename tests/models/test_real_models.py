"""The prepared DETR and DINOv2 models, and `activesearch models`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from activesearch import images
from activesearch.geometry import Pose
from activesearch.models import DETR, Dinov2, store
from activesearch.recognize.detector import Detector
from activesearch.recognize.exemplar_matcher import Like
from activesearch.recognize.pool import RecognizerSettings, WorkerPool
from activesearch.recognize.protocol import Look
from activesearch_sim.labels import load_annotations

IMAGE = cv2.resize(np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8), (14 * 13, 14 * 6))
COIL_IMAGE_SIZE_PX = 128


@pytest.fixture(scope="module")
def torch_reference(export_python, prepared_models, tmp_path_factory):
    """Runs reference.py, and returns its output directory and torch's features of `IMAGE`."""
    directory = tmp_path_factory.mktemp("reference")
    cv2.imwrite(str(directory / "image.png"), IMAGE)
    command = [export_python, Path(__file__).with_name("reference.py"), directory / "image.png", directory]
    return directory, np.array(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def test_features_match_torch_and_yolos_is_exported(torch_reference, export_python, run_command):
    directory, expected = torch_reference
    for runtime in ("cpu", "auto"):
        features = Dinov2(runtime=runtime).compute_patch_features(IMAGE)
        assert (features.shape, features.dtype) == ((6, 13, 384), np.float32)
        error = np.linalg.norm(features.reshape(-1, 384) - expected) / np.linalg.norm(expected)
        assert error < (0.001 if runtime == "cpu" else 0.05)

    output_directory = directory / "out"
    result = run_command(
        "models", directory / "yolos", "--folder", output_directory, "--python", export_python
    )
    assert result.returncode == 0, result.stderr
    assert [path.name for path in output_directory.iterdir()] == ["yolos"]
    detector = Detector(result.stdout.strip(), floor=0.001)
    assert detector.needs.labels == ("boat", "buoy")
    assert detector.recognize(Look(0, IMAGE, Pose(), 60))


def test_invalid_source_directory_creates_no_output(export_python, run_command, tmp_path):
    result = run_command("models", tmp_path, "--folder", tmp_path / "out", "--python", export_python)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "has no config.json" in result.stderr
    assert not (tmp_path / "out").exists()


def test_missing_torch_error_names_export_extra(run_command, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    result = run_command("models", "--folder", tmp_path, "--python", tmp_path / "venv/bin/python")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "`export` extra" in result.stderr


async def test_copied_model_detects_people_offline(prepared_models, shared_directory, tmp_path, monkeypatch):
    shutil.copytree(store.locate_model(DETR), tmp_path / "copy")
    monkeypatch.setenv("ACTIVESEARCH_MODELS", str(tmp_path / "absent"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    settings = RecognizerSettings(name="detector", options={"model": "copy"}, folder=tmp_path)
    relative_errors = []
    async with WorkerPool(settings) as pool:
        assert {"person", "car", "boat", "bird"} <= set(pool.needs.labels)
        for annotated_image in load_annotations(shared_directory / "data/street"):
            large_boxes = [box for box in annotated_image.get_target_boxes("person") if box[3] > 250]
            if not large_boxes:
                continue
            hits = await pool.request_detections(Look(0, images.read(annotated_image.path), Pose(), 60))
            detected_boxes = [hit.box for hit in hits if hit.label == "person" and hit.score >= 0.5]
            for box in large_boxes:
                errors_px = abs(np.reshape(detected_boxes, (-1, 4)) - box).max(axis=1)
                relative_errors.append(errors_px.min(initial=1e4) / box[3])
    assert len(relative_errors) >= 3
    assert np.median(relative_errors) < 0.15


def test_like_detects_rotated_object_among_distractors(prepared_models, shared_directory):
    dataset = load_annotations(shared_directory / "data/coil-100")
    front_paths, rotated_paths = (
        [item.path for item in dataset if item.fields["pose"] == angle_deg][::11] for angle_deg in (0, 40)
    )
    rotated_images = [images.read(path) for path in rotated_paths[:8]]
    frame = np.vstack([np.hstack(rotated_images[:4]), np.hstack(rotated_images[4:])])
    for index in (1, 4, 6):
        hits = Like(front_paths[index], label="target").recognize(Look(0, frame, Pose(), 60))
        x, y, width, height = max(hits, key=lambda hit: hit.score).box
        row, column = (y + height / 2) // COIL_IMAGE_SIZE_PX, (x + width / 2) // COIL_IMAGE_SIZE_PX
        assert row * 4 + column == index
    assert Like(front_paths[1]).recognize(Look(0, np.full_like(frame, 120), Pose(), 60)) == []
