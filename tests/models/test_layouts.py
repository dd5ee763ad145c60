"""Decodes generated ONNX files that have each family's inputs and constant outputs."""

import json
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from activesearch.errors import InputError
from activesearch.geometry import Pose
from activesearch.recognize.detector import Detector
from activesearch.recognize.protocol import Look

INPUT_SIZE_PX, CELL_COUNT = 320, 40**2 + 20**2 + 10**2
NAMES_METADATA = {"names": "{0: 'boat', 1: 'buoy', 2: \"ship's bell\"}"}
FRAME = Look(0, np.zeros((360, 640, 3), np.uint8), Pose(), 60)
EXPECTED_BOX = (180, 80, 40, 40)
# The same box as (centre x, centre y, width, height): in the padded input, and as fractions of the frame.
PIXEL_BOX = [100, 50, 20, 20]
NORMALIZED_BOX = [200 / 640, 100 / 360, 40 / 640, 40 / 360]


def build_table(row_count, *leading_rows):
    """Return a batch of one table that starts with `leading_rows`, followed by zeros."""
    values = np.zeros((1, row_count, len(leading_rows[0])), np.float32)
    values[0, : len(leading_rows)] = leading_rows
    return values


def write_onnx_file(path, outputs, metadata=NAMES_METADATA, inputs=None, output_names=None):
    names = output_names or [f"out{index}" for index in range(len(outputs))]
    inputs = inputs or {"images": (TensorProto.FLOAT, [1, 3, INPUT_SIZE_PX, INPUT_SIZE_PX])}
    values = dict(zip(names, outputs, strict=True))
    nodes = [
        helper.make_node("ReduceMax", [next(iter(inputs))], ["maximum"], keepdims=0),
        helper.make_node("Sub", ["maximum", "maximum"], ["zero"]),
        *(helper.make_node("Add", [f"constant_{name}", "zero"], [name]) for name in names),
    ]
    graph = helper.make_graph(
        nodes,
        "constant_outputs",
        [helper.make_tensor_value_info(name, *type_and_shape) for name, type_and_shape in inputs.items()],
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, value.shape)
            for name, value in values.items()
        ],
        [numpy_helper.from_array(value, f"constant_{name}") for name, value in values.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata)
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path)
    return str(path)


@pytest.fixture(params=["cpu", "openvino"])
def runtime(request, require):
    require(request.param == "cpu" or find_spec("openvino"), "OpenVINO is not installed")
    return request.param


def recognize_frame(detector):
    return [(hit.label, round(hit.score, 2), tuple(map(round, hit.box))) for hit in detector.recognize(FRAME)]


LAYOUTS = {
    "yolov8": build_table(CELL_COUNT, [*PIXEL_BOX, 0.1, 0.75, 0], [101, 50, 20, 20, 0, 0.5, 0]).transpose(
        0, 2, 1
    ),
    "yolov5": build_table(3 * CELL_COUNT, [*PIXEL_BOX, 0.75, 0, 1, 0], [30, 30, 9, 9, 0.01, 1, 0, 0]),
    # The second box lies in the padding.
    "end to end": build_table(300, [90, 40, 110, 60, 0.75, 1], [10, 200, 50, 300, 0.9, 0]),
    "rt-detr": build_table(300, [*NORMALIZED_BOX, 0, 0.75, 0]),
    "ranked rt-detr": build_table(300, [*NORMALIZED_BOX, 0.75, 1]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_single_output_layout_is_decoded_to_frame_pixels(tmp_path, layout, runtime):
    detector = Detector(write_onnx_file(tmp_path / "net.onnx", [LAYOUTS[layout]]), runtime=runtime)
    assert (detector.needs.labels, detector.needs.input_px) == (
        ("boat", "buoy", "ship's bell"),
        INPUT_SIZE_PX,
    )
    assert recognize_frame(detector) == [("buoy", 0.75, EXPECTED_BOX)]


@pytest.mark.parametrize(
    ("model_type", "logits"),
    [("detr", [[-9, np.log(27), -9, 0], [-9, -9, -9, 9]]), ("rt_detr", [[-9, np.log(3), -9], [-9, -9, -9]])],
)
def test_hub_export_takes_labels_from_config_json(tmp_path, model_type, logits, runtime):
    config = json.dumps({"model_type": model_type, "id2label": {"2": "bell", "1": "buoy"}})
    (tmp_path / "config.json").write_text(config, encoding="utf-8-sig")
    inputs = {
        "pixel_values": (TensorProto.FLOAT, ["batch", 3, "height", "width"]),
        "pixel_mask": (TensorProto.INT64, ["batch", 64, 64]),
    }
    outputs = [build_table(2, *logits), build_table(2, NORMALIZED_BOX, NORMALIZED_BOX)]
    file = write_onnx_file(tmp_path / "onnx/model.onnx", outputs, {}, inputs, ["logits", "pred_boxes"])
    detector = Detector(file, runtime=runtime)
    assert detector.needs.labels == ("buoy", "bell")
    assert recognize_frame(detector) == [("buoy", 0.75, EXPECTED_BOX)]


def test_file_without_names_requires_labels_option(tmp_path):
    file = write_onnx_file(tmp_path / "net.onnx", [LAYOUTS["yolov8"]], {})
    with pytest.raises(InputError, match="option `labels`"):
        Detector(file, runtime="cpu")
    with pytest.raises(InputError, match="no DETR or YOLO detector of 2 classes"):
        Detector(file, labels="a,b", runtime="cpu")
    assert recognize_frame(Detector(file, labels="a, b, c", runtime="cpu")) == [("b", 0.75, EXPECTED_BOX)]


@pytest.mark.parametrize(
    "outputs",
    [
        [build_table(CELL_COUNT, [0.5, 0.5, 1.2, 1.2, 0.9, 0, 1, 0])],  # YOLOX, whose boxes are still offsets
        [np.zeros((1, 1000), np.float32)],  # a classifier
    ],
)
def test_unsupported_layout_is_rejected(tmp_path, outputs):
    with pytest.raises(InputError, match="no DETR or YOLO detector"):
        Detector(write_onnx_file(tmp_path / "net.onnx", outputs), runtime="cpu")


def test_non_onnx_file_is_rejected(tmp_path, runtime):
    (tmp_path / "net.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="cannot load"):
        Detector(str(tmp_path / "net.onnx"), runtime=runtime)


def test_newer_metadata_version_is_rejected(tmp_path):
    write_onnx_file(tmp_path / "model.onnx", [LAYOUTS["yolov8"]])
    (tmp_path / "model.json").write_text('{"version": 2, "type_and_shape": {}}')
    with pytest.raises(InputError, match=r"format 2.*upgrade"):
        Detector(str(tmp_path))
