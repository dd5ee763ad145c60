"""Starts ipycam, runs a command, then prints the mean brightness of a left and a right view.

ipycam binds every interface and joins multicast, so run this only in a network namespace.
"""

import asyncio
import json
import subprocess
import sys

import numpy as np
from ipycam import CameraConfig, IPCamera

from activesearch.service.config import load_config

GRADIENT_IMAGE = np.linspace(0, 255, 640, dtype=np.uint8)[None, :, None].repeat(360, 0).repeat(3, 2)


async def measure_brightness(camera):
    config = load_config("camera.toml", {"ACTIVESEARCH_CAMERA__FRAMES": "snapshots"})
    device, brightnesses = config.driver.create_device(config.camera), []
    await device.connect()
    for pan in -0.8, 0.8:
        await device.move_to((pan, 0), 0.8)
        camera.stream(GRADIENT_IMAGE)
        brightnesses.append((await device.read_image(device.clock.now())).image.mean())
    await device.close()
    return brightnesses


if __name__ == "__main__":
    ip_camera = IPCamera(CameraConfig(main_width=640, main_height=360, local_ip="127.0.0.1"))
    ip_camera.start()
    subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, check=True)
    print(json.dumps(asyncio.run(measure_brightness(ip_camera))))
    ip_camera.stop()
