"""Neural networks: downloaded and exported to ONNX once, then run offline without torch."""

from activesearch.models.dinov2 import Dinov2
from activesearch.models.store import DETR, DINOV2, is_prepared

__all__ = ["DETR", "DINOV2", "Dinov2", "is_prepared"]
