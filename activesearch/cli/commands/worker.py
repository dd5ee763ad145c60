"""`activesearch worker`"""

import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer


def start_worker(
    recognizer_name: Annotated[
        str,
        typer.Argument(
            metavar="recognizer", help="faces, codes, detector, like, a plug-in, or my_module:function."
        ),
    ],
    address: Annotated[
        str, typer.Option("--bind", help="The address to listen on.")
    ] = "tcp://127.0.0.1:5601",
    option_pairs: Annotated[
        list[str] | None, typer.Option("--option", "-o", help="KEY=VALUE for the recognizer. Repeatable.")
    ] = None,
    key: Annotated[Path | None, typer.Option(help="This worker's NAME.key_secret.")] = None,
    allowed_key_paths: Annotated[
        list[Path] | None,
        typer.Option("--allow", help="A daemon's NAME.key, or a directory of them. Repeatable."),
    ] = None,
    stuck_timeout_s: Annotated[
        float, typer.Option("--stuck-s", min=0.1, help="Exit if one look takes this many seconds.")
    ] = 300,
) -> None:
    """Serve a recognizer to daemons. Print the bound address once it is ready."""
    from activesearch.errors import ActiveSearchError
    from activesearch.recognize import loading
    from activesearch.recognize.worker import run_worker
    from activesearch.wire.sockets import ServerKeys

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    recognizer = loading.build_recognizer(recognizer_name, loading.parse_options(option_pairs or []))
    keys = ServerKeys(key=key, allow=tuple(allowed_key_paths or []))
    exit_status = 0
    try:
        run_worker(recognizer, address, keys, stuck_timeout_s=stuck_timeout_s, on_listening=_print_address)
    except ActiveSearchError as error:
        print(f"activesearch: {error}", file=sys.stderr)
        exit_status = 1
    sys.stdout.flush()
    os._exit(exit_status)  # A normal exit would wait for the recognizer's thread, which may never return.


def _print_address(address: str) -> None:
    print(address, flush=True)


def register(app: typer.Typer) -> None:
    app.command("worker")(start_worker)
