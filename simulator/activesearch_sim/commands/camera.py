"""`activesearch-sim camera`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from activesearch_sim.arguments import check_finite


def run_camera_command(
    scene_path: Annotated[
        Path | None,
        typer.Argument(
            metavar="IMAGE", help="A still, a panorama or a video. By default, the demo's racking."
        ),
    ] = None,
    hfov: Annotated[
        float, typer.Option(help="IMAGE's horizontal field of view, in degrees; 360 for a panorama.")
    ] = 60.0,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The loopback port; 0 selects a free one.")
    ] = 8899,
    user: Annotated[
        str, typer.Option(help="The user name. The password is $ACTIVESEARCH_CAMERA__PASSWORD, if set.")
    ] = "admin",
    width: Annotated[int, typer.Option(min=320, max=3840, help="The image width, in pixels.")] = 960,
    max_zoom: Annotated[float, typer.Option(min=2, max=40, help="The maximum optical zoom.")] = 10.0,
    timing: Annotated[
        Literal["fast", "typical", "budget"], typer.Option(help="The preset for speeds and aim error.")
    ] = "typical",
    sway: Annotated[float, typer.Option(min=0, max=1, help="The amplitude of mast sway, in degrees.")] = 0.0,
    fps: Annotated[int, typer.Option(min=5, max=60, help="The video's frame rate.")] = 25,
    rtsp: Annotated[
        str | None, typer.Option(help="Also publish video to this rtsp:// URL of a server.")
    ] = None,
    quirk_names: Annotated[
        list[str] | None, typer.Option("--quirk", help="A firmware fault to simulate. Repeatable.")
    ] = None,
    list_quirks: Annotated[bool, typer.Option("--list-quirks", help="Print the quirks, and exit.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the errors and the demo's racking.")] = 0,
) -> None:
    """Serve a virtual ONVIF camera on loopback and print its address. SIGTERM or Ctrl-C stops it."""
    from activesearch_sim.device.quirks import QUIRKS, parse_quirks

    if list_quirks:
        print(*(f"{name:19} {description}" for name, description in QUIRKS.items()), sep="\n")
        return
    quirks = parse_quirks(quirk_names or [])

    import asyncio
    import os
    import signal

    from yarl import URL

    from activesearch.clock import RealClock
    from activesearch.errors import InputError
    from activesearch_sim.device.server import VirtualCamera
    from activesearch_sim.device.specification import CameraSpec
    from activesearch_sim.ideal_camera import AIM_ERRORS
    from activesearch_sim.scenes import rendering, warehouse

    try:
        rtsp_url = URL(rtsp) if rtsp else None
    except ValueError:
        rtsp_url = URL()
    if rtsp_url is not None and (rtsp_url.scheme != "rtsp" or not rtsp_url.host or rtsp_url.path == "/"):
        raise InputError("--rtsp should look like rtsp://127.0.0.1:8554/camera")
    check_finite({"--max-zoom": max_zoom, "--sway": sway})
    scene = (
        rendering.load_scene(scene_path, hfov)
        if scene_path
        else rendering.Still(warehouse.generate_scene(seed)[0], warehouse.HFOV)
    )
    spec = CameraSpec(
        width=width // 2 * 2,
        height=round(width * 9 / 32) * 2,
        hfov=min(hfov, 60.0) if scene_path else warehouse.HFOV,
        max_zoom=max_zoom,
        timing=timing,
        aim_error=AIM_ERRORS[timing],
        sway=sway,
        fps=fps,
        seed=seed,
    ).with_quirks(quirks)
    password = os.environ.get("ACTIVESEARCH_CAMERA__PASSWORD", "")

    async def serve_until_signal() -> None:
        stop_event = asyncio.Event()
        for signal_number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
        async with VirtualCamera(
            scene, spec, RealClock(), port=port, user=user, password=password, rtsp=rtsp_url
        ) as virtual_camera:
            print(virtual_camera.address, flush=True)
            await stop_event.wait()

    asyncio.run(serve_until_signal())


def register(app: typer.Typer) -> None:
    app.command("camera")(run_camera_command)
