"""ONVIF PTZ coordinate spaces, and conversion between them and normalised motor positions."""

from dataclasses import dataclass
from typing import NamedTuple

from activesearch.camera.device import Capabilities, MotorPosition, MoveMode
from activesearch_onvif.messages import Element, get_text, iterate_elements, parse_number

_GENERIC_SUFFIXES = ("GenericSpace",)
_DEGREE_SUFFIXES = (
    "SphericalPositionSpace",
    "SphericalPositionSpaceDegrees",
    "SphericalTranslationSpaceDegrees",
)
_MIN_POSITION_FRACTION, _MAX_POSITION_FRACTION = -0.01, 1.01
"""A reported position outside these fractions of its range is invalid."""


class AxisRange(NamedTuple):
    low: float
    high: float

    def from_fraction(self, fraction: float) -> float:
        """Return the value at `fraction` of the range, clamped to the range."""
        return min(max(self.low + fraction * (self.high - self.low), self.low), self.high)

    def to_fraction(self, value: float) -> float:
        """Return `value` as a fraction of the range, without clamping."""
        return (value - self.low) / (self.high - self.low)


class CoordinateSpace(NamedTuple):
    """A space's URI and ranges. In a one-dimensional space, such as zoom, `y` equals `x`."""

    uri: str
    x: AxisRange
    y: AxisRange


def _parse_bounds(parent: Element | None, tag: str) -> tuple[float | None, float | None]:
    """Return the `Min` and `Max` of the child `tag`. Each is None if it is missing or infinite."""
    return parse_number(get_text(parent, f"{tag}/Min")), parse_number(get_text(parent, f"{tag}/Max"))


def _parse_range(parent: Element, tag: str) -> AxisRange | None:
    low, high = _parse_bounds(parent, tag)
    return AxisRange(low, high) if low is not None and high is not None and low < high else None


def _parse_spaces(reply: Element | None, tag: str, *suffix_groups: tuple[str, ...]) -> list[CoordinateSpace]:
    """Return the valid `tag` spaces in `reply` whose URI ends as in one of `suffix_groups`, in that order."""
    spaces = [
        CoordinateSpace(get_text(element, "URI"), x_range, _parse_range(element, "YRange") or x_range)
        for element in iterate_elements(reply, f".//{tag}")
        if (x_range := _parse_range(element, "XRange"))
    ]
    return [space for suffixes in suffix_groups for space in spaces if space.uri.endswith(suffixes)]


def _read_limit_fractions(limits: Element | None, tag: str, axis_range: AxisRange) -> tuple[float, float]:
    """Return the limits in the child `tag` as fractions of `axis_range`.

    -INF, +INF or a missing value disables that end. An empty interval disables both.
    """
    low, high = _parse_bounds(limits, tag)
    low = 0.0 if low is None else max(axis_range.to_fraction(low), 0.0)
    high = 1.0 if high is None else min(axis_range.to_fraction(high), 1.0)
    return (low, high) if high - low > 1e-9 else (0.0, 1.0)


def _list_modes(spaces_by_mode: dict[MoveMode, list[CoordinateSpace]]) -> tuple[MoveMode, ...]:
    return tuple(mode for mode, spaces in spaces_by_mode.items() if spaces)


@dataclass(frozen=True)
class PtzSpaces:
    """The usable coordinate spaces for each move parameter, in order of preference."""

    pan_tilt_position: list[CoordinateSpace]
    zoom_position: list[CoordinateSpace]
    pan_tilt_translation: list[CoordinateSpace]
    pan_tilt_velocity: list[CoordinateSpace]
    zoom_velocity: list[CoordinateSpace]
    pan_tilt_speed: list[CoordinateSpace]
    zoom_speed: list[CoordinateSpace]

    @classmethod
    def from_reply(cls, reply: Element | None) -> PtzSpaces:
        """Parse a GetConfigurationOptions or GetNodes `reply`.

        Generic spaces come first, then those in degrees. Field-of-view spaces are omitted, because many
        cameras implement them incorrectly.
        """
        move_suffixes, speed_suffixes = (_GENERIC_SUFFIXES, _DEGREE_SUFFIXES), ("GenericSpeedSpace",)
        return cls(
            pan_tilt_position=_parse_spaces(reply, "AbsolutePanTiltPositionSpace", *move_suffixes),
            zoom_position=_parse_spaces(reply, "AbsoluteZoomPositionSpace", *move_suffixes),
            pan_tilt_translation=_parse_spaces(reply, "RelativePanTiltTranslationSpace", *move_suffixes),
            pan_tilt_velocity=_parse_spaces(reply, "ContinuousPanTiltVelocitySpace", *move_suffixes),
            zoom_velocity=_parse_spaces(reply, "ContinuousZoomVelocitySpace", *move_suffixes),
            pan_tilt_speed=_parse_spaces(reply, "PanTiltSpeedSpace", speed_suffixes),
            zoom_speed=_parse_spaces(reply, "ZoomSpeedSpace", speed_suffixes),
        )

    def build_capabilities(self, model_name: str, ptz_configuration: Element | None) -> Capabilities:
        """Return the move modes that these spaces allow, with the limits in `ptz_configuration`."""
        min_position, max_position = [-1.0, -1.0, 0.0], [1.0, 1.0, 1.0]
        axes = (
            ("PanTiltLimits", self.pan_tilt_position, "x"),
            ("PanTiltLimits", self.pan_tilt_position, "y"),
            ("ZoomLimits", self.zoom_position, "x"),
        )
        for index, (tag, spaces, axis) in enumerate(axes):
            limits = next(iterate_elements(ptz_configuration, f"{tag}/Range"), None)
            if space := next((space for space in spaces if space.uri == get_text(limits, "URI")), None):
                fractions = _read_limit_fractions(limits, f"{axis.upper()}Range", getattr(space, axis))
                full_range = AxisRange(min_position[index], max_position[index])
                min_position[index], max_position[index] = map(full_range.from_fraction, fractions)
        pan_tilt_modes = _list_modes(
            {
                "absolute": self.pan_tilt_position,
                "relative": self.pan_tilt_translation,
                "continuous": self.pan_tilt_velocity,
            }
        )
        zoom_modes = _list_modes({"absolute": self.zoom_position, "continuous": self.zoom_velocity})
        return Capabilities(
            model_name, pan_tilt_modes, zoom_modes, MotorPosition(*min_position), MotorPosition(*max_position)
        )

    def parse_position(self, status: Element | None) -> MotorPosition | None:
        """Return the position in the GetStatus reply `status`.

        Return None if an axis is missing, in an unusable space, or outside the range of its space.
        """
        fractions = []
        for tag, spaces, axes in ("PanTilt", self.pan_tilt_position, "xy"), ("Zoom", self.zoom_position, "x"):
            element = next(iterate_elements(status, f".//Position/{tag}"), None)
            if element is None:
                return None
            matches = [space for space in spaces if element.get("space", space.uri).strip() == space.uri]
            for axis in axes:
                if not matches or (value := parse_number(element.get(axis))) is None:
                    return None
                fractions.append(getattr(matches[0], axis).to_fraction(value))
        if not all(_MIN_POSITION_FRACTION <= fraction <= _MAX_POSITION_FRACTION for fraction in fractions):
            return None
        pan_fraction, tilt_fraction, zoom_fraction = fractions
        return MotorPosition(2 * pan_fraction - 1, 2 * tilt_fraction - 1, zoom_fraction)
