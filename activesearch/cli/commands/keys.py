"""`activesearch keys`"""

from pathlib import Path
from typing import Annotated

import typer

_DEFAULT_DIRECTORY = Path("keys")


def create_keys(
    names: Annotated[list[str], typer.Argument(help="One name per daemon, worker or subscriber.")],
    output_directory: Annotated[
        Path, typer.Option("--folder", help="The output directory.")
    ] = _DEFAULT_DIRECTORY,
    keep_existing: Annotated[
        bool, typer.Option("--keep", help="Keep an existing pair, without an error.")
    ] = False,
) -> None:
    """Create the CURVE key pairs that connections between hosts require."""
    from activesearch.wire.keys import create_key_pair

    for name in names:
        print(*create_key_pair(output_directory, name, exist_ok=keep_existing), sep="\n")


def register(app: typer.Typer) -> None:
    app.command("keys")(create_keys)
