"""`activesearch check`"""

import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from activesearch.camera.protocol import CheckResult
    from activesearch.service.config import Config

_MAX_LISTED_LABELS = 6


def check_setup(
    config: Annotated[Path, typer.Argument(help="The camera's TOML file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON line per step.")] = False,
) -> None:
    """Test the login, the stream, a real move, the calibration and the worker, and suggest fixes."""
    import asyncio

    from activesearch.service.config import load_config
    from activesearch.service.state_lock import lock_state_directory

    settings = load_config(config)
    with lock_state_directory(settings.state_dir, settings.identity):
        if not asyncio.run(_print_results(settings, as_json=as_json)):
            raise typer.Exit(1)


async def _print_results(config: Config, *, as_json: bool) -> bool:
    """Print the result of each check as it completes, and return whether all passed."""
    import json
    from dataclasses import asdict

    all_passed = True
    async for result in _run_checks(config):
        verdict = "ok" if result.ok else "FAILED"
        line = f"{verdict:6} {result.step:11} {result.seconds:5.1f} s  {result.detail}"
        print(json.dumps(asdict(result)) if as_json else line, flush=True)
        all_passed &= result.ok
    return all_passed


async def _run_checks(config: Config) -> AsyncIterator[CheckResult]:
    from activesearch.camera.protocol import CheckResult
    from activesearch.errors import ActiveSearchError

    camera_passed = True
    async for result in config.driver.diagnose(config.camera, config.state_dir):
        camera_passed &= result.ok
        yield result
    checks = [("coverage", _check_coverage)] if camera_passed else []
    for name, run_check in [*checks, ("worker", _check_worker)]:
        start_time = time.monotonic()
        try:
            passed, detail = True, await run_check(config)
        except ActiveSearchError as error:
            passed, detail = False, str(error)
        yield CheckResult(name, passed, detail, time.monotonic() - start_time)


async def _check_coverage(config: Config) -> str:
    """Return the duration of a wide scan, and of a sweep of the search area at maximum zoom."""
    from activesearch.scheduling.sectors import compute_sector_layout

    camera = await config.driver.open_camera(config.camera, config.state_dir)
    await camera.close()
    layout = compute_sector_layout(camera.rig, config.patrol, config.zones)
    sweep_minutes = layout.max_zoom_sweep_s / 60
    sweep_duration = f"{sweep_minutes:.0f} min" if sweep_minutes < 120 else f"{sweep_minutes / 60:.1f} h"
    views = f"{layout.sector_count} wide {'views' if layout.sector_count > 1 else 'view'}"
    return f"{views} in {layout.wide_scan_s:.0f} s; a full sweep at maximum zoom takes {sweep_duration}"


async def _check_worker(config: Config) -> str:
    """Start or connect to the workers, and return the target labels and the latency on a blank frame."""
    import numpy as np

    from activesearch.geometry import Pose
    from activesearch.recognize.labels import resolve_labels
    from activesearch.recognize.pool import WorkerPool
    from activesearch.recognize.protocol import Look

    blank_look = Look(0, np.full((720, 1280, 3), 128, np.uint8), Pose(), 60.0, config.name)
    async with WorkerPool(config.recognizer) as pool:
        labels = resolve_labels(pool.needs, config.search.targets) or pool.needs.labels
        start_time = time.monotonic()
        await pool.request_detections(blank_look)
        label_summary = ", ".join(labels) if len(labels) <= _MAX_LISTED_LABELS else f"{len(labels)} labels"
        return f"finds {label_summary}; a blank frame took {time.monotonic() - start_time:.2f} s"


def register(app: typer.Typer) -> None:
    app.command("check")(check_setup)
