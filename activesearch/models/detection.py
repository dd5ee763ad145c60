"""An object detector: a prepared Hugging Face model, or an ONNX file of the DETR or YOLO families."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from activesearch.errors import InputError
from activesearch.geometry import Array, Image
from activesearch.models import heads, store
from activesearch.models.onnx_file import infer_metadata
from activesearch.models.runtime import Network, Runtime, to_input_tensor

_YOLO_STRIDE_PX = 64
_YOLO_PADDING_COLOUR = (114, 114, 114)
_NMS_IOU_THRESHOLD = 0.6
_PROBE_SIZE = (256, 256)
"""The size of the random image that identifies the head of a network with a dynamic input size."""


class DetectionModel:
    """Runs a detector on BGR images. If its input size is dynamic, the longer side is scaled to `input_px`.

    The odds of each score are scaled so that a model score of `even_odds` becomes 0.5.
    """

    def __init__(
        self,
        model: str,
        input_px: int,
        labels: Sequence[str] = (),
        even_odds: float | None = None,
        runtime: Runtime = "auto",
    ) -> None:
        file, metadata = _find_network_file(model)
        self._network = Network(file, runtime)
        metadata = metadata or infer_metadata(file, self._network)
        self.labels = tuple(labels) or metadata.labels
        """The label of each class index."""
        if not self.labels:
            raise InputError(f"{model} does not name its classes; list them in the option `labels`")
        if metadata.labels and len(metadata.labels) != len(self.labels):
            raise InputError(
                f"{model} has {len(metadata.labels)} classes, and `labels` lists {len(self.labels)}"
            )
        self._fixed_size = self._network.fixed_size or metadata.size
        self._mean, self._std, self._resize_rule = metadata.mean, metadata.std, metadata.resize
        if self._network.fixed_size and not metadata.size:  # It was trained without padding, so add none.
            self._resize_rule = None
        if self._resize_rule:
            self.input_px = max(self._resize_rule.compute_size(1920, 1080))
        else:
            self.input_px = max(self._fixed_size) if self._fixed_size else input_px
        self._head = self._identify_head(model, metadata)
        self._size_multiple = metadata.size_multiple or self._head.size_multiple
        self._even_odds = even_odds or self._head.even_odds

    def detect(self, image: Image, min_score: float) -> heads.Detections:
        """Return boxes as (x, y, width, height) inside `image`, scores > `min_score`, and class indices."""
        image_size = np.array(image.shape[1::-1])
        input_tensor, content_size = self._preprocess_image(image)
        outputs = self._network(input_tensor, (int(content_size[0]), int(content_size[1])))
        boxes, scores, class_indices = self._head.decode([output.astype(np.float32) for output in outputs])
        scores = self._calibrate_scores(scores)

        box_unit_px = np.array(input_tensor.shape[:1:-1]) if self._head.has_normalized_boxes else 1
        boxes = boxes.reshape(-1, 2, 2) * (box_unit_px * image_size / content_size)
        centres, half_sizes = boxes[:, 0], 0.5 * boxes[:, 1]
        top_left = np.clip(centres - half_sizes, 0, image_size)
        bottom_right = np.clip(centres + half_sizes, 0, image_size)
        boxes = np.hstack([top_left, bottom_right - top_left])

        is_valid = (scores > min_score) & (bottom_right > top_left).all(axis=1)
        boxes, scores, class_indices = boxes[is_valid], scores[is_valid], class_indices[is_valid]
        if unknown_indices := set(class_indices.tolist()) - set(range(len(self.labels))):
            raise ValueError(
                f"the network returned class {min(unknown_indices)}, and `labels` lists {len(self.labels)}"
            )
        nms_result = cv2.dnn.NMSBoxesBatched(
            boxes.tolist(), scores.tolist(), class_indices.tolist(), 0.0, _NMS_IOU_THRESHOLD
        )
        kept_indices = np.array(nms_result, np.intp)
        return boxes[kept_indices], scores[kept_indices], class_indices[kept_indices]

    def _calibrate_scores(self, scores: Array) -> Array:
        """Divide the odds of `scores` by the odds of `even_odds`."""
        if not np.isfinite(scores).all():
            raise FloatingPointError("the network's scores are not finite")
        scores = scores.astype(float).clip(0, 1)
        scores /= scores + (1 - scores) * self._even_odds / (1 - self._even_odds)
        return scores

    def _preprocess_image(self, image: Image) -> tuple[Array, Array]:
        """Return the input tensor, and the width and height that `image` occupies at its top left."""
        image_size = np.array(image.shape[1::-1])
        content_size = self._compute_content_size(image_size)
        interpolation = cv2.INTER_AREA if (content_size < image_size).all() else cv2.INTER_CUBIC
        resized = cv2.resize(image, content_size.tolist(), interpolation=interpolation)
        right_px, bottom_px = self._compute_padding(content_size).tolist()
        if self._head.has_normalized_boxes:  # transformers pads with zeros, after it normalises.
            input_tensor = to_input_tensor(resized, self._mean, self._std)
            return np.pad(input_tensor, ((0, 0), (0, 0), (0, bottom_px), (0, right_px))), content_size
        padded = cv2.copyMakeBorder(
            resized, 0, bottom_px, 0, right_px, cv2.BORDER_CONSTANT, value=_YOLO_PADDING_COLOUR
        )
        return to_input_tensor(padded, self._mean, self._std), content_size

    def _compute_padding(self, content_size: Array) -> Array:
        """Return the padding at the right and at the bottom, in pixels."""
        if self._fixed_size:
            return np.asarray(self._fixed_size - content_size)
        if self._head.has_normalized_boxes:
            return np.zeros(2, int)
        return np.asarray(-content_size % _YOLO_STRIDE_PX)

    def _compute_content_size(self, image_size: Array) -> Array:
        """Return the width and height to which an image of `image_size` is scaled, before any padding."""
        if self._resize_rule:
            size = np.array(self._resize_rule.compute_size(*image_size.tolist()))
            if self._fixed_size and (size > self._fixed_size).any():
                size = np.round(size * (self._fixed_size / size).min())
        elif self._head.has_normalized_boxes and self._fixed_size:
            size = np.array(self._fixed_size)
        else:
            max_size = np.array(self._fixed_size or (self.input_px, self.input_px))
            size = np.round(image_size * (max_size / image_size).min())
        multiple = self._size_multiple if self._head.has_normalized_boxes and not self._fixed_size else 1
        return np.asarray(np.maximum(np.round(size / multiple), 1).astype(int) * multiple)

    def _identify_head(self, model: str, metadata: store.ModelMetadata) -> heads.Head:
        """Run the network on a random image, and identify the layout of its outputs."""
        width, height = self._fixed_size or _PROBE_SIZE
        try:
            outputs = self._network(np.random.default_rng(0).random((1, 3, height, width), np.float32))
        except Exception as error:  # The runtimes' errors have no common base class.
            cause = " ".join(str(error).split())[-200:]
            raise InputError(f"{model} fails on a {width} × {height} float image: {cause}") from error
        try:
            return heads.identify_head(self._network, outputs, metadata, len(self.labels), (width, height))
        except heads.UnknownLayoutError as error:
            raise InputError(f"{model} {error}") from None


def _find_network_file(model: str) -> tuple[Path, store.ModelMetadata | None]:
    """Return the ONNX file of `model`, and its metadata if it is a prepared model."""
    file = Path(model).expanduser()
    if file.suffix.lower() != ".onnx":
        return store.find_prepared_model(model, "detector")
    if not file.is_file():
        raise InputError(f"{model}: no such file")
    if file.name == store.NETWORK_FILE and file.with_name(store.METADATA_FILE).is_file():
        return file, store.read_metadata(file.parent)
    return file, None
