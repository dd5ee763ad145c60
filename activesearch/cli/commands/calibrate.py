"""`activesearch calibrate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from activesearch.camera.calibration import Calibration
    from activesearch.camera.device import Device

_CONNECT_RETRY_INTERVAL_S = 1


def calibrate_camera(
    config: Annotated[Path, typer.Argument(help="The camera's TOML file.")],
    keep_existing: Annotated[
        bool, typer.Option("--keep", help="Do nothing if a calibration exists.")
    ] = False,
    connect_timeout_s: Annotated[
        int, typer.Option("--wait", min=0, help="Seconds to retry while the camera is unavailable.")
    ] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the calibration as JSON.")] = False,
) -> None:
    """Measure the camera's axes, lens and timings from its images. Point it at land or buildings first."""
    import asyncio

    from activesearch.camera.calibration import FILE_NAME, load_calibration, save_calibration
    from activesearch.camera.driver import DeviceDriver
    from activesearch.errors import InputError
    from activesearch.service.config import load_config
    from activesearch.service.state_lock import lock_state_directory
    from activesearch.zones.loading import remove_private_landmarks
    from activesearch.zones.zone_file import read_zone_file

    settings = load_config(config)
    driver, state_directory = settings.driver, settings.state_dir
    if not isinstance(driver, DeviceDriver):
        raise InputError(f"{config}: this driver's cameras need no calibration")
    if keep_existing and (state_directory / FILE_NAME).exists():
        calibration = load_calibration(state_directory)
    else:
        with lock_state_directory(state_directory, settings.identity):
            read_zone_file(state_directory)  # Reject a corrupt file before the minutes of measurement.
            device = driver.create_device(settings.camera)
            calibration = asyncio.run(_run_calibration(device, connect_timeout_s))
            calibration = remove_private_landmarks(
                state_directory, calibration, settings.zones, settings.patrol.privacy_margin
            )
            save_calibration(calibration, state_directory)
    if as_json:
        print(calibration.model_dump_json(exclude={"landmarks"}))
    else:
        print(*_format_calibration(calibration), f"Saved in {state_directory / FILE_NAME}", sep="\n")


async def _run_calibration(device: Device, connect_timeout_s: float) -> Calibration:
    from activesearch.camera.autocalibration.procedure import calibrate
    from activesearch.camera.protocol import CameraUnavailable
    from activesearch.cli.progress import create_progress_bar

    deadline = device.clock.now() + connect_timeout_s
    try:
        while device.clock.now() < deadline:
            try:
                await device.connect()
                break
            except CameraUnavailable:
                await device.clock.sleep(_CONNECT_RETRY_INTERVAL_S)
        with create_progress_bar() as progress_bar:
            task_id = progress_bar.add_task("Connecting", total=1)

            def report_progress(stage: str, completed_fraction: float) -> None:
                progress_bar.update(task_id, description=stage, completed=completed_fraction)
                if progress_bar.disable:
                    progress_bar.console.print(f"{completed_fraction:4.0%} {stage}")

            return await calibrate(device, report_progress)
    finally:
        await device.close()


def _format_calibration(calibration: Calibration) -> list[str]:
    rig, optics, camera_timing = calibration.build_rig(), calibration.optics, calibration.pace
    lens, timing = rig.lens, rig.timing
    (min_pan, max_pan), (min_tilt, max_tilt) = rig.limits.pan, rig.limits.tilt
    pan_range = "endless" if rig.limits.endless else f"{min_pan:.0f}° to {max_pan:.0f}°"
    tilt_range = f"{min_tilt:.0f}° to {max_tilt:.0f}°"
    offset_x_px, offset_y_px = round(optics.centre_x * optics.width), round(optics.centre_y * optics.width)
    return [
        f"Camera   {calibration.model}; {calibration.turning} moves, {calibration.zooming} zoom",
        f"Pan      {pan_range}, {calibration.pan.scale:+.1f}° per unit, {timing.pan_speed:.0f}°/s",
        f"Tilt     {tilt_range}, {calibration.tilt.scale:+.1f}° per unit, {timing.tilt_speed:.0f}°/s",
        f"Zoom     {lens.hfov:.1f}° to {lens.get_fov(lens.max_zoom)[0]:.1f}° ({lens.max_zoom:.1f}×), "
        f"centred {offset_x_px:+} and {offset_y_px:+} pixels from the image centre",
        f"Aim      within {calibration.aim_error:.2f}° (one standard deviation)",
        f"Delays   stream {camera_timing.delay_s:.2f} s, focus {camera_timing.focus_s:.2f} s; "
        f"{timing.dwell_s:.2f} s per look",
        *(f"Note     {note}" for note in calibration.notes),
    ]


def register(app: typer.Typer) -> None:
    app.command("calibrate")(calibrate_camera)
