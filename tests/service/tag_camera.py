"""A camera plug-in that needs calibration, on the virtual clock, whose grey scene has QR tags.

The secret tag is the only magenta in the scene, so that even a few of its pixels are recognizable.
"""

import cv2
import numpy as np
import zxingcpp

from activesearch.camera.driver import build_device_driver
from activesearch.camera.settings import DeviceSettings
from activesearch.clock import VirtualClock
from activesearch.geometry import AngularBox
from activesearch_sim.device.in_process import InProcessDevice
from activesearch_sim.scenes.coast import Coast
from tests.camera.virtual_cameras import build_spec

SECRET_TEXT, NEIGHBOUR_TEXT, PUBLIC_TEXT = "SECRET-7431", "NEIGHBOUR", "PUBLIC"
SECRET_BOX = AngularBox(-14, 0, 8, 8)
_TAGS = (
    (SECRET_TEXT, SECRET_BOX, (90, 0, 90), (255, 170, 255)),
    # The padding of this tag's crop shows the edge of the secret one.
    (NEIGHBOUR_TEXT, AngularBox(-2.5, 0, 15, 15), (0, 0, 0), (255, 255, 255)),
    (PUBLIC_TEXT, AngularBox(15, 0, 10, 10), (0, 0, 0), (255, 255, 255)),
)


def render_tag(text, dark, light, size_px=200):
    """A QR code with a quiet zone of one module."""
    barcode = zxingcpp.create_barcode(text, zxingcpp.BarcodeFormat.QRCode)
    modules = np.pad(np.array(barcode.to_image(add_quiet_zones=False)), 1, constant_values=255)
    image = np.where(modules[..., None], np.uint8(light), np.uint8(dark))
    return cv2.resize(image, (size_px, size_px), interpolation=cv2.INTER_NEAREST)


def count_secret_pixels(image):
    blue, green, red = np.moveaxis(image.astype(int), -1, 0)
    return int((np.minimum(blue, red) - green > 40).sum())


class TagScene(Coast):
    def __init__(self, mount_pan):
        super().__init__()
        self._mount_pan = mount_pan
        self._tags = [
            (angular_box, render_tag(text, dark, light)) for text, angular_box, dark, light in _TAGS
        ]

    def render(self, lens, pose, time=0.0):
        pose = pose._replace(pan=pose.pan + self._mount_pan)
        image = super().render(lens, pose, time)
        for angular_box, tag in self._tags:
            x_signs, y_signs = np.array([-1, 1, -1, 1]), np.array([-1, -1, 1, 1])
            pans, tilts = (
                angular_box.pan + x_signs * angular_box.width / 2,
                angular_box.tilt - y_signs * angular_box.height / 2,
            )
            corners = np.column_stack(lens.to_pixels(pose, pans, tilts)) - 0.5
            if (abs(corners) < 20 * lens.width).all():
                source = (np.column_stack([x_signs, y_signs]) + 1) * len(tag) / 2 - 0.5
                matrix = cv2.getPerspectiveTransform(np.float32(source), np.float32(corners))
                cv2.warpPerspective(tag, matrix, image.shape[1::-1], image, borderMode=cv2.BORDER_TRANSPARENT)
        return image


class TagCameraSettings(DeviceSettings):
    width: int
    mount_pan: float = 0.0
    """The degrees by which the mount is turned to the right."""


def build_camera(width):
    return build_spec(width=width, height=width * 9 // 16, max_zoom=2, timing="fast", aim_error=0.02, fps=10)


def open_device(settings):
    return InProcessDevice(TagScene(settings.mount_pan), build_camera(settings.width), VirtualClock())


def install_plugin(directory):
    """Register the driver `tags` for processes that have `directory` on their PYTHONPATH."""
    metadata_directory = directory / "tag_camera-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: tag-camera\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text(
        f"[activesearch.cameras]\ntags = {__name__}:DRIVER\n"
    )


DRIVER = build_device_driver(TagCameraSettings, open_device)
