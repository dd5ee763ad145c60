"""Runs SAHI for sahi_comparison.py, which starts this script with the Python of SAHI's environment.

SAHI slices and merges with its defaults. Each tile goes through the product's `detector`, so the model, the
runtime and the pre- and postprocessing are the same for both methods.

Usage: sahi_peer.py WIDTH THRESHOLD LABELS IMAGE...
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import PIL.Image
from sahi.models.base import DetectionModel
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction

sys.path.append(str(Path(__file__).resolve().parents[1]))
from activesearch.geometry import Image, Pose
from activesearch.recognize.detector import Detector
from activesearch.recognize.protocol import Look


class DetectorAdapter(DetectionModel):
    """Adapts `Detector` to SAHI, and counts its calls. SAHI defines the method names."""

    call_count = 0

    def set_device(self, device: str | None = None) -> None:
        self.device = "cpu"

    def load_model(self) -> None:
        self.model = Detector(runtime="openvino")

    def perform_inference(self, image: Image) -> None:
        self.call_count += 1
        self._original_predictions = self.model.recognize(
            Look(self.call_count, image[..., ::-1].copy(), Pose(), 60)
        )

    def _create_object_prediction_list_from_original_predictions(
        self, shift_amount_list: list[Any], full_shape_list: list[Any]
    ) -> None:
        shift, shape = (
            value[0] if value and isinstance(value[0], list) else value
            for value in (shift_amount_list, full_shape_list)
        )
        self._object_prediction_list_per_image = [
            [
                ObjectPrediction(
                    bbox=[hit.box[0], hit.box[1], hit.box[0] + hit.box[2], hit.box[1] + hit.box[3]],
                    category_id=LABELS.index(hit.label),
                    category_name=hit.label,
                    score=hit.score,
                    shift_amount=shift,
                    full_shape=shape,
                )
                for hit in self._original_predictions
                if hit.label in LABELS and hit.score >= self.confidence_threshold
            ]
        ]


TILE_WIDTH, LABELS = int(sys.argv[1]), sys.argv[3].split(",")
model = DetectorAdapter(confidence_threshold=float(sys.argv[2]))
for path in sys.argv[4:]:
    width, height = PIL.Image.open(path).size
    model.call_count, wall_start, cpu_start = 0, time.perf_counter(), time.process_time()
    result = get_sliced_prediction(path, model, round(TILE_WIDTH * height / width), TILE_WIDTH, verbose=0)
    detections = [
        {
            "label": prediction.category.name,
            "score": prediction.score.value,
            "box": list(map(float, prediction.bbox.to_xywh())),
        }
        for prediction in result.object_prediction_list
    ]
    durations = {"wall_s": time.perf_counter() - wall_start, "cpu_s": time.process_time() - cpu_start}
    print(
        json.dumps(
            {"image": Path(path).name, "detections": detections, "calls": model.call_count, **durations}
        ),
        flush=True,
    )
