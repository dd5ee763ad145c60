"""Synthetic datasets for `activesearch-sim paper`."""

import json

import cv2
import numpy as np


def write_dataset(directory, items):
    """Write a COCO dataset. `items` maps a file name to (image, fields, [(label, box, fields), ...])."""
    (directory / "images").mkdir(parents=True)
    coco = {"images": [], "annotations": []}
    for name, (image, image_fields, annotations) in items.items():
        cv2.imwrite(str(directory / "images" / name), image)
        coco["images"].append({"id": name, "file_name": name, **image_fields})
        coco["annotations"] += [
            {"image_id": name, "category_id": label, "bbox": box, **box_fields}
            for label, box, box_fields in annotations
        ]
    labels = sorted({annotation["category_id"] for annotation in coco["annotations"]})
    coco["categories"] = [{"id": label, "name": label} for label in labels]
    (directory / "annotations.json").write_text(json.dumps(coco))


def generate_datasets(data_directory, object_count=20, face_image_count=3):
    """Write synthetic `coil-100`, `bsds` and `mit-cmu-faces` datasets under `data_directory`."""
    rng = np.random.default_rng(0)

    def generate_image(height, width):
        return cv2.resize(rng.integers(256, size=(6, 6, 3), dtype=np.uint8), (width, height))

    labels = ["cup", "toy_car", "toy_animal"] * max(object_count // 10, 5) + ["other"] * object_count
    items = {
        f"obj{index}__0.png": (generate_image(32, 32), {"pose": 0}, [(label, [0, 0, 32, 32], {})])
        for index, label in enumerate(labels[:object_count])
    }
    write_dataset(data_directory / "coil-100", items)

    items = {}
    for label in "elephant", "parasol":
        annotations = [
            (label if index < 3 else "other", [8 * index, 0, 8, 8], {"segment_id": index})
            for index in range(8)
        ]
        items[f"{label}.png"] = generate_image(8, 64), {"segments": "map.png"}, annotations
    write_dataset(data_directory / "bsds", items)
    cv2.imwrite(str(data_directory / "bsds/map.png"), np.tile(np.arange(64, dtype=np.uint8) // 8, (8, 1)))

    face = ("face", [30, 30, 60, 60], {"bbox_tight": [40, 40, 40, 40]})
    items = {
        f"{index}&amp;.png": (generate_image(120, 160), {}, [face] * (index % 3))
        for index in range(face_image_count)
    }
    items["blank.png"] = np.zeros((9, 9), np.uint8), {}, []
    write_dataset(data_directory / "mit-cmu-faces", items)
