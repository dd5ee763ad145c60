"""Identifies and decodes the output layouts of DETR and YOLO networks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from activesearch.geometry import Array
from activesearch.models.runtime import Network
from activesearch.models.store import ModelMetadata

Detections = tuple[Array, Array, Array]
"""Boxes, scores and class indices. A head's boxes are (centre x, centre y, width, height)."""

HUGGING_FACE_OUTPUTS, RF_DETR_OUTPUTS = ("logits", "pred_boxes"), ("labels", "dets")
"""The names of the logits and boxes outputs. Their shapes do not distinguish the two families."""

_SOFTMAX_EVEN_ODDS = 0.9
"""DETR's loss weights the "no object" class by 0.1, so the odds of other classes are about 10× too high."""
_YOLO_STRIDES_PX = (8, 16, 32, 64)
_YOLO_ANCHORS_PER_CELL = 3
_MAX_NORMALIZED_COORDINATE = 2
_MAX_CELL_OFFSET = 16


class UnknownLayoutError(Exception):
    """The outputs have an unsupported layout. The caller prefixes the message with the model's name."""


class Head(NamedTuple):
    """The decoder of one output layout."""

    decode: Callable[[list[Array]], Detections]
    has_normalized_boxes: bool
    """Whether boxes are fractions of the input size, as in the DETR family, instead of input pixels."""
    even_odds: float = 0.5
    """The score at which a detection is as likely true as false."""
    size_multiple: int = 32
    """The default of `ModelMetadata.size_multiple`. RT-DETR's feature pyramid needs 32."""


def identify_head(
    network: Network,
    outputs: list[Array],
    metadata: ModelMetadata,
    class_count: int,
    input_size: tuple[int, int],
) -> Head:
    """Return the head that produced `outputs` for an input of `input_size`, or raise `UnknownLayoutError`."""
    head = None
    if len(outputs) == 1 and outputs[0].ndim == 3:
        head = _identify_single_output_head(
            outputs[0][0], class_count, input_size, is_ultralytics=bool(metadata.labels)
        )
    for names in (HUGGING_FACE_OUTPUTS, RF_DETR_OUTPUTS):
        if network.output_indices.keys() >= set(names):
            logits_index, boxes_index = (network.output_indices[name] for name in names)
            head = _identify_query_head(outputs, logits_index, boxes_index, metadata, class_count)
            has_extra_column = outputs[logits_index].shape[2:] == (class_count + 1,)
            if not head and names == RF_DETR_OUTPUTS and has_extra_column:
                # Which column is unused depends on the training set, and is not recorded in the file.
                raise UnknownLayoutError(
                    f"is an RF-DETR export with {class_count + 1} class columns, and `labels` lists "
                    f"{class_count}: add N/A for the unused one, last if the model's class ids start at 0, "
                    "first if at 1"
                )
    if head is None:
        raise UnknownLayoutError(_describe_unknown_layout(network, outputs, class_count, input_size))
    return head


def _describe_unknown_layout(
    network: Network, outputs: list[Array], class_count: int, input_size: tuple[int, int]
) -> str:
    names = {index: name for name, index in network.output_indices.items()}
    descriptions = [
        f"{names.get(index, '')!r} {'×'.join(map(str, output.shape))}" for index, output in enumerate(outputs)
    ]
    message = (
        f"outputs {' and '.join(descriptions[:6])}, "
        f"which matches no DETR or YOLO detector of {class_count} classes"
    )
    row_count = _count_grid_cells(input_size)[0]
    yolo_nas_shapes = {(1, row_count, 4), (1, row_count, class_count)}
    if len(outputs) == 2 and {output.shape for output in outputs} == yolo_nas_shapes:
        message += "; that is the layout of YOLO-NAS and DAMO-YOLO, which are not supported"
    return message


def _identify_query_head(
    outputs: list[Array], logits_index: int, boxes_index: int, metadata: ModelMetadata, class_count: int
) -> Head | None:
    """Identify a DETR-family head, whose logits and boxes are separate outputs with one row per query."""
    logits, boxes = outputs[logits_index], outputs[boxes_index]
    if logits.ndim != 3 or boxes.shape != (1, logits.shape[1], 4):
        return None

    def decode_softmax(outputs: list[Array]) -> Detections:
        probabilities = softmax(outputs[logits_index][0], axis=1)
        return _select_best_class(outputs[boxes_index][0], probabilities[:, :-1])  # The last is "no object".

    def decode_sigmoid(outputs: list[Array]) -> Detections:
        return _select_best_class(outputs[boxes_index][0], expit(outputs[logits_index][0]))

    if logits.shape[2] == class_count + 1 and metadata.activation != "sigmoid":
        return Head(decode_softmax, has_normalized_boxes=True, even_odds=_SOFTMAX_EVEN_ODDS, size_multiple=1)
    if logits.shape[2] == class_count and metadata.activation != "softmax":
        return Head(decode_sigmoid, has_normalized_boxes=True)
    return None


def _identify_single_output_head(
    table: Array, class_count: int, input_size: tuple[int, int], *, is_ultralytics: bool
) -> Head | None:
    """Identify a head whose only output is the 2-D `table` of boxes and scores."""
    row_count, column_count = table.shape
    if row_count == 4 + class_count and column_count > row_count:
        is_valid = _are_pixel_boxes(table.T) and _are_probabilities(table[4:])
        return Head(_decode_yolov8, has_normalized_boxes=False) if is_valid else None
    anchor_counts = _YOLO_ANCHORS_PER_CELL * _count_grid_cells(input_size)
    if column_count == 5 + class_count and row_count in anchor_counts:
        is_valid = _are_pixel_boxes(table) and _are_probabilities(table[:, 4:])
        return Head(_decode_yolov5, has_normalized_boxes=False) if is_valid else None
    is_normalized = bool(0 < abs(table[:, :4]).max(initial=0) <= _MAX_NORMALIZED_COORDINATE)
    if is_normalized and not is_ultralytics:  # Other exporters' normalised boxes may be corners or centres.
        return None
    if (
        column_count == 6
        and np.isin(table[:, 5], range(class_count)).all()
        and _are_probabilities(table[:, 4])
    ):
        return Head(_decode_ranked_centres if is_normalized else _decode_ranked_corners, is_normalized)
    if column_count == 4 + class_count and is_normalized and _are_probabilities(table[:, 4:]):
        return Head(_decode_ultralytics_rt_detr, has_normalized_boxes=True)
    return None


def _decode_yolov8(outputs: list[Array]) -> Detections:
    """Decode YOLOv8 and later: one column per cell, with the box and the class scores."""
    table = outputs[0][0].T
    return _select_best_class(table[:, :4], table[:, 4:])


def _decode_yolov5(outputs: list[Array]) -> Detections:
    """Decode YOLOv5 and v7: one row per anchor, with the box, the objectness and the class scores."""
    table = outputs[0][0]
    return _select_best_class(table[:, :4], table[:, 4:5] * table[:, 5:])


def _decode_ultralytics_rt_detr(outputs: list[Array]) -> Detections:
    """Decode one row per query, with the box and the class scores."""
    table = outputs[0][0]
    return _select_best_class(table[:, :4], table[:, 4:])


def _decode_ranked_centres(outputs: list[Array]) -> Detections:
    """Decode rows of (centre x, centre y, width, height, score, class index)."""
    table = outputs[0][0]
    return table[:, :4], table[:, 4], table[:, 5].astype(int)


def _decode_ranked_corners(outputs: list[Array]) -> Detections:
    """Decode rows of (left, top, right, bottom, score, class index)."""
    table = outputs[0][0]
    top_left, bottom_right = table[:, :2], table[:, 2:4]
    boxes = np.hstack([(top_left + bottom_right) / 2, bottom_right - top_left])
    return boxes, table[:, 4], table[:, 5].astype(int)


def _select_best_class(boxes: Array, class_scores: Array) -> Detections:
    return boxes, class_scores.max(axis=1), class_scores.argmax(axis=1)


def _count_grid_cells(input_size: tuple[int, int]) -> Array:
    """Return the total cell count of a YOLO's grids, with three strides and with four."""
    width, height = input_size
    return np.cumsum([(width // stride) * (height // stride) for stride in _YOLO_STRIDES_PX])[2:]


def _are_probabilities(values: Array) -> bool:
    return bool(((values > -0.01) & (values < 1.01)).all())


def _are_pixel_boxes(boxes: Array) -> bool:
    """Return whether the centres span the input. Normalised boxes and per-cell offsets stay near 0."""
    return bool(boxes[:, :2].max(initial=0) > _MAX_CELL_OFFSET)
