"""`activesearch purge`"""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from activesearch.cli.daemon_options import Key, ServerKey
from activesearch.errors import InputError

if TYPE_CHECKING:
    from activesearch.service.config import Config
    from activesearch.wire.control import PurgeResult

_PURGE_TIMEOUT_S = 3600.0


def purge_privacy_zones(
    config: Annotated[Path, typer.Argument(help="The camera's TOML file.")],
    key: Key = None,
    server_key: ServerKey = None,
) -> None:
    """Erase everything stored from inside the privacy zones. This cannot be undone.

    It erases events' crops and text, site memory and landmarks. If the daemon is running, it runs the purge.
    """
    import asyncio

    from activesearch.service import state_lock
    from activesearch.service.config import load_config
    from activesearch.service.purge import purge_state_directory

    settings = load_config(config)
    if not settings.state_dir.is_dir():
        raise InputError(f"the state directory {settings.state_dir} does not exist; check state_dir")
    with ExitStack() as stack:
        try:
            stack.enter_context(state_lock.lock_state_directory(settings.state_dir, settings.identity))
        except InputError:
            result = _request_purge(settings, key, server_key)
        else:
            result = asyncio.run(purge_state_directory(settings))
    print(f"Purged {result.event_count} events, and the site memory and landmarks, in {settings.state_dir}")
    if result.unlocatable_count:
        print(f"{result.unlocatable_count} of them were erased because their direction is no longer known")


def _request_purge(settings: Config, key: Path | None, server_key: Path | None) -> PurgeResult:
    """Request a purge from the running daemon, after verifying its store id and configured zones."""
    import sqlite3
    from contextlib import closing

    from activesearch.service.privacy_metadata import CONFIGURED_PRIVACY_KEY, dump_configured_privacy
    from activesearch.service.store import STORE_FILE
    from activesearch.wire.control import Control
    from activesearch.wire.sockets import ClientKeys

    address = re.sub(r"^tcp://(\*|0\.0\.0\.0|\[::\]):", "tcp://127.0.0.1:", settings.events.address)
    keys = ClientKeys(key=key, server_key=server_key)
    store_path = settings.state_dir.absolute() / STORE_FILE
    with Control(address, keys) as control:
        store_id = control.status().store
    try:
        with closing(sqlite3.connect(f"{store_path.as_uri()}?mode=ro", uri=True)) as connection:
            query = "SELECT key, value FROM notes WHERE key IN ('id', ?)"
            store_metadata = dict(connection.execute(query, [CONFIGURED_PRIVACY_KEY]))
    except sqlite3.Error as error:
        raise InputError(f"{store_path}: {error}") from None
    if store_metadata.get("id") != store_id:
        raise InputError(f"the daemon at {address} does not use {settings.state_dir}; check events.address")
    if store_metadata.get(CONFIGURED_PRIVACY_KEY) != dump_configured_privacy(settings):
        raise InputError("the config's zones have changed since the daemon started; restart it, then purge")
    with Control(address, keys, _PURGE_TIMEOUT_S) as control:
        return control.purge()


def register(app: typer.Typer) -> None:
    app.command("purge")(purge_privacy_zones)
