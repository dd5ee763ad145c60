"""`activesearch-sim train`"""

import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from activesearch.errors import InputError
from activesearch_sim.dataset_options import DatasetPaths


def run_train_command(
    dataset_paths: DatasetPaths,
    output_directory: Annotated[Path, typer.Option("--out", help="Write the network to this directory.")],
    start: Annotated[
        Path | None, typer.Option(help="Start from this output of `train`, not from the shipped network.")
    ] = None,
    from_backbone: Annotated[
        bool, typer.Option("--from-backbone", help="Start from the hub's MobileNetV3 instead.")
    ] = False,
    without: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Leave this camera or set out.")
    ] = None,
    weight: Annotated[
        list[str] | None, typer.Option(metavar="SET=NUMBER", help="Sample a set more or less often than 1.")
    ] = None,
    steps: Annotated[int, typer.Option(min=1, help="The number of optimiser steps.")] = 1000,
    batch_size: Annotated[int, typer.Option(min=2, max=512, help="Crops per step.")] = 8,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="Seeds the crops and the new weights.")] = 0,
    python: Annotated[
        str | None, typer.Option(envvar="ACTIVESEARCH_EXPORT_PYTHON", help="A Python with torch and onnx.")
    ] = None,
) -> None:
    """Train the prior network on labelled images, on a GPU if torch finds one."""
    if start and from_backbone:
        raise InputError("give either --start or --from-backbone")
    dataset_weights = dict(map(_parse_weight, weight or []))
    from activesearch.perceive.learnt import SHIPPED_DIRECTORY
    from activesearch_sim.bench.datasets import load_datasets
    from activesearch_sim.fit import network_training

    items = network_training.exclude_items(load_datasets(dataset_paths), without or [])
    options = network_training.TrainingOptions(
        python=python or sys.executable,
        steps=steps,
        batch_size=batch_size,
        seed=seed,
        initial_directory=None if from_backbone else start or SHIPPED_DIRECTORY,
    )
    records = network_training.build_records(items, dataset_weights)
    network_training.train_network(records, output_directory, options)
    print(f"Trained on {len(items)} images. Use --fitted {output_directory}, or `fitted` under [search].")


def _parse_weight(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        value = float(number)
    except ValueError:
        value = math.nan
    if not (name and 0 < value < math.inf):
        raise InputError(f"--weight is {text!r}; expected SET=NUMBER with a positive number")
    return name, value


def register(app: typer.Typer) -> None:
    app.command("train")(run_train_command)
