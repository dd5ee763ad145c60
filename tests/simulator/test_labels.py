import json

import numpy as np
import PIL.Image
import pytest

from activesearch.errors import InputError
from activesearch_sim import labels

BOAT_BOX = [20, 10, 40, 20]
ROW = "1 0.2 0.2 0.2 0.2\n"


def write_image(path, orientation=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.new("RGB", (100, 200) if orientation > 4 else (200, 100)).save(path, "JPEG", exif=exif)


def write_coco_dataset(directory, image=(), annotation=(), encoding="utf-8", orientation=1):
    write_image(directory / "images/quay.jpg", orientation)
    document = {
        "images": [
            {"id": 4, "file_name": "quay.jpg", "width": 200, "height": 100, "camera": "a", **dict(image)}
        ],
        "annotations": [
            {"image_id": 4, "category_id": 9, "bbox": BOAT_BOX, **dict(annotation)},
            {"image_id": 4, "category_id": 9, "bbox": [0, 0, 9, 9], "iscrowd": 1},
        ],
        "categories": [{"id": 2, "name": "person"}, {"id": 9, "name": "Boat"}],
    }
    (directory / "annotations.json").write_text(json.dumps(document, indent=1), encoding, newline="\r\n")
    return directory


def write_yolo_dataset(
    directory, row=ROW, names=("classes.txt", "person\nboat\n"), label_path="labels/quay.txt", image="images"
):
    write_image(directory / image / "quay.jpg")
    (directory / label_path).parent.mkdir(parents=True, exist_ok=True)
    (directory / label_path).write_bytes(row.encode())
    (directory / names[0]).write_bytes(names[1].encode())
    return directory


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
        {"image": {"file_name": "C:\\data\\QUAY.JPG", "id": "4"}},
        {"image": {"width": 400, "height": 200}, "annotation": {"bbox": [40, 20, 80, 40]}},
        {"annotation": {"bbox": [], "segmentation": [[20, 10, 60, 10, 60, 30]]}},
        {"annotation": {"bbox": ["20", "10", "40", "20"], "category_id": "9", "iscrowd": None}},
        {"orientation": 6},
        {"orientation": 6, "image": {"width": 100, "height": 200}, "annotation": {"bbox": [10, 140, 20, 40]}},
        {"orientation": 8, "image": {"width": 100, "height": 200}, "annotation": {"bbox": [70, 20, 20, 40]}},
    ],
)
def test_coco_variants_give_same_boxes(tmp_path, variant):
    (annotations,) = labels.load_annotations(write_coco_dataset(tmp_path, **variant))
    assert (annotations.width, annotations.height, annotations.fields) == (200, 100, {"camera": "a"})
    assert annotations.get_target_boxes("boat").tolist() == [BOAT_BOX]
    assert labels.load_image_annotations(tmp_path, annotations.path).get_target_boxes("boat").tolist() == [
        BOAT_BOX
    ]


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"row": "\ufeff1\t0.2  0.2 0.2 0.2 \r\n\r\n", "names": ("Classes.TXT", "\ufeffperson\r\nBoat \r\n")},
        {"row": "1.0 2e-1 .2 0.2 0.2 0.93"},
        {"row": "1 0.1 0.1 0.3 0.1 0.3 0.3 0.1 0.3"},
        {"names": ("data.yaml", "nc: 2\nnames: [no, boat]")},
        {"row": "7 0.2 0.2 0.2 0.2", "names": ("data.yaml", "names:\n  0: person\n  7: boat")},
        {"label_path": "QUAY.TXT", "image": "."},
        {"label_path": "labels/train/quay.txt", "image": "images/train"},
        {"label_path": "valid/labels/quay.txt", "image": "valid/images"},
    ],
)
def test_yolo_variants_give_same_boxes(tmp_path, variant):
    (annotations,) = labels.load_annotations(write_yolo_dataset(tmp_path, **variant))
    assert annotations.get_target_boxes("boat") == pytest.approx(np.array([BOAT_BOX]))
    file = tmp_path / variant.get("label_path", "labels/quay.txt")
    for source in (tmp_path, file, file.parent):
        assert labels.load_image_annotations(source, annotations.path).get_target_boxes(
            "boat"
        ) == pytest.approx(np.array([BOAT_BOX]))


def test_empty_or_absent_yolo_file_gives_no_boxes(tmp_path):
    write_image(write_yolo_dataset(tmp_path, row="") / "images/sea.jpg")
    assert [
        annotations.get_target_boxes("boat").shape for annotations in labels.load_annotations(tmp_path)
    ] == [
        (0, 4),
        (0, 4),
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1 0,2 0,2 0,2 0,2", "decimal points"),
        ("1 40 20 40 20", "fractions"),
        ("1 nan 0.2 0.2 0.2", "fractions"),
        ("5 0.2 0.2 0.2 0.2", "class 5"),
        ("1 0.2 0.2", "x y width height"),
    ],
)
def test_invalid_yolo_row_error_names_line(tmp_path, row, cause):
    with pytest.raises(InputError, match=rf"quay\.txt:2: .*{cause}"):
        labels.load_annotations(write_yolo_dataset(tmp_path, ROW + row))


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ({"annotation": {"category_id": 3}}, "category 3"),
        ({"annotation": {"bbox": [1, 2, 3]}}, "needs a bbox"),
        ({"annotation": {"bbox": "wide"}}, r"annotations\.0\.bbox"),
        ({"image": {"file_name": "pier.jpg"}}, r"pier\.jpg"),
        ({"image": {"width": 100}}, "drawn on 100×100"),
    ],
)
def test_invalid_coco_entry_error_names_cause(tmp_path, variant, cause):
    with pytest.raises(InputError, match=cause):
        labels.load_annotations(write_coco_dataset(tmp_path, **variant))


@pytest.mark.parametrize("write_dataset", [write_coco_dataset, write_yolo_dataset])
def test_requested_images_keep_order_and_duplicates(tmp_path, write_dataset):
    requested = [write_dataset(tmp_path) / "images/quay.jpg", tmp_path / "elsewhere/QUAY.jpg"] * 2
    write_image(requested[1])
    dataset = labels.load_annotations(tmp_path, requested)
    assert [annotations.path for annotations in dataset] == requested
    assert np.array(
        [annotations.get_target_boxes("boat", "BOAT", "person") for annotations in dataset]
    ) == pytest.approx(np.array([[BOAT_BOX]] * 4))
