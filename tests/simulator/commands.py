"""Runs `activesearch-sim` as a subprocess, and writes a small labelled dataset for it."""

import json
import subprocess

import cv2
import numpy as np

from tests.common import ENV


def run_simulator(*arguments, cwd=None):
    return subprocess.run(
        ["activesearch-sim", *map(str, arguments)], cwd=cwd, env=ENV, capture_output=True, text=True
    )


def run_for_json(*arguments, cwd=None):
    process = run_simulator(*arguments, "--json", cwd=cwd)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def run_for_error(*arguments, cwd=None):
    process = run_simulator(*arguments, cwd=cwd)
    assert (bool(process.returncode), process.stdout, process.stderr.count("\n")) == (True, "", 1), (
        process.stderr
    )
    return process.stderr


def write_labelled_dataset(directory, image_count=4):
    """Write a COCO dataset from two cameras, with labelled white boats and unlabelled orange buoys."""
    (directory / "images").mkdir(parents=True)
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "boat"}]}
    for image_id in range(image_count):
        rng = np.random.default_rng(image_id)
        image = cv2.resize(rng.integers(80, 110, (90, 40, 3), np.uint8), (1280, 720))
        for object_index, (x, y) in enumerate(rng.integers([40, 300], [1200, 480], (10, 2)).tolist()):
            cv2.rectangle(
                image, (x, y), (x + 22, y + 10), (240, 240, 240) if object_index % 2 else (0, 120, 255), -1
            )
            if object_index % 2:
                box = {"image_id": image_id, "category_id": 1, "bbox": [x, y, 22, 10], "iscrowd": 0}
                coco["annotations"].append({"id": 10 * image_id + object_index} | box)
        cv2.imwrite(str(directory / f"images/{image_id}.jpg"), image)
        size = {"width": 1280, "height": 720}
        coco["images"].append(
            {"id": image_id, "file_name": f"{image_id}.jpg", "camera": "ab"[image_id % 2]} | size
        )
    (directory / "annotations.json").write_text(json.dumps(coco))
    return directory
