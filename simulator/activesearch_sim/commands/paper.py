"""The `activesearch-sim paper` command."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


class Experiment(StrEnum):
    """The modules of `activesearch_sim.paper` that run experiments, fastest first."""

    tasks = "tasks"
    arrays = "arrays"
    faces = "faces"
    detector = "detector"


_REQUIRED_DATASETS = {
    Experiment.tasks: ("coil-100", "bsds"),
    Experiment.arrays: ("coil-100",),
    Experiment.faces: ("mit-cmu-faces",),
    Experiment.detector: ("mit-cmu-faces",),
}


def run_paper_command(
    data_directory: Annotated[
        Path,
        typer.Argument(metavar="DATA_DIR", help="The directory of coil-100, bsds and mit-cmu-faces."),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print all results as JSON.")] = False,
    html_path: Annotated[
        Path | None, typer.Option("--html", help="Also write the tables and plots to this HTML file.")
    ] = None,
    selected_experiments: Annotated[
        list[Experiment] | None, typer.Option("--only", help="Run only this experiment; may be repeated.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds noise, first candidates and random orders.")] = 0,
) -> None:
    """Run the VSLE and ObViS papers' experiments, and compare with their results and a random order."""
    from importlib import import_module

    from activesearch.cli.progress import create_progress_bar
    from activesearch.errors import InputError
    from activesearch.files import check_writable
    from activesearch_sim.paper.figures import build_figures
    from activesearch_sim.paper.rendering import print_tables, render_page
    from activesearch_sim.paper.tables import build_tables

    check_writable(html_path)
    experiments = [name for name in Experiment if name in (selected_experiments or list(Experiment))]
    datasets = {dataset for experiment in experiments for dataset in _REQUIRED_DATASETS[experiment]}
    if missing := sorted(dataset for dataset in datasets if not (data_directory / dataset).is_dir()):
        raise InputError(
            f"{data_directory}: has no subdirectory {' or '.join(missing)}; "
            "docs/papers.md describes the datasets"
        )
    results: dict[str, Any] = {}
    with create_progress_bar() as progress_bar:
        for experiment in progress_bar.track(experiments, description="Running the experiments"):
            module = import_module(f"activesearch_sim.paper.{experiment}")
            results |= module.run_experiments(data_directory, seed)
    if as_json:
        print(json.dumps(results))
    else:
        print_tables(*build_tables(results))
    if html_path:
        page = render_page(build_tables(results), build_figures(results, data_directory))
        html_path.write_text(page, "utf-8")


def register(app: typer.Typer) -> None:
    app.command("paper")(run_paper_command)
