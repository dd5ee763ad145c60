"""An ONNX file is decoded correctly, or rejected in one line that names the cause."""

import json

import numpy as np
import pytest

from activesearch.errors import InputError
from activesearch.recognize.detector import Detector
from tests.models.test_layouts import (
    CELL_COUNT,
    EXPECTED_BOX,
    LAYOUTS,
    NORMALIZED_BOX,
    build_table,
    recognize_frame,
    runtime,
    write_onnx_file,
)

__all__ = ["runtime"]

NESTED_JSON = '{"version": 1, "extra": ' + "[" * 200_000 + "]" * 200_000 + "}"
HUGGING_FACE_OUTPUTS = ["logits", "pred_boxes"]


def build_query_outputs(column_count):
    """Logits and boxes of 300 queries, of which one is class 0 with a sigmoid score of 0.75."""
    logits = np.full((1, 300, column_count), -5, np.float32)
    logits[0, :, -1] = -9
    logits[0, 0, 0] = np.log(3)
    boxes = build_table(300, NORMALIZED_BOX, *([x, 0.1, 0.05, 0.05] for x in np.linspace(0.03, 0.97, 299)))
    return [logits, boxes]


def write_hugging_face_export(directory, column_count=2, **config):
    config = {"model_type": "rt_detr", "id2label": {0: "boat", 1: "buoy"}} | config
    (directory / "config.json").write_text(json.dumps(config))
    return write_onnx_file(
        directory / "net.onnx", build_query_outputs(column_count), {}, None, HUGGING_FACE_OUTPUTS
    )


def assert_rejected(message, model, **options):
    with pytest.raises(InputError, match=message) as error:
        Detector(str(model), **{"runtime": "cpu"} | options)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("labels", [["boat"], ["boat", "buoy", "bird"]])
def test_rf_detr_export_is_decoded_once_every_column_is_named(tmp_path, labels, runtime):
    file = write_onnx_file(
        tmp_path / "net.onnx", build_query_outputs(len(labels) + 1)[::-1], {}, None, ["dets", "labels"]
    )
    assert_rejected(r"RF-DETR export with \d class columns.*N/A", file, labels=labels, runtime=runtime)
    assert recognize_frame(Detector(file, labels=[*labels, "N/A"], runtime=runtime)) == [
        ("boat", 0.75, EXPECTED_BOX)
    ]


def test_yolo_nas_export_is_rejected_by_name(tmp_path, runtime):
    outputs = [build_table(CELL_COUNT, [90, 40, 110, 60]), build_table(CELL_COUNT, [0.9, 0, 0])]
    file = write_onnx_file(tmp_path / "net.onnx", outputs, {})
    assert_rejected("YOLO-NAS", file, labels="boat,buoy,bird", runtime=runtime)


def test_two_outputs_with_unknown_names_are_rejected(tmp_path):
    file = write_onnx_file(tmp_path / "net.onnx", build_query_outputs(3), {})
    assert_rejected("'out0' 1×300×3 and 'out1' 1×300×4", file, labels="boat,buoy")


def test_hugging_face_export_without_config_is_rejected(tmp_path):
    file = write_onnx_file(tmp_path / "net.onnx", build_query_outputs(2), {}, None, HUGGING_FACE_OUTPUTS)
    assert_rejected(r"put the model's config\.json", file, labels="boat,buoy")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"column_count": 3}, "no DETR or YOLO detector of 2 classes"),
        ({"model_type": "detr"}, "no DETR or YOLO detector of 2 classes"),
        ({"model_type": "pp_doclayout_v2"}, "model_type 'pp_doclayout_v2'"),
        ({"use_focal_loss": False}, "use_focal_loss"),
        ({"id2label": {200_000: "boat"}}, r"config\.json is invalid \(id2label"),
        ({"id2label": 5}, r"config\.json is invalid \(id2label"),
    ],
)
def test_config_that_does_not_describe_the_network_is_rejected(tmp_path, config, message):
    assert_rejected(message, write_hugging_face_export(tmp_path, **config))


def test_labels_option_must_have_the_models_class_count(tmp_path):
    assert_rejected("has 2 classes, and `labels` lists 1", write_hugging_face_export(tmp_path), labels="boat")


@pytest.mark.parametrize(
    "output",
    [
        build_table(CELL_COUNT, [*NORMALIZED_BOX, 0.1, 0.75, 0]).transpose(0, 2, 1),
        build_table(CELL_COUNT, [100, 50, 20, 20, -4, 3, -4]).transpose(0, 2, 1),
        build_table(3 * CELL_COUNT, [0.5, 0.5, 1.2, 1.2, 0.9, 0, 1, 0]),
        build_table(300, [0.2, 0.2, 0.4, 0.4, 0.75, 1]),
    ],
    ids=["yolov8 in fractions", "yolov8 with logits", "yolov5 with offsets", "corners in fractions"],
)
def test_known_shape_with_other_units_is_rejected(tmp_path, output):
    assert_rejected(
        "no DETR or YOLO detector", write_onnx_file(tmp_path / "net.onnx", [output], {}), labels="a,b,c"
    )


def test_network_with_channels_last_is_rejected(tmp_path, runtime):
    file = write_onnx_file(
        tmp_path / "net.onnx", [LAYOUTS["yolov8"]], inputs={"images": (1, [1, 320, 320, 3])}
    )
    assert_rejected("fails on a 3 × 320 float image", file, runtime=runtime)


@pytest.mark.parametrize("name", ["model.json", "config.json", "preprocessor_config.json"])
def test_deeply_nested_json_is_rejected(tmp_path, name):
    write_hugging_face_export(tmp_path)
    file = (tmp_path / "net.onnx").rename(tmp_path / "model.onnx")
    (tmp_path / name).write_text(NESTED_JSON)
    assert_rejected(f"/{name} is (invalid|corrupt)", file)


@pytest.mark.parametrize("names", ["5", "-" * 100_000 + "1", "{[]: 1}"], ids=["number", "nested", "list key"])
def test_malformed_names_metadata_is_rejected(tmp_path, names):
    assert_rejected(
        "`names` metadata", write_onnx_file(tmp_path / "net.onnx", [LAYOUTS["yolov8"]], {"names": names})
    )
