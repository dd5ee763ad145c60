"""`activesearch events`"""

import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from activesearch.cli.daemon_options import Address, Key, ServerKey
from activesearch.wire.addresses import DEFAULT_EVENTS_ADDRESS


def print_events(
    since: Annotated[
        int | None,
        typer.Option(min=0, max=2**63 - 1, metavar="SEQ", help="Start after this event; 0 for all."),
    ] = None,
    last: Annotated[
        int, typer.Option(min=0, metavar="N", help="Without --since, start with the last N events.")
    ] = 10,
    follow: Annotated[bool, typer.Option(help="Wait for new events, or exit after the latest.")] = True,
    max_count: Annotated[
        int | None, typer.Option("--count", min=1, max=2**63 - 1, metavar="N", help="Exit after N events.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV instead of JSON lines.")] = False,
    crop_directory: Annotated[
        Path | None, typer.Option("--crops", help="Save each crop in this directory, as SEQ.jpg.")
    ] = None,
    state_directory: Annotated[
        Path | None,
        typer.Option(
            "--state-dir", help="Export this state directory's events (all by default), with no daemon."
        ),
    ] = None,
    address: Address = DEFAULT_EVENTS_ADDRESS,
    key: Key = None,
    server_key: ServerKey = None,
) -> None:
    """Print a daemon's events, each once and in order."""
    import logging

    from activesearch.service import export
    from activesearch.wire.sockets import ClientKeys
    from activesearch.wire.subscriber import subscribe

    logging.basicConfig(format="activesearch: %(message)s")
    if state_directory:
        events = export.read_stored_events(state_directory, since)
    else:
        keys = ClientKeys(key=key, server_key=server_key)
        events = subscribe(address, since=since, last=last, follow=follow, keys=keys)
    export.write_events(islice(events, max_count), sys.stdout.buffer, as_csv=as_csv, crops=crop_directory)


def register(app: typer.Typer) -> None:
    app.command("events")(print_events)
