"""`activesearch run`"""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer


def run_daemon(config: Annotated[Path, typer.Argument(help="The camera's TOML file.")]) -> None:
    """Run the daemon for one camera, until SIGTERM or Ctrl-C."""
    for signal_number in (signal.SIGTERM, signal.SIGINT):  # Exit cleanly during the imports too.
        signal.signal(signal_number, lambda *_: sys.exit(0))

    from activesearch.service import logs
    from activesearch.service.config import load_config

    settings = load_config(config)
    from activesearch.service.lifecycle import run_until_signal

    logs.configure_logging(settings.log, settings.name)
    run_until_signal(settings)


def register(app: typer.Typer) -> None:
    app.command("run")(run_daemon)
