"""The `activesearch` command, and the application setup that it shares with `activesearch-sim`."""

import importlib
import io
import os
import pkgutil
import sys
from types import ModuleType

import typer

from activesearch.cli import commands
from activesearch.errors import ActiveSearchError, escape_unprintable

_USAGE_ERROR_STATUS = 2
_INTERRUPTED_STATUS = 130


def build_app(package: ModuleType, summary: str) -> typer.Typer:
    """Build an application with the commands that each module in `package` registers."""
    app = typer.Typer(
        description=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(lambda: None)
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}").register(app)
    return app


def run_app(app: typer.Typer, program_name: str, args: list[str]) -> None:
    """Run `app` and exit. An `ActiveSearchError` or `OSError` prints one line and exits with status 1."""
    # The search's matrices are small, and more BLAS threads would only spin on the recognizer's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(app(args, prog_name=program_name, standalone_mode=False))
    except (ActiveSearchError, OSError) as error:
        sys.exit(f"{program_name}: {escape_unprintable(str(error))}")
    except typer.Abort:
        sys.exit(_INTERRUPTED_STATUS)
    except typer.TyperException as error:
        message = error.format_message()  # Without arguments, this is the help text.
        print(f"{program_name}: {message}" if args else message, file=sys.stderr)
        sys.exit(_USAGE_ERROR_STATUS)


def main() -> None:
    app = build_app(commands, "Make a pan-tilt-zoom camera find small things fast.")
    run_app(app, "activesearch", sys.argv[1:])
