"""The virtual camera's PTZ service."""

import math
import re
from typing import NamedTuple

from activesearch.camera.device import MotorPosition
from activesearch.camera.protocol import CameraUnsupported
from activesearch.clock import Clock
from activesearch_onvif.messages import Element, get_text, parse_number, tptz, tt
from activesearch_sim.device.head import Head

_PAN_TILT_SPACES = "http://www.onvif.org/ver10/tptz/PanTiltSpaces/"
_ZOOM_SPACES = "http://www.onvif.org/ver10/tptz/ZoomSpaces/"
_UNIT_RANGE = -1.0, 1.0


class OperationFault(Exception):
    """The server converts it to a SOAP fault. Its arguments are the subcode and the reason."""


class _Space(NamedTuple):
    """An ONVIF coordinate space. `x` and `y` are its ranges."""

    element_name: str
    uri: str
    x: tuple[float, float] = _UNIT_RANGE
    y: tuple[float, float] | None = _UNIT_RANGE

    def to_xml(self, tag: str | None = None) -> Element:
        ranges = [
            getattr(tt, name)(tt.Min(f"{bounds[0]:G}"), tt.Max(f"{bounds[1]:G}"))
            for name, bounds in (("XRange", self.x), ("YRange", self.y))
            if bounds
        ]
        return getattr(tt, tag or self.element_name)(tt.URI(self.uri), *ranges)


def _rescale(value: float, source: tuple[float, float], target: tuple[float, float]) -> float:
    return target[0] + (value - source[0]) / (source[1] - source[0]) * (target[1] - target[0])


class PtzService:
    """Each capitalised method handles the ONVIF operation of that name."""

    def __init__(self, head: Head, clock: Clock) -> None:
        self._head, self._clock, self._quirks = head, clock, head.spec.quirks
        has_odd_ranges = "odd-ranges" in self._quirks
        generic_space = _Space(
            "AbsolutePanTiltPositionSpace",
            f"{_PAN_TILT_SPACES}PositionGenericSpace",
            (0, 360) if has_odd_ranges else _UNIT_RANGE,
        )
        self._zoom_space = _Space(
            "AbsoluteZoomPositionSpace",
            f"{_ZOOM_SPACES}PositionGenericSpace",
            (-1 if has_odd_ranges else 0, 1),
            None,
        )
        self._pan_tilt_spaces = [generic_space]
        if "degree-space" in self._quirks:
            self._pan_tilt_spaces.insert(
                0,
                _Space(
                    generic_space.element_name,
                    f"{_PAN_TILT_SPACES}SphericalPositionSpace",
                    (-180, 180),
                    (-90, 20),
                ),
            )
        translation_names = ["TranslationGenericSpace"]
        if "fov-move-zooms" in self._quirks:
            translation_names.insert(0, "TranslationSpaceFov")
        self._spaces = [
            *([] if "no-absolute" in self._quirks else [*self._pan_tilt_spaces, self._zoom_space]),
            *(
                _Space("RelativePanTiltTranslationSpace", _PAN_TILT_SPACES + name)
                for name in translation_names
            ),
            _Space("RelativeZoomTranslationSpace", f"{_ZOOM_SPACES}TranslationGenericSpace", y=None),
            _Space("ContinuousPanTiltVelocitySpace", f"{_PAN_TILT_SPACES}VelocityGenericSpace"),
            _Space("ContinuousZoomVelocitySpace", f"{_ZOOM_SPACES}VelocityGenericSpace", y=None),
            _Space("PanTiltSpeedSpace", f"{_PAN_TILT_SPACES}GenericSpeedSpace", (0, 1), None),
            _Space("ZoomSpeedSpace", f"{_ZOOM_SPACES}ZoomGenericSpeedSpace", (0, 1), None),
        ]
        self._max_timeout_s = 2 if "short-timeouts" in self._quirks else 60
        self._timeout_s = 1 if "whole-timeouts" in self._quirks else self._max_timeout_s

    def build_configuration(self, create_element: Element) -> Element:
        """Return the PTZ configuration, as the element that `create_element` makes."""
        zoom = self._zoom_space._replace(
            x=(self._zoom_space.x[0], _rescale(self._head.max_position.zoom, (0, 1), self._zoom_space.x))
        )
        limits = self._pan_tilt_spaces[-1]
        if "infinite-limits" in self._quirks:
            limits = limits._replace(x=(-math.inf, math.inf), y=(-0.5, math.inf))
        return create_element(
            tt.Name("PTZ"),
            tt.UseCount("1"),
            tt.NodeToken("node"),
            tt.DefaultPTZTimeout(f"PT{self._timeout_s}S"),
            tt.PanTiltLimits(limits.to_xml("Range")),
            tt.ZoomLimits(zoom.to_xml("Range")),
            token="ptz",
        )

    def GetConfigurations(self, request: Element) -> list[Element]:
        return [self.build_configuration(tptz.PTZConfiguration)]

    def GetConfigurationOptions(self, request: Element) -> list[Element]:
        spaces = tt.Spaces(*(space.to_xml() for space in self._spaces))
        timeout_range = tt.PTZTimeout(tt.Min("PT1S"), tt.Max(f"PT{self._max_timeout_s}S"))
        return [tptz.PTZConfigurationOptions(spaces, timeout_range)]

    def GetNodes(self, request: Element) -> list[Element]:
        spaces = tt.SupportedPTZSpaces(*(space.to_xml() for space in self._spaces))
        return [tptz.PTZNode(spaces, tt.MaximumNumberOfPresets("0"), tt.HomeSupported("false"), token="node")]

    def GetStatus(self, request: Element) -> list[Element]:
        now, space = self._clock.now(), self._pan_tilt_spaces[0]
        position = self._head.get_reported_position(now)
        x, y = (
            _rescale(position.pan, _UNIT_RANGE, space.x),
            _rescale(position.tilt, _UNIT_RANGE, space.y or _UNIT_RANGE),
        )
        zoom = tt.Zoom(
            x=f"{_rescale(position.zoom, (0, 1), self._zoom_space.x):.6f}", space=self._zoom_space.uri
        )
        status = tptz.PTZStatus(tt.Position(tt.PanTilt(x=f"{x:.6f}", y=f"{y:.6f}", space=space.uri), zoom))
        if "no-move-status" not in self._quirks:
            is_moving = "stuck-moving" in self._quirks or self._head.is_busy(now)
            status.append(
                tt.MoveStatus(*(axis("MOVING" if is_moving else "IDLE") for axis in (tt.PanTilt, tt.Zoom)))
            )
        if "no-error-error" in self._quirks:
            status.append(tt.Error("NO error"))
        status.append(tt.UtcTime(f"{self._clock.utc():%Y-%m-%dT%H:%M:%SZ}"))
        return [status]

    def AbsoluteMove(self, request: Element) -> list[Element]:
        pan_tilt = zoom = None
        if (element := request.find("Position/PanTilt")) is not None:
            space = next(
                (space for space in self._pan_tilt_spaces if space.uri == element.get("space", space.uri)),
                None,
            )
            if space is None:
                raise OperationFault("InvalidArgVal", "The space is not supported")
            pan_tilt = (
                _rescale(_parse_attribute(element, "x"), space.x, _UNIT_RANGE),
                _rescale(_parse_attribute(element, "y"), space.y or _UNIT_RANGE, _UNIT_RANGE),
            )
        if (element := request.find("Position/Zoom")) is not None:
            zoom = _rescale(_parse_attribute(element, "x"), self._zoom_space.x, (0, 1))
        if (
            max(map(abs, pan_tilt or (0,))) > 1 + 1e-6
            or not -1e-6 <= (zoom or 0) <= self._head.max_position.zoom + 1e-6
        ):
            raise OperationFault("InvalidArgVal", "The requested position is out of bounds")
        try:
            self._head.move_to(self._clock.now(), pan_tilt, zoom)
        except CameraUnsupported as error:
            raise OperationFault("ActionNotSupported", str(error)) from None
        return []

    def RelativeMove(self, request: Element) -> list[Element]:
        step = _parse_vector(request, "Translation")
        if any(element.get("space", "").endswith("Fov") for element in request.iter("PanTilt")):
            step = MotorPosition(zoom=step.pan)
        self._head.move_by(self._clock.now(), step)
        return []

    def ContinuousMove(self, request: Element) -> list[Element]:
        timeout = re.fullmatch(r"PT(\d{1,6}(\.\d+)?)S", get_text(request, "Timeout"))
        if timeout and timeout[2] and "whole-timeouts" in self._quirks:
            raise ConnectionResetError
        if timeout and float(timeout[1]) > self._max_timeout_s:
            raise OperationFault("InvalidArgVal", "The timeout is outside the supported range")
        velocity = _parse_vector(request, "Velocity").clamp(MotorPosition(-1, -1, -1), MotorPosition(1, 1, 1))
        self._head.move_continuous(
            self._clock.now(), velocity, float(timeout[1]) if timeout else self._timeout_s
        )
        return []

    def Stop(self, request: Element) -> list[Element]:
        self._head.stop(self._clock.now())
        return []


def _parse_attribute(element: Element | None, name: str) -> float:
    value = 0.0 if element is None else parse_number(element.get(name))
    if value is None:
        raise OperationFault("InvalidArgVal", f"The attribute {name} is not a number")
    return value


def _parse_vector(request: Element, name: str) -> MotorPosition:
    pan_tilt = request.find(f"{name}/PanTilt")
    return MotorPosition(
        _parse_attribute(pan_tilt, "x"),
        _parse_attribute(pan_tilt, "y"),
        _parse_attribute(request.find(f"{name}/Zoom"), "x"),
    )
