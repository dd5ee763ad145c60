"""The `[patrol]` section of the config."""

import re
from datetime import datetime, time
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field

from activesearch.settings import Settings
from activesearch.zones.zone import DEFAULT_EXTRA_MARGIN_DEG

_TIME_RANGE_PATTERN = re.compile(r"\s*(\d\d?):(\d\d)\s*[-–]\s*(\d\d?):(\d\d)\s*")


def _parse_time_range(text: str) -> tuple[time, time]:
    """Return the start and end of a range such as "22:00-06:30". Raise `ValueError` if it is invalid."""
    if match := _TIME_RANGE_PATTERN.fullmatch(text):
        start_hour, start_minute, end_hour, end_minute = map(int, match.groups())
        is_valid = max(start_hour, end_hour) <= 24 and max(start_minute, end_minute) <= 59
        if is_valid and (start_hour, start_minute) != (end_hour, end_minute):
            return time(start_hour % 24, start_minute), time(end_hour % 24, end_minute)
    raise ValueError(f'{text!r} is not two different times on the 24-hour clock, such as "22:00-06:30"')


def _validate_time_range(text: str) -> str:
    _parse_time_range(text)
    return text


class PatrolSettings(Settings):
    """How the camera's time is scheduled on patrol."""

    home: tuple[float, float] | None = None
    """The pan and tilt that the camera moves to on start and stop. With no `search` zone, the wide view at
    this pose is the search area. By default the first wide view, or pan 0 and tilt 0."""
    wide_every_s: float | None = Field(None, gt=0)
    """The maximum interval between wide frames of a sector. By default 60 s, or more with many sectors."""
    rest_s: float = Field(5.0, ge=0, le=60)
    """The pause between wide frames for the recognizer, and between sectors, while nothing changes."""
    follow_s: float = Field(180.0, ge=0)
    """The minimum interval between zoomed looks at a tracked object that keeps moving."""
    sweep_share: float = Field(0.05, ge=0, le=1)
    """After the first sweep, the fraction of time spent zooming where no change was detected. Each new object
    that a sweep finds adds time."""
    motor_share: float = Field(0.5, gt=0, le=1)
    """The movement budget: the fraction of time that the motors may run. Unused budget accumulates for up to
    ten minutes."""
    quiet_hours: list[Annotated[str, AfterValidator(_validate_time_range)]] = Field(default_factory=list)
    """Times of day, such as `["22:00-06:30"]`, during which the camera stays at `home`."""
    timezone: ZoneInfo | None = None
    """The time zone of `quiet_hours`, such as `"Europe/Oslo"`. By default, the machine's."""
    privacy_margin: float = Field(DEFAULT_EXTRA_MARGIN_DEG, ge=0, le=45)
    """Degrees masked around each privacy zone, in addition to the margin for aim error."""
    max_objects: int = Field(2000, ge=1, le=100_000)
    """The maximum number of tracked objects. Beyond it, further ones are ignored, which is unhealthy."""

    def is_quiet_time(self, timestamp: datetime) -> bool:
        """Return whether `timestamp` lies in `quiet_hours`."""
        local_time = timestamp.astimezone(self.timezone).time()
        return any(_is_in_range(local_time, *_parse_time_range(text)) for text in self.quiet_hours)


def _is_in_range(local_time: time, start: time, end: time) -> bool:
    if start < end:
        return start <= local_time < end
    return local_time >= start or local_time < end  # The range includes midnight.
