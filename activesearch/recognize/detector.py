"""The `detector` recognizer: runs an object detection model."""

from typing import Annotated

from pydantic import Field, PositiveFloat

from activesearch.models import DETR
from activesearch.models.detection import DetectionModel
from activesearch.models.huggingface import UNUSED_LABEL
from activesearch.models.runtime import Runtime
from activesearch.recognize.labels import split_names
from activesearch.recognize.protocol import Hit, Look, Needs

_Score = Annotated[float, Field(gt=0, lt=1)]


class Detector:
    """`model` is the name or directory of a prepared model, or an ONNX file.

    `even_odds` is the model score that is reported as 0.5, and `floor` is the minimum reported score.
    """

    def __init__(
        self,
        model: str = DETR,
        labels: list[str] | str = "",
        input_px: Annotated[int, Field(ge=64, le=4096)] = 800,
        min_px: PositiveFloat = 32,
        floor: _Score = 0.2,
        even_odds: _Score | None = None,
        runtime: Runtime = "auto",
    ) -> None:
        self._model = DetectionModel(model, input_px, split_names(labels), even_odds, runtime)
        self._min_score = floor
        unique_labels = dict.fromkeys(label for label in self._model.labels if label != UNUSED_LABEL)
        self.needs = Needs(tuple(unique_labels), min_px, input_px=self._model.input_px, whole=False)

    def recognize(self, look: Look) -> list[Hit]:
        boxes, scores, class_indices = self._model.detect(look.image, self._min_score)
        labels = [self._model.labels[class_index] for class_index in class_indices.tolist()]
        detections = zip(labels, scores.tolist(), boxes.tolist(), strict=True)
        return [Hit(label, score, tuple(box)) for label, score, box in detections if label != UNUSED_LABEL]
