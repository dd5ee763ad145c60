"""Calibrates virtual cameras with random parameters, and measures their aim error at maximum zoom.

    python -m benchmarks.calibration [--cameras 20] [--width 640] [--timing typical] [--panorama FILE...]

Each trial converts a random pixel of a wide frame to a direction, and that to a motor position, using only
the calibration. It excludes registration, and the head's own aim error and sway (its repeatability).
"""

import argparse
import asyncio
import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from activesearch import images
from activesearch.camera.autocalibration.procedure import calibrate
from activesearch.camera.calibration import Calibration
from activesearch.clock import VirtualClock
from activesearch.errors import ActiveSearchError
from activesearch.geometry import Array, Lens, Pose, compute_rotation_matrix, compute_separation, to_angles
from activesearch_sim.device.in_process import InProcessDevice
from activesearch_sim.device.specification import CameraSpec
from activesearch_sim.ideal_camera import AIM_ERRORS
from activesearch_sim.scenes.coast import Coast
from activesearch_sim.scenes.rendering import Panorama

TRIAL_COUNT = 200
ERROR_TOLERANCE = 0.1
"""The largest acceptable aim error, as a fraction of the width of a frame at maximum zoom."""


def measure_aim_errors(device: InProcessDevice, calibration: Calibration) -> Array:
    """Return the aim errors of `TRIAL_COUNT` trials, in widths of a frame at maximum zoom."""
    spec, rig, rng = device.spec, calibration.build_rig(), np.random.default_rng(0)
    true_lens, errors = Lens(spec.width, spec.height, spec.hfov), []
    while len(errors) < TRIAL_COUNT:
        wide_pose = rig.limits.clamp(Pose(rng.uniform(-180, 180), rng.uniform(-25, 10)))
        x, y = rng.uniform(0, 1, (2, 1)) * [[rig.lens.width], [rig.lens.height]]
        pan, tilt = rig.lens.to_directions(wide_pose, x, y)
        target_pose = Pose(pan.item(), tilt.item(), rig.lens.max_zoom)
        clamped_pose = rig.limits.clamp(target_pose)._replace(zoom=target_pose.zoom)
        if compute_separation(*clamped_pose[:2], *target_pose[:2]) > 1e-6:
            continue
        # Map the corrected pixel back to the sensor, and from there to its true direction.
        raw_x, raw_y = calibration.optics.to_sensor_pixels(
            x - rig.lens.width / 2, y - rig.lens.height / 2, 1
        )[0]
        ray_x, ray_y = device.sensor.undistort_pixels(raw_x * spec.width / device.sensor.size[0], raw_y, 1)
        rotation = compute_rotation_matrix(spec.to_pose(calibration.to_position(wide_pose)))
        true_direction = to_angles(rotation @ [ray_x, -ray_y, true_lens.get_focal_length()])
        actual_pose = spec.to_pose(calibration.to_position(clamped_pose))
        error_deg = float(compute_separation(*true_direction, *actual_pose[:2]))
        errors.append(error_deg / true_lens.get_fov(spec.max_zoom)[0])
    return np.array(errors)


def create_random_device(
    seed: int, width: int, timing: str = "typical", panorama: Panorama | None = None
) -> InProcessDevice:
    """Return a virtual camera with parameters drawn from `seed`.

    With an odd `seed`, 20% of the wide frame is land and the rest is moving water and sky. Half of the odd
    seeds and half of the even ones add sway.
    """
    spec = replace(CameraSpec.from_seed(seed, width), timing=timing, aim_error=AIM_ERRORS[timing])
    spec = replace(spec, sway=0.05 if seed % 4 > 1 else 0.0)
    max_land_tilt = 0.1 * Lens(spec.width, spec.height, spec.hfov).get_fov()[1]
    scene = panorama or (Coast(seed, (-max_land_tilt, max_land_tilt)) if seed % 2 else Coast(seed))
    return InProcessDevice(scene, spec, VirtualClock())


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", type=int, default=20)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--width", type=int, default=640)
    parser.add_argument("--timing", default="typical", choices=AIM_ERRORS)
    parser.add_argument("--panorama", type=Path, nargs="*", default=[])
    options = parser.parse_args()
    panoramas = [Panorama(images.read(path)) for path in options.panorama] or [None]
    errors_by_camera, max_duration_s = [], 0.0
    print("seed scene sway  camera_s cpu_s  hfov  est.   zoom  est.  horizon  aim_error  p95 within")
    for seed in range(options.first, options.first + options.cameras):
        device = create_random_device(seed, options.width, options.timing, panoramas[seed % len(panoramas)])
        spec, start_time = device.spec, time.process_time()
        scene_name = "photo" if options.panorama else "coast" if seed % 2 else "land"
        row_label = f"{seed:4} {scene_name:5} {spec.sway:4}"
        try:
            calibration = await calibrate(device)
        except ActiveSearchError as error:
            print(row_label, "failed:", error)
            errors_by_camera.append(np.full(TRIAL_COUNT, np.inf))
            continue
        errors = measure_aim_errors(device, calibration)
        errors_by_camera.append(errors)
        max_duration_s = max(max_duration_s, device.clock.now())
        estimated_hfov = 2 * math.degrees(math.atan(0.5 / calibration.optics.focal))
        horizon_error_deg = spec.to_pose(calibration.to_position(Pose())).tilt
        print(
            f"{row_label} {device.clock.now():9.0f} {time.process_time() - start_time:5.1f}",
            f"{spec.hfov:5.1f} {estimated_hfov:5.1f} {spec.max_zoom:6.1f} {calibration.zooms[-1][1]:5.1f}",
            f"{horizon_error_deg:8.2f} {calibration.aim_error:10.2f}",
            f"{np.quantile(errors, 0.95):4.0%} {np.mean(errors < ERROR_TOLERANCE):6.0%}",
            *calibration.notes,
            flush=True,
        )
    pass_fraction = np.mean(np.concatenate(errors_by_camera) < ERROR_TOLERANCE)
    print(
        f"{pass_fraction:.1%} of aims are within {ERROR_TOLERANCE:.0%} of the frame's width; "
        f"the slowest calibration took {max_duration_s:.0f} s"
    )


if __name__ == "__main__":
    asyncio.run(main())
