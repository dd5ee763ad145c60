"""Counts consecutive camera and recognizer failures, and decides how long the loop waits after them."""

import math

from activesearch.camera.protocol import CameraError, CameraPreempted, CaptureFailed
from activesearch.pipeline.outputs import LoopStatus
from activesearch.recognize.protocol import RecognitionFailed

OUTAGE_FAILURE_COUNT = 3
"""This many consecutive failures are an outage, and no longer specific to one view."""
MAX_RETRY_DELAY_S = 30.0
_FIRST_RETRY_DELAY_S = 0.25
_MAX_DOUBLINGS = 9


class CameraBackoff:
    """When the next capture may start, and the status to report until then."""

    def __init__(self) -> None:
        self.retry_time = -math.inf
        self.status = LoopStatus("searching")
        self._consecutive_failures = 0

    def record_success(self) -> None:
        self._consecutive_failures = 0

    def record_failure(self, error: CameraError, current_status: LoopStatus) -> None:
        """Count a failed capture and set `status`. A transient failure keeps `current_status`."""
        if isinstance(error, CameraPreempted):
            self._consecutive_failures = 0
            self.status = LoopStatus("resting", str(error))
            return
        self._consecutive_failures += 1
        is_transient = isinstance(error, CaptureFailed) and self._consecutive_failures < OUTAGE_FAILURE_COUNT
        self.status = current_status if is_transient else LoopStatus("waiting", str(error))

    def delay_capture(self, retry_time: float, status: LoopStatus) -> None:
        self.retry_time = retry_time
        self.status = status


class RecognizerBackoff:
    """Exponential backoff after consecutive recognition failures."""

    def __init__(self) -> None:
        self.consecutive_failures = 0
        self.has_received_result = False
        self.last_error = ""

    @property
    def is_outage(self) -> bool:
        return self.consecutive_failures >= OUTAGE_FAILURE_COUNT

    @property
    def is_view_specific(self) -> bool:
        """Whether the last failure may be due to its view: no outage had begun before it."""
        return self.consecutive_failures <= OUTAGE_FAILURE_COUNT

    @property
    def retry_delay_s(self) -> float:
        doubling_count = min(self.consecutive_failures - OUTAGE_FAILURE_COUNT, _MAX_DOUBLINGS)
        return min(_FIRST_RETRY_DELAY_S * 2.0**doubling_count, MAX_RETRY_DELAY_S)

    def record_success(self) -> None:
        self.consecutive_failures = 0
        self.has_received_result = True

    def record_failure(self, error: RecognitionFailed) -> None:
        self.consecutive_failures += 1
        self.last_error = str(error)
