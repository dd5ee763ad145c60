"""Calls a recognizer directly, without a worker."""

from activesearch.recognize.protocol import Hit, Look, Needs, RecognitionFailed, Recognizer


class InProcessClient:
    """A `RecognizerClient` that blocks the event loop while `recognizer` runs. It suits a virtual clock."""

    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer = recognizer

    @property
    def needs(self) -> Needs:
        return self._recognizer.needs

    async def request_detections(self, look: Look) -> list[Hit]:
        try:
            return self._recognizer.recognize(look)
        except Exception as error:
            raise RecognitionFailed(f"look {look.id} failed: {type(error).__name__}: {error}") from error
