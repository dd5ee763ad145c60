"""Creates the camera class that matches a calibration."""

from pathlib import Path

from activesearch.camera.calibrated import CalibratedCamera
from activesearch.camera.calibration import load_calibration
from activesearch.camera.device import Device
from activesearch.camera.settings import DeviceSettings
from activesearch.camera.visual_servo import VisualServoCamera


def create_camera(device: Device, state_directory: Path, settings: DeviceSettings) -> CalibratedCamera:
    """Return a camera for `device` that uses the calibration stored in `state_directory`."""
    calibration = load_calibration(state_directory)
    camera_class = CalibratedCamera if calibration.turning == "absolute" else VisualServoCamera
    return camera_class(device, calibration, state_directory, settings)
