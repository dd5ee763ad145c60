"""Label sets whose layout or rows are easy to misread: each gives the right boxes or a specific error."""

import json
import subprocess

import cv2
import numpy as np
import pytest

from activesearch.errors import InputError
from activesearch_sim import labels
from tests.common import ENV

IMAGE = object()
"""A placeholder for a 200×100 image whose content differs from that of every other one."""
ROW, BOX, NAMES = "0 .5 .5 .1 .2\n", [90, 40, 20, 20], "names: [boat]\n"
APPLE_DOUBLE = b"\0\5\x16\7\0\2\0\0\xb0\xff"


def write_files(directory, files):
    for index, (name, content) in enumerate(files.items()):
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is IMAGE:
            cv2.imwrite(str(path), np.full((100, 200), 20 * index, np.uint8))
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


def build_coco(*file_names, bbox=BOX, **fields):
    """Return a COCO file in which only the first image has a box."""
    return json.dumps(
        {
            "images": [{"id": index, "file_name": name} for index, name in enumerate(file_names)],
            "categories": [{"id": 1, "name": "boat"}],
            "annotations": [{"image_id": 0, "category_id": 1, "bbox": bbox} | fields],
        }
    )


def load_boxes(root, source=".", image_paths=()):
    """Return the boxes of the class `boat` by image path."""
    images = labels.load_annotations(root / source, [root / name for name in image_paths])
    return {
        str(annotations.path.relative_to(root)): annotations.get_target_boxes("boat").round(6).tolist()
        for annotations in images
    }


@pytest.mark.parametrize(
    ("labelled", "label_file", "background"),
    [
        ("images/train/1.jpg", "labels/train/1.txt", "images/val/1.jpg"),
        ("train/images/1.jpg", "train/labels/1.txt", "valid/images/1.jpg"),
        ("obj_train_data/1.jpg", "obj_train_data/1.txt", "obj_valid_data/1.jpg"),
        ("north/1.jpg", "north/1.txt", "south/1.jpg"),
        ("photos/north/1.jpg", "boxes/north/1.txt", "photos/south/1.jpg"),
    ],
)
def test_yolo_boxes_do_not_leak_to_image_of_same_name(tmp_path, labelled, label_file, background):
    write_files(tmp_path, {labelled: IMAGE, background: IMAGE, label_file: ROW, "data.yaml": NAMES})
    expected = {labelled: [BOX], background: []}
    assert load_boxes(tmp_path) == load_boxes(tmp_path, image_paths=expected) == expected
    assert load_boxes(tmp_path, image_paths=[background]) == {background: []}


@pytest.mark.parametrize("source", ["labels/train", "labels/train/1.txt"])
def test_yolo_subset_excludes_images_of_other_subsets(tmp_path, source):
    files = {"images/train/1.jpg": IMAGE, "images/val/2.jpg": IMAGE, "data.yaml": NAMES}
    write_files(tmp_path, files | {"labels/train/1.txt": ROW, "labels/val/2.txt": ROW})
    assert load_boxes(tmp_path, source) == {"images/train/1.jpg": [BOX]}
    with pytest.raises(InputError, match=r"val/2\.jpg"):
        load_boxes(tmp_path, source, ["images/train/1.jpg", "images/val/2.jpg"])


@pytest.mark.parametrize("label_file", ["labels/train/%C3%A9.txt", "labels/val/é.txt"])
@pytest.mark.parametrize("image_paths", [[], ["images/train/é.jpg"]])
def test_yolo_file_without_image_is_named(tmp_path, label_file, image_paths):
    files = {"images/train/é.jpg": IMAGE, "images/train/b.jpg": IMAGE, "labels/train/b.txt": ROW}
    with pytest.raises(InputError, match=f"{label_file}: matches no image"):
        load_boxes(write_files(tmp_path, files | {label_file: ROW}), image_paths=image_paths)


def test_yolo_labels_apply_to_images_in_another_directory(tmp_path):
    files = {f"photos/{name}.jpg": IMAGE for name in "abc"} | {"boxes/a.txt": ROW, "boxes/b.txt": ROW}
    write_files(tmp_path, files | {"boxes/classes.txt": "boat"})
    expected = {"photos/a.jpg": [BOX], "photos/c.jpg": []}
    assert load_boxes(tmp_path, "boxes", expected) == expected


@pytest.mark.parametrize(
    ("rows", "metadata"),
    [
        (["0 .5 .5 .1 .2 .49 .45 .51 .55"], "kpt_shape: [2, 2]"),
        (["0 .5 .5 .1 .2 .49 .45 2 0 0 0"], "kpt_shape: [2, 3]"),
        (["0 .5 .5 .1 .2 .49 .45 .9 .51 .55 .8 .93 4"], "kpt_shape: [2, 3]"),
        (["0 .5 .5 .1 .2 .93 1", "0 .5 .5 .1 .2 .93 2"], ""),
        (["0 .5 .5 .1 .2 .93 1", "0 .5 .5 .1 .2 .91 1"], ""),
        (["0 .5 .5 .1 .2 17"], ""),
        (["0 .45 .4 .55 .4 .55 .6 .45 .6 .93"], ""),
        (["0 .45 .4 .55 .4 .55 .6 .45 .6 .93 1", "0 .45 .4 .55 .4 .5 .6 .93 3"], ""),
    ],
)
def test_yolo_keypoints_scores_and_track_ids_are_not_polygon_points(tmp_path, rows, metadata):
    files = {f"{index}.jpg": IMAGE for index in range(len(rows))} | {"data.yaml": NAMES + metadata}
    write_files(tmp_path, files | {f"{index}.txt": row for index, row in enumerate(rows)})
    assert list(load_boxes(tmp_path).values()) == [[BOX]] * len(rows)


def test_yolo_polygon_may_end_on_image_edge(tmp_path):
    rows = "0 .4 .5 .6 .5 .5 1\n0 .45 .4 .55 .4 .5 .6\n"
    write_files(tmp_path, {"a.jpg": IMAGE, "a.txt": rows, "data.yaml": NAMES})
    assert load_boxes(tmp_path) == {"a.jpg": [[80, 50, 40, 50], BOX]}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.txt": "0 .5 .5 .1 .2 .49 .45 .51 .55"}, r"a\.txt:1: .*kpt_shape"),
        ({"a.txt": "0 .5 .5 .1 .2 .49 .45 1 .51 .55 1"}, r"a\.txt:1: .*kpt_shape"),
        ({"a.txt": "0 .5 .5 .6 .7 .3 .2 .7 .8"}, r"a\.txt:1: .*kpt_shape"),
        ({"a.txt": "0 .5 .5 .1 .2 .93 1"}, r"a\.txt:1: .*score and a track id"),
        ({"a.txt": "0 .5 .5 .1 .2 -37.5"}, r"a\.txt:1: -37\.5 is neither"),
        ({"data.yaml": NAMES + "kpt_shape: [17, 3]"}, r"a\.txt:1: .*has 55"),
        ({"data.yaml": NAMES + "nc: 2"}, "`nc` is 2"),
        ({"data.yaml": "names: {0: boat, 0: car}"}, "repeated"),
        ({"data.yaml": "name: [boat]"}, "no class `names`"),
        ({"classes.txt": ""}, "no class names"),
        ({"classes.txt": "car\nboat"}, "list different classes"),
    ],
)
def test_ambiguous_yolo_set_is_rejected(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        labels.load_annotations(
            write_files(tmp_path, {"a.jpg": IMAGE, "a.txt": ROW, "data.yaml": NAMES} | files)
        )


def test_named_yaml_file_supplies_class_names(tmp_path):
    write_files(tmp_path, {"a.jpg": IMAGE, "a.txt": ROW, "cars.yaml": "names: [car]", "sea.yaml": NAMES})
    assert load_boxes(tmp_path, "sea.yaml") == {"a.jpg": [BOX]}


@pytest.mark.parametrize(
    ("rotation", "expected"),
    [(0, [80, 45, 40, 10]), (90, [95, 30, 10, 40]), (323.130102354, [81, 34, 38, 32])],
)
def test_cvat_rotation_is_applied_about_box_center(tmp_path, rotation, expected):
    coco = build_coco("a.jpg", bbox=[80, 45, 40, 10], attributes={"rotation": rotation})
    write_files(tmp_path, {"a.jpg": IMAGE, "annotations.json": coco})
    assert load_boxes(tmp_path) == {"a.jpg": [expected]}


@pytest.mark.parametrize(
    ("coco", "cause"),
    [
        (build_coco("a.jpg", bbox=[0.2, 0.2, 0.05, 0.05]), "fractions"),
        (build_coco("a.jpg", bbox=[90, 40, 110, 60], area=400), "x1, y1, x2, y2"),
        (build_coco("a.jpg", bbox=[900, 400, 20, 20]), "lies outside"),
        (build_coco("a.jpg", attributes={"rotation": "left"}), "number of degrees"),
        (build_coco("north/a.jpg", "south/a.jpg"), "both north/a.jpg and south/a.jpg"),
        (build_coco("a.jpg").replace('"bbox"', '"bbox": [1, 2, 3, 4], "bbox"'), "'bbox' is repeated"),
        (build_coco("a.jpg").replace("boat", " "), r"categories\.0\.name"),
    ],
    ids=["fractions", "corners", "outside", "rotation", "shared-image", "repeated-key", "blank-name"],
)
def test_ambiguous_coco_file_is_rejected(tmp_path, coco, cause):
    with pytest.raises(InputError, match=cause):
        labels.load_annotations(write_files(tmp_path, {"a.jpg": IMAGE, "annotations.json": coco}))


@pytest.mark.parametrize(("listed", "other"), [("train/1.jpg", "val/1.jpg"), ("north/1.jpg", "south/1.jpg")])
def test_coco_boxes_do_not_leak_to_image_of_same_name(tmp_path, listed, other):
    write_files(tmp_path, {listed: IMAGE, other: IMAGE, "annotations.json": build_coco(listed)})
    assert load_boxes(tmp_path) == load_boxes(tmp_path, image_paths=[listed]) == {listed: [BOX]}
    with pytest.raises(InputError, match=f"but not .*{other}"):
        load_boxes(tmp_path, image_paths=[other])


@pytest.mark.parametrize(
    ("image_pattern", "coco_pattern"),
    [("images/{}/1.jpg", "annotations/instances_{}.json"), ("{}/1.jpg", "{}/_annotations.coco.json")],
    ids=["cvat", "roboflow"],
)
@pytest.mark.parametrize("subsets", [["default"], ["train", "valid"]])
def test_coco_export_directory_loads_every_subset(tmp_path, image_pattern, coco_pattern, subsets):
    expected = {}
    for index, subset in enumerate(subsets):
        box = [10 * index, 40, 20, 20]
        files = {image_pattern.format(subset): IMAGE}
        write_files(tmp_path, files | {coco_pattern.format(subset): build_coco("1.jpg", bbox=box)})
        expected[image_pattern.format(subset)] = [box]
    assert load_boxes(tmp_path) == load_boxes(tmp_path, image_paths=expected) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"labels/a.txt": ROW, "data.yaml": NAMES, "train.txt": "images/a.jpg\n", "README.txt": "2 boats\n"},
        {"annotations.json": build_coco("a.jpg")},
        {"export.json": build_coco("a.jpg")},
    ],
    ids=["yolo", "coco", "coco-any-name"],
)
def test_macos_metadata_files_are_ignored(tmp_path, files):
    write_files(tmp_path, files | {"images/a.jpg": IMAGE})
    for path in list(tmp_path.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(APPLE_DOUBLE)
    assert load_boxes(tmp_path) == {"images/a.jpg": [BOX]}


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(26))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "names: " + "[" * 3000 + "]" * 3000),
        ("data.yaml", ALIAS_BOMB + "names: [*a26]"),
        ("data.yaml", "names: &loop [*loop]"),
        ("annotations.json", "[" * 200_000 + "]" * 200_000),
    ],
    ids=["nested-yaml", "yaml-aliases", "yaml-cycle", "nested-json"],
)
def test_nested_label_file_gets_one_line(tmp_path, name, text):
    write_files(tmp_path, {"a.jpg": IMAGE, "a.txt": ROW, name: text})
    command = ["activesearch-sim", "difficulty", tmp_path]
    result = subprocess.run(command, env=ENV, capture_output=True, text=True, timeout=30)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert name in result.stderr
