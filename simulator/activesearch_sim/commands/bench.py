"""`activesearch-sim bench`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option, Typer

from activesearch_sim.dataset_options import DatasetPaths, Features, Hfov, MaxZoom, SensorWidth


def run_bench_command(
    dataset_paths: DatasetPaths,
    features: Features = "learnt",
    policy: Annotated[
        Literal["vsle", "static", "paper", "flnn", "random", "raster", "pyramid"],
        Option(case_sensitive=False, help="The policy that selects the views."),
    ] = "vsle",
    keep_memory: Annotated[bool, Option("--warm", help="Keep the site memory from image to image.")] = False,
    is_unnamed: Annotated[
        bool, Option("--unnamed", help="Withhold the label's name from the search.")
    ] = False,
    trace_path: Annotated[
        Path | None, Option("--trace", help="Write every look to this file, as JSON lines.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the metrics as JSON.")] = False,
    html_path: Annotated[
        Path | None, Option("--html", help="Also write the table and curves to this page.")
    ] = None,
    model_path: Annotated[
        Path | None, Option("--fitted", help="Use this output of `activesearch-sim train` or `fit`.")
    ] = None,
    has_delayed_results: Annotated[
        bool, Option("--late/--no-late", help="Apply each result after the next view is selected.")
    ] = True,
    miss_probability: Annotated[
        float, Option("--miss", min=0, max=1, help="The probability that the oracle misses a target.")
    ] = 0,
    false_alarm_probability: Annotated[
        float, Option("--false-alarm", min=0, max=1, help="The probability of a false hit per look.")
    ] = 0,
    aim_error: Annotated[
        float, Option(min=0, max=5, help="The standard deviation of the aim, in degrees.")
    ] = 0,
    hfov: Hfov = 60,
    sensor_width: SensorWidth = 640,
    max_zoom: MaxZoom = 10,
    timing: Annotated[
        Literal["fast", "typical", "budget"], Option(help="The camera's timing preset.")
    ] = "typical",
    seed: Annotated[int, Option(min=0, help="Seeds the noise and the random policy.")] = 0,
) -> None:
    """Measure the speed-up of the search over a guard tour, on labelled images."""
    from activesearch.planning.settings import SearchSettings
    from activesearch_sim.bench.benchmark import OutputOptions, run_benchmark
    from activesearch_sim.bench.tasks import BenchmarkConfig

    config = BenchmarkConfig(
        hfov=hfov,
        sensor_width=sensor_width,
        max_zoom=max_zoom,
        timing=timing,
        aim_error=aim_error,
        miss_probability=miss_probability,
        false_alarm_probability=false_alarm_probability,
        has_delayed_results=has_delayed_results,
        seed=seed,
        is_unnamed=is_unnamed,
    )
    settings = SearchSettings(features=features, fitted=model_path and model_path.resolve())
    run_benchmark(
        dataset_paths, policy, settings, config, keep_memory, OutputOptions(trace_path, html_path, as_json)
    )


def register(app: Typer) -> None:
    app.command("bench")(run_bench_command)
