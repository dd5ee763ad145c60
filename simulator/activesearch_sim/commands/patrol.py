"""`activesearch-sim patrol`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from activesearch.errors import InputError
from activesearch.files import check_writable
from activesearch_sim.arguments import (
    NoReport,
    SimulationArguments,
    add_simulation_arguments,
    check_finite,
    check_report_path,
)


@add_simulation_arguments
def run_patrol_command(
    scene_path: Annotated[
        Path, Argument(metavar="SCENE", help="An image, a video or a MOTChallenge directory.")
    ],
    arguments: SimulationArguments,
    duration_s: Annotated[
        float | None,
        Option(
            "--seconds", min=1, help="The camera time to run for.  [default: a whole video; 240 for an image]"
        ),
    ] = None,
    min_px: Annotated[
        float | None,
        Option(
            min=1, help="The smallest size that the oracle reports.  [default: minPx of seqinfo.ini, or 32]"
        ),
    ] = None,
    miss_probability: Annotated[
        float | None, Option("--miss", min=0, max=1, help="The probability that the oracle misses a target.")
    ] = None,
    jitter: Annotated[
        float | None,
        Option(
            min=0, max=1, help="The standard deviation of the oracle's boxes, as a fraction of their size."
        ),
    ] = None,
    trace_path: Annotated[
        Path | None, Option("--trace", help="Write every look and event to this file, as JSON lines.")
    ] = None,
    report_path: Annotated[Path, Option("--report", help="The HTML report.")] = Path(
        "activesearch-patrol.html"
    ),
    no_report: NoReport = False,
    as_json: Annotated[bool, Option("--json", help="Print the metrics as JSON.")] = False,
) -> None:
    """Patrol a scene as the daemon does, on a virtual clock. With labels, score the captures and events."""
    import asyncio

    from activesearch_sim.evaluation.patrol_result import PatrolResult
    from activesearch_sim.patrol import configure_oracle, load_scenario, report_patrol, run_patrol
    from activesearch_sim.simulation import open_simulator

    check_finite(
        {"--seconds": duration_s, "--min-px": min_px, "--miss": miss_probability, "--jitter": jitter}
    )
    _check_trace_path(trace_path, scene_path, arguments.labels_path)
    if not no_report:
        check_report_path(report_path)
    scenario = load_scenario(scene_path, arguments.labels_path, arguments.hfov)
    options = arguments.build_options(
        has_ground_truth=bool(scenario.labels), max_seconds=scenario.resolve_duration(duration_s)
    )
    options = configure_oracle(options, scenario, min_px, {"miss": miss_probability, "jitter": jitter})

    async def patrol_scene() -> PatrolResult:
        async with open_simulator(options) as simulator:
            return await run_patrol(simulator, scenario, min_px, keep_images=not no_report)

    report_patrol(asyncio.run(patrol_scene()), trace_path, None if no_report else report_path, as_json)


def _check_trace_path(trace_path: Path | None, scene_path: Path, labels_path: Path | None) -> None:
    """Raise `InputError` if `trace_path` is not writable, or is the scene or a label file."""
    check_writable(trace_path)
    input_paths = [
        scene_path,
        labels_path,
        *(scene_path / name for name in ("seqinfo.ini", "gt.txt", "gt/gt.txt")),
    ]
    if trace_path and trace_path.resolve() in {path.resolve() for path in input_paths if path}:
        raise InputError(f"--trace {trace_path} would overwrite an input file")


def register(app: Typer) -> None:
    app.command("patrol")(run_patrol_command)
