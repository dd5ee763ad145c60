"""The options of every command that connects to a daemon."""

from pathlib import Path
from typing import Annotated

import typer

Address = Annotated[
    str, typer.Option("--address", envvar="ACTIVESEARCH_ADDRESS", help="The daemon's events.address.")
]
Key = Annotated[
    Path | None, typer.Option("--key", envvar="ACTIVESEARCH_KEY", help="This client's .key_secret file.")
]
ServerKey = Annotated[
    Path | None,
    typer.Option("--server-key", envvar="ACTIVESEARCH_SERVER_KEY", help="The daemon's .key file."),
]
