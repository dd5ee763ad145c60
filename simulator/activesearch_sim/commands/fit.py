"""`activesearch-sim fit`"""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from activesearch.errors import InputError
from activesearch_sim.dataset_options import DatasetPaths, Hfov, MaxZoom, SensorWidth


def run_fit_command(
    dataset_paths: DatasetPaths,
    output_path: Annotated[Path | None, Option("--out", help="Write the fitted model to this file.")] = None,
    cross_validate: Annotated[
        bool, Option("--cross-validate", help="Instead, run the benchmark with each camera held out in turn.")
    ] = False,
    features: Annotated[str, Option(help="classic, or deep, which needs `activesearch models`.")] = "classic",
    excluded_cameras: Annotated[
        list[str] | None, Option("--without", metavar="CAMERA", help="Exclude this camera. Repeatable.")
    ] = None,
    trace_path: Annotated[
        Path | None, Option("--trace", help="Write every cross-validated look to this file.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    hfov: Hfov = 60,
    sensor_width: SensorWidth = 640,
    max_zoom: MaxZoom = 10,
) -> None:
    """Fit the prior and the kernel to labelled images."""
    if bool(output_path) == cross_validate or (output_path and trace_path):
        raise InputError("give either --out FILE, or --cross-validate with an optional --trace FILE")
    from activesearch_sim.bench.benchmark import OutputOptions
    from activesearch_sim.bench.tasks import BenchmarkConfig
    from activesearch_sim.fit import training

    config = BenchmarkConfig(hfov, sensor_width, max_zoom)
    items = training.load_training_items(dataset_paths, excluded_cameras or [], config)
    if output_path:
        training.train_model(items, features, config, output_path, as_json)
    else:
        training.cross_validate_model(items, features, config, OutputOptions(trace_path, as_json=as_json))


def register(app: Typer) -> None:
    app.command("fit")(run_fit_command)
