"""Classification of failed SOAP requests."""

import re

from activesearch.camera.protocol import CameraError, CameraUnavailable, CameraUnsupported, CaptureFailed

BUSY_STATUSES = 408, 429, 502, 503, 504
CONFIGURATION_RETRY_S = 60
"""The retry delay after an error that persists until the camera or the config is changed."""
_BUSY_RETRY_S = 5
_UNSUPPORTED_RETRY_S = 10
_TRANSIENT_RETRY_S = 2
_BUSY_PATTERN = re.compile(r"busy|try again|temporar|too ?many|out ?of ?memory|not ?ready", re.IGNORECASE)
_INVALID_TARGET_PATTERN = re.compile(r"Invalid(Position|Translation)|out of (bounds|range)", re.IGNORECASE)


class SoapFault(CameraError):
    """The camera accepted the login, and replied with a SOAP fault or an HTTP error."""


class TransientFault(SoapFault, CameraUnavailable):
    """The same request may succeed later."""


class InvalidTarget(SoapFault, CaptureFailed):
    """The camera supports this kind of move, but rejected its coordinates."""


class UnsupportedRequest(SoapFault, CameraUnsupported):
    """The camera has never accepted this kind of request, and does not report that it is busy."""


def classify_fault(message: str, status: int, fault_text: str, has_succeeded: bool) -> SoapFault:
    """Return the error for a response with HTTP `status` and SOAP fault `fault_text`, which may be empty.

    Cameras use the same generic codes for unsupported operations and for transient failures.
    `has_succeeded`, whether this kind of request has succeeded before, distinguishes the two.
    """
    if status in BUSY_STATUSES or _BUSY_PATTERN.search(fault_text):
        return TransientFault(message, _BUSY_RETRY_S)
    if not has_succeeded:
        return UnsupportedRequest(message, _UNSUPPORTED_RETRY_S)
    if _INVALID_TARGET_PATTERN.search(fault_text):
        return InvalidTarget(message)
    return TransientFault(message, _TRANSIENT_RETRY_S)
