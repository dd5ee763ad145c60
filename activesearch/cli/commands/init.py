"""`activesearch init`"""

import json
import os
import shlex
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated

import typer

from activesearch.errors import InputError, get_first_issue

_PASSWORD_VARIABLE = "ACTIVESEARCH_CAMERA__PASSWORD"
_DEFAULT_OUTPUT_PATH = Path("camera.toml")
_RECOGNIZERS_BY_TARGET = {
    "face": "faces",
    "faces": "faces",
    "qr": "codes",
    "aruco": "codes",
    "codes": "codes",
}
"""Any other target selects `detector`."""
_CONFIG_TEMPLATE = """\
# activesearch's config for one camera. docs/config.md lists every setting.

# north = 215   # the compass bearing of pan 0, for bearings in events

[camera]
driver = {driver}
address = {address}
user = {user}
{password_line}
# frames = "snapshots"   # if RTSP is unreliable
# max_zoom = 20          # to limit the zoom range

[recognizer]
name = {recognizer}   # faces, codes, detector, like, or my_module:function
{options_line}
[search]
targets = {targets}   # if empty, all labels of the recognizer

# Zones are in degrees. Their kinds are search, prefer, ignore and privacy.
# [[zones]]
# name = "Next door"
# kind = "privacy"
# pan = [40, 55]
# tilt = [-20, -5]
"""


def create_config(
    address: Annotated[str | None, typer.Argument(help="The camera's host, host:port or URL.")] = None,
    use_discovery: Annotated[
        bool, typer.Option("--discover", help="Search the local networks for cameras.")
    ] = False,
    user: Annotated[str | None, typer.Option(help="The camera's account.  [default: admin]")] = None,
    target_arguments: Annotated[
        list[str] | None, typer.Option("--target", help="A label to search for: person, boat, face, qr...")
    ] = None,
    recognizer: Annotated[
        str | None, typer.Option(help="By default, the built-in one that detects the targets.")
    ] = None,
    example_paths: Annotated[
        list[Path] | None,
        typer.Option(
            "--example",
            help="An image cropped tightly to the target, or a directory of them. Selects `like`.",
        ),
    ] = None,
    output_path: Annotated[
        Path, typer.Option("--output", "-o", help="The config to write.")
    ] = _DEFAULT_OUTPUT_PATH,
    driver_name: Annotated[str, typer.Option("--driver", help="The camera's driver.")] = "onvif",
) -> None:
    """Write a config for a camera. On a terminal, prompt for missing values and for the password."""
    from pydantic import ValidationError

    from activesearch import files, plugins
    from activesearch.recognize.labels import split_names

    password_path = output_path.with_suffix(".password") if output_path.name else output_path
    if output_path.exists() or output_path == password_path:
        raise InputError(f"{output_path} exists; remove it, or name another file with --output")
    driver = plugins.load("cameras", driver_name)
    if not {"address", "user", "password_file"} <= driver.settings_model.model_fields.keys():
        raise InputError(f"the driver {driver_name!r} takes no address and account; write its config by hand")

    is_interactive = sys.stdin.isatty()
    has_target = bool(target_arguments or recognizer or example_paths)
    if address is None and use_discovery:
        address = _discover_camera(driver.discover, is_interactive)
    if not is_interactive and (address is None or not has_target):
        raise InputError("provide the camera's address, or --discover, and at least one --target")
    address = address or typer.prompt("Camera address", err=True)
    try:
        driver.settings_model(address=address)
    except ValidationError as error:
        raise InputError(f"invalid camera address: {get_first_issue(error).reason}") from None
    user = user or (typer.prompt("User", "admin", err=True) if is_interactive else "admin")
    password = ""
    if is_interactive and not os.environ.get(_PASSWORD_VARIABLE) and not password_path.exists():
        password = typer.prompt("Password", "", hide_input=True, show_default=False, err=True)
    if not has_target:
        target_arguments = [
            typer.prompt("Targets (person, car, boat, bird, face, qr...)", "person", err=True)
        ]

    targets = list(split_names(",".join(target_arguments or [])))
    if recognizer is None:
        recognizer, targets = ("like", targets) if example_paths else _select_recognizer(targets)
    options_line = ""
    if recognizer.casefold() == "like":
        options_line = _format_like_options(example_paths or [], targets)
    elif example_paths:
        raise InputError(f"--example is for the recognizer `like`, not {recognizer!r}")
    else:
        _validate_targets(recognizer, targets)

    if password:
        files.write_private(password_path, password + "\n")
    config_text = _CONFIG_TEMPLATE.format(
        password_line=_format_password_line(password_path),
        driver=_format_toml_value(driver_name),
        address=_format_toml_value(address.strip()),
        user=_format_toml_value(user),
        recognizer=_format_toml_value(recognizer),
        options_line=options_line,
        targets=_format_toml_value(targets),
    )
    output_path.write_text(config_text, encoding="utf-8")
    _print_next_steps(output_path, recognizer)


def _print_next_steps(config_path: Path, recognizer: str) -> None:
    commands = ["activesearch models"] if recognizer in ("detector", "like") else []
    commands += [
        f"activesearch {name} {shlex.quote(str(config_path))}" for name in ("calibrate", "check", "run")
    ]
    print(f"Wrote {config_path}. Point the camera at land or buildings, then:", *commands, sep="\n  ")


def _format_password_line(password_path: Path) -> str:
    """Return the `password_file` line, commented out if `password_path` does not exist."""
    line = f"password_file = {_format_toml_value(password_path.name)}   # or set {_PASSWORD_VARIABLE}"
    return line if password_path.exists() else f"# {line}"


def _format_toml_value(value: object) -> str:
    """Format a string or a list as JSON, which is valid TOML unless it contains DEL or a surrogate."""
    text = json.dumps(value, ensure_ascii=False)
    if any(character == "\x7f" or "\ud800" <= character <= "\udfff" for character in text):
        raise InputError(f"{value!r} contains a character that TOML does not allow")
    return text


def _select_recognizer(targets: list[str]) -> tuple[str, list[str]]:
    """Return the built-in recognizer that detects all `targets`, and those of them that are labels."""
    recognizers = {_RECOGNIZERS_BY_TARGET.get(target.casefold(), "detector") for target in targets}
    if len(recognizers) != 1:
        raise InputError(
            f"no single recognizer detects the targets {targets}; choose faces, codes or other objects"
        )
    return recognizers.pop(), [target for target in targets if target.casefold() not in ("faces", "codes")]


def _validate_targets(recognizer: str, targets: list[str]) -> None:
    """Raise `InputError` if `recognizer` does not exist, or is built in and lacks a label in `targets`."""
    from activesearch import plugins
    from activesearch.recognize import labels, loading
    from activesearch.recognize.default_labels import DETECTOR_LABELS
    from activesearch.recognize.protocol import Needs

    if recognizer.casefold() == "detector":
        needs = Needs(DETECTOR_LABELS, min_px=1)
    elif recognizer.casefold() in _RECOGNIZERS_BY_TARGET.values():
        needs = loading.build_recognizer(recognizer).needs
    else:  # Its labels may depend on options that the user has yet to write.
        if ":" not in recognizer:
            plugins.load("recognizers", recognizer)
        return
    try:
        labels.resolve_labels(needs, targets)
    except InputError as error:
        raise InputError(
            f"{error}. To find it with the recognizer `like`, add --example IMAGE, cropped tightly to it"
        ) from None


def _format_like_options(example_paths: list[Path], targets: list[str]) -> str:
    """Return the config line that sets the `examples` of `like`, with the one target as its label."""
    from activesearch import images

    if len(targets) > 1:
        raise InputError(f"`like` takes one --target, not {len(targets)}")
    absolute_paths = [path.expanduser().absolute() for path in example_paths]
    image_paths = images.find_images(absolute_paths) if absolute_paths else []
    if not image_paths:
        raise InputError("`like` needs --example IMAGE, cropped tightly to the target")
    for image_path in image_paths:
        images.read(image_path)  # Reject an unreadable image now, not when the worker starts.
    examples = _format_toml_value([str(path) for path in absolute_paths])
    label = _format_toml_value(targets[0] if targets else "like")
    return f"options = {{ examples = {examples}, label = {label} }}\n"


def _discover_camera(discover: Callable[[], Awaitable[list[str]]] | None, is_interactive: bool) -> str:
    """Return the address of the only camera that `discover` finds, or of the one that the user selects."""
    import asyncio

    async def discover_addresses() -> list[str]:
        return await discover() if discover else []

    addresses = asyncio.run(discover_addresses())
    if not addresses:
        raise InputError("no camera responded; enable ONVIF discovery in the camera, or provide its address")
    if len(addresses) > 1 and not is_interactive:
        raise InputError(f"{len(addresses)} cameras responded; provide one of: {', '.join(addresses)}")
    for number, address in enumerate(addresses, 1):
        print(f"{number}. {address}", file=sys.stderr)
    selected_number = 0 if is_interactive else 1
    while not 1 <= selected_number <= len(addresses):
        selected_number = typer.prompt("Camera number", 1, err=True)
    return addresses[selected_number - 1]


def register(app: typer.Typer) -> None:
    app.command("init")(create_config)
