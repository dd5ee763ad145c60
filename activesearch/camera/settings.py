"""The `[camera]` keys that every calibrated camera has."""

from typing import Annotated

from pydantic import Field

from activesearch.settings import Settings


class DeviceSettings(Settings):
    """The keys of the `[camera]` section that are common to all calibrated cameras."""

    max_zoom: float | None = Field(None, ge=1)
    """The maximum magnification to use. The default is the optical limit that calibration measured."""
    stand_back_s: Annotated[float, Field(ge=0, le=86_400)] = 60.0
    """Seconds for which no command is sent after an operator or another client has moved the camera."""
