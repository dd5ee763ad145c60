"""The result of `activesearch calibrate`, its file, and conversion of directions between calibrations."""

import json
import math
from collections.abc import Callable
from datetime import datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field, NonNegativeFloat, ValidationError, model_validator
from scipy.interpolate import PchipInterpolator

from activesearch import files
from activesearch.camera.device import MotorPosition, MoveMode
from activesearch.camera.landmarks import Landmarks
from activesearch.camera.motor_controller import PAN_TILT_S_PER_UNIT, ZOOM_S_PER_UNIT
from activesearch.camera.optics import Optics
from activesearch.camera.protocol import CameraUnsupported
from activesearch.camera.timing import CameraTiming
from activesearch.errors import get_first_issue
from activesearch.geometry import Array, Limits, Pose, Rig, Timing, to_angles, to_rays, wrap_angle

FORMAT = 1
FILE_NAME = "calibration.json"
_HISTORY_DIRECTORY_NAME = "calibrations"
_CALIBRATE_HINT = "run `activesearch calibrate`"
_ZOOM_CURVE_SAMPLE_COUNT = 2000

DirectionTransform = Callable[[float, float], tuple[float, float]]
"""Maps (pan, tilt) in one calibration to (pan, tilt) in another, in degrees."""


class Axis(BaseModel, frozen=True, allow_inf_nan=False):
    """A pan or tilt axis: degrees = `scale` × device units + `offset`, from `low` to `high` degrees."""

    scale: float
    offset: float
    low: float
    high: float
    coast: float = 0.0
    """The overshoot of a relative or timed move, in degrees."""

    def to_degrees(self, units: float) -> float:
        return self.scale * units + self.offset

    def to_units(self, degrees: float) -> float:
        return (degrees - self.offset) / self.scale

    def compute_relative_move(self, angle_deg: float) -> float:
        """Return the relative move, in device units, that turns closest to `angle_deg` after coasting."""
        return math.copysign(max(abs(angle_deg) - self.coast, 0), angle_deg) / self.scale


class Calibration(BaseModel, frozen=True, allow_inf_nan=False):
    """The mapping from a camera's device units to degrees and seconds. The field names are stored keys."""

    format: Literal[1] = 1
    id: Annotated[str, Field(pattern=r"^\w+$")]
    made: datetime
    """The creation time."""
    model: str
    turning: MoveMode
    """The move mode for pan and tilt."""
    zooming: MoveMode
    """The move mode for zoom."""
    pan: Axis
    tilt: Axis
    zooms: Annotated[list[tuple[float, float]], Field(min_length=2)]
    """The zoom curve: pairs of zoom position and magnification, up to the optical limit."""
    aim_error: NonNegativeFloat
    """The standard deviation of the pointing error per axis, in degrees."""
    optics: Optics
    pace: CameraTiming
    notes: list[str] = []
    """Messages for the user, such as why a move mode was rejected."""
    landmarks: str = ""
    """`reference_landmarks`, in base64."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if not (self.pan.scale and self.tilt.scale):
            raise ValueError(f"pan.scale={self.pan.scale} and tilt.scale={self.tilt.scale} must not be 0")
        if not (np.diff(self.zooms, axis=0) > 0).all():
            raise ValueError("zooms must be strictly increasing in both position and magnification")
        Landmarks.from_base64(self.landmarks)
        return self

    @cached_property
    def reference_landmarks(self) -> Landmarks:
        """The landmarks that were visible during calibration."""
        return Landmarks.from_base64(self.landmarks)

    def with_landmarks(self, landmarks: Landmarks) -> Self:
        """Return a copy with other `landmarks`. `model_copy` would keep the cached `reference_landmarks`."""
        return self.model_validate(self.model_dump() | {"landmarks": landmarks.to_base64()})

    @cached_property
    def _zoom_table(self) -> tuple[Array, Array]:
        """Zoom positions and magnifications, densely interpolated from `zooms`."""
        positions, magnifications = np.transpose(self.zooms)
        dense_positions = np.linspace(positions[0], positions[-1], _ZOOM_CURVE_SAMPLE_COUNT)
        return dense_positions, PchipInterpolator(positions, magnifications)(dense_positions)

    def to_position(self, pose: Pose) -> MotorPosition:
        """Return the motor position for a reachable `pose`."""
        positions, magnifications = self._zoom_table
        zoom_position = float(np.interp(pose.zoom, magnifications, positions))
        return MotorPosition(self.pan.to_units(pose.pan), self.tilt.to_units(pose.tilt), zoom_position)

    def to_pose(self, position: MotorPosition) -> Pose:
        magnification = float(np.interp(position.zoom, *self._zoom_table))
        return Pose(self.pan.to_degrees(position.pan), self.tilt.to_degrees(position.tilt), magnification)

    def build_rig(self, max_zoom: float | None = None) -> Rig:
        """Return the planner's model of the camera, with magnification limited to `max_zoom`."""
        timing = self.pace
        max_zoom = min(max_zoom or math.inf, self.zooms[-1][1])
        pan_speed, tilt_speed, zoom_speed = timing.speeds
        if self.turning == "continuous":
            pan_speed = tilt_speed = 1 / PAN_TILT_S_PER_UNIT
        if self.zooming == "continuous":
            zoom_speed = 1 / ZOOM_S_PER_UNIT
        full_zoom_s = (self.to_position(Pose(zoom=max_zoom)).zoom - self.zooms[0][0]) / zoom_speed
        dwell_s = timing.command_s + timing.delay_s + (timing.focus_s + timing.refocus_s) / 2
        if self.turning != "absolute":  # Visual servoing zooms out, corrects its direction and zooms in.
            dwell_s = 4 * dwell_s + full_zoom_s
        look_timing = Timing(
            abs(self.pan.scale) * pan_speed,
            abs(self.tilt.scale) * tilt_speed,
            full_zoom_s / max(math.log(max_zoom), 0.01),
            dwell_s,
        )
        limits = Limits((self.pan.low, self.pan.high), (self.tilt.low, self.tilt.high), timing.endless)
        return Rig(self.optics.build_lens(max_zoom), look_timing, limits, self.aim_error)


def save_calibration(calibration: Calibration, state_directory: Path) -> Path:
    """Write `calibration` as the current one, and return its path.

    A copy is stored under its id, for converting the directions that refer to it.
    """
    current_path = state_directory / FILE_NAME
    for path in state_directory / _HISTORY_DIRECTORY_NAME / f"{calibration.id}.json", current_path:
        files.write_atomic(path, calibration.model_dump_json(indent=2).encode())
    return current_path


def load_calibration(state_directory: Path) -> Calibration:
    """Return the current calibration. Raise `CameraUnsupported` if it is missing or invalid."""
    if not (state_directory / FILE_NAME).exists():
        raise CameraUnsupported(f"the camera has no calibration in {state_directory}; {_CALIBRATE_HINT}")
    return read_calibration(state_directory / FILE_NAME)


def read_calibration(path: Path) -> Calibration:
    """Parse the file at `path`. Raise `CameraUnsupported` if it is corrupt or has a newer format."""
    try:
        fields = json.loads(path.read_bytes())
        version = fields.get("format") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise CameraUnsupported(
                f"{path} has format {version}; upgrade activesearch (this version reads format {FORMAT}), "
                f"or {_CALIBRATE_HINT}"
            )
        return Calibration.model_validate(fields)
    except ValidationError as error:
        reason = str(get_first_issue(error))
    except (ValueError, RecursionError) as error:
        reason = f"not JSON: {error}"
    raise CameraUnsupported(f"{path} is corrupt ({reason}); {_CALIBRATE_HINT}")


class Conversion(NamedTuple):
    """A conversion of directions between two calibrations."""

    convert: DirectionTransform
    is_verified: bool
    """Whether landmarks support it. If only motor positions do, it is wrong after the mount has moved."""


def find_conversion(state_directory: Path, old_id: str, new: Calibration) -> Conversion | None:
    """Return the conversion from calibration `old_id` to `new`, or None if there is none.

    Landmarks common to both are preferred, because they remain valid if the mount has moved.
    """
    if old_id == new.id:
        return Conversion(lambda pan, tilt: (pan, tilt), is_verified=True)
    try:
        old = read_calibration(state_directory / _HISTORY_DIRECTORY_NAME / f"{Path(old_id).name}.json")
    except OSError, CameraUnsupported:
        return None

    def convert_by_landmarks(pan: float, tilt: float) -> tuple[float, float]:
        new_pan, new_tilt = to_angles(matrix @ to_rays(pan, tilt))
        return float(new_pan), float(new_tilt)

    def convert_by_motor_position(pan: float, tilt: float) -> tuple[float, float]:
        new_pan = new.pan.to_degrees(old.pan.to_units(wrap_angle(pan)))
        return wrap_angle(new_pan), new.tilt.to_degrees(old.tilt.to_units(tilt))

    if (matrix := old.reference_landmarks.estimate_rotation_to(new.reference_landmarks)) is not None:
        return Conversion(convert_by_landmarks, is_verified=True)
    has_same_signs = old.pan.scale * new.pan.scale > 0 and old.tilt.scale * new.tilt.scale > 0
    if has_same_signs and old.turning == new.turning == "absolute":
        return Conversion(convert_by_motor_position, is_verified=False)
    return None


class CalibrationHistory:
    """Cached conversions from the calibrations in `state_directory` to `current`. It writes nothing."""

    def __init__(self, state_directory: Path, current: Calibration | None) -> None:
        self._find_conversion = cache(
            lambda old_id: find_conversion(state_directory, old_id, current) if current else None
        )

    def is_verified(self, old_id: str) -> bool:
        """Return whether landmarks support the conversion from `old_id`."""
        conversion = self._find_conversion(old_id)
        return conversion is not None and conversion.is_verified

    def convert_direction(self, old_id: str, pan: float, tilt: float) -> tuple[float, float] | None:
        conversion = self._find_conversion(old_id)
        return conversion.convert(pan, tilt) if conversion else None
