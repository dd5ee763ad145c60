"""`activesearch models`"""

import sys
from pathlib import Path
from typing import Annotated

import typer


def prepare_models(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Hub names or directories of weights. Default: DINOv2-small and DETR-ResNet-50."),
    ] = None,
    output_directory: Annotated[
        Path | None,
        typer.Option(
            "--folder", help="The output directory. Default: $ACTIVESEARCH_MODELS, or your data directory."
        ),
    ] = None,
    export_python: Annotated[
        str | None,
        typer.Option(
            "--python",
            envvar="ACTIVESEARCH_EXPORT_PYTHON",
            help="A Python interpreter with torch, transformers and onnx.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--again", help="Replace a model that is already prepared.")
    ] = False,
) -> None:
    """Download models and export them to directories that load offline, without torch."""
    from rich.console import Console
    from rich.text import Text

    from activesearch.models import store
    from activesearch.models.prepare import prepare_model

    models_directory = output_directory or store.get_models_directory()
    for name in names or [store.DINOV2, store.DETR]:
        model_directory = models_directory / store.get_directory_name(name)
        # Local weights may have changed since the last export, so they are always exported.
        has_local_weights = Path(name).expanduser().is_dir()
        if overwrite or has_local_weights or not store.is_prepared(str(model_directory.absolute())):
            with Console(stderr=True).status(Text(f"Preparing {name}")):
                prepare_model(name, models_directory, export_python or sys.executable)
        print(model_directory, flush=True)


def register(app: typer.Typer) -> None:
    app.command("models")(prepare_models)
