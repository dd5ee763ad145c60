"""The `onvif` entry point in the group `activesearch.cameras`."""

from activesearch.camera.driver import build_device_driver
from activesearch_onvif.device import OnvifDevice
from activesearch_onvif.discovery import discover_cameras
from activesearch_onvif.settings import OnvifSettings

DRIVER = build_device_driver(OnvifSettings, OnvifDevice, discover_cameras)
