"""`activesearch ctl`"""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from activesearch.cli.daemon_options import Address, Key, ServerKey
from activesearch.errors import InputError, escape_unprintable
from activesearch.wire.addresses import DEFAULT_EVENTS_ADDRESS

if TYPE_CHECKING:
    from activesearch.wire.control import DaemonStatus

_ACKNOWLEDGEMENTS = {"pause": "paused", "resume": "resumed", "confirm": "confirmed", "look": "cued"}


class Action(StrEnum):
    """Each value is the name of a method of `Control`."""

    status = "status"
    pause = "pause"
    resume = "resume"
    confirm = "confirm"
    look = "look"


def control_daemon(
    action: Annotated[Action, typer.Argument(case_sensitive=False)],
    direction: Annotated[
        list[float] | None, typer.Argument(metavar="[PAN TILT]", help="For look: degrees right and up.")
    ] = None,
    is_bearing: Annotated[bool, typer.Option("--bearing", help="PAN is a compass bearing.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the daemon's status as JSON.")] = False,
    address: Address = DEFAULT_EVENTS_ADDRESS,
    key: Key = None,
    server_key: ServerKey = None,
) -> None:
    """Print a daemon's status, pause or resume it, or point its camera in a direction.

    After the mount has moved, confirm declares that the zones are still valid.
    """
    from activesearch.wire.control import Control
    from activesearch.wire.sockets import ClientKeys

    angles = direction or []
    if len(angles) != (2 if action == "look" else 0):
        raise InputError("look takes PAN and TILT in degrees; the other actions take no arguments")
    with Control(address, ClientKeys(key=key, server_key=server_key)) as control:
        status = control.look(*angles, bearing=is_bearing) if angles else getattr(control, action)()
    if as_json:
        print(status.model_dump_json(ensure_ascii=True))
    elif action == "status":
        print(*_format_status(status), sep="\n")
    else:
        print(_ACKNOWLEDGEMENTS[action])


def _format_status(status: DaemonStatus) -> list[str]:
    from datetime import timedelta

    rows = [
        ("camera", f"{status.camera}, up {timedelta(seconds=round(status.uptime_s))}"),
        ("state", f"{status.state}: {status.detail}" if status.detail else status.state),
    ]
    if view := status.view:
        rows.append(("view", f"pan {view.pan:.1f}°, tilt {view.tilt:.1f}°, zoom {view.zoom:.1f}×"))
    object_counts = ", ".join(f"{count} {label}" for label, count in sorted(status.present.items()))
    rows += [
        ("looks", f"{status.looks}, of which {status.unanswered} unanswered"),
        ("objects", object_counts or "none"),
        ("last event", str(status.seq)),
    ]
    for worker in status.workers:
        rows.append(("worker", f"{worker.state} at {worker.address} {worker.detail}".strip()))
    rows += [("problem", problem) for problem in status.problems]
    return [f"{name:<11}{escape_unprintable(text)}" for name, text in rows]


def register(app: typer.Typer) -> None:
    # With ignore_unknown_options, a negative angle is parsed as an argument.
    app.command("ctl", context_settings={"ignore_unknown_options": True})(control_daemon)
