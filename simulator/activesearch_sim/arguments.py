"""The camera and recognizer options of the commands that simulate a scene, and their conversion.

The commands import this module at start-up, so it defers slow imports.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from activesearch.errors import InputError, get_first_issue
from activesearch.files import check_writable

if TYPE_CHECKING:
    from activesearch.recognize.settings import RecognizerSettings
    from activesearch_sim.simulation import SimulationOptions

Seed = Annotated[int, Option(min=0, help="The same seed gives the same run.")]
NoReport = Annotated[bool, Option("--no-report", help="Write no HTML report.")]


@dataclass(frozen=True)
class SimulationArguments:
    """Each field is a command-line option of the commands decorated with `add_simulation_arguments`."""

    recognizer: Annotated[
        str | None, Option(help="faces (the default), codes, detector, like, oracle or my_module:function.")
    ] = None
    recognizer_options: Annotated[
        list[str] | None, Option("--option", "-o", help="KEY=VALUE for the recognizer. Repeatable.")
    ] = None
    targets: Annotated[
        list[str] | None,
        Option("--target", help="A label to search for, or LABEL=THRESHOLD. Repeatable.  [default: all]"),
    ] = None
    threshold: Annotated[float, Option(min=0, max=1, help="The score at which a hit is a detection.")] = 0.5
    exemplar_paths: Annotated[
        list[Path] | None, Option("--like", help="A tight crop of a target. Repeatable.")
    ] = None
    labels_path: Annotated[
        Path | None, Option("--labels", help="COCO or YOLO labels, or a video's gt.txt.")
    ] = None
    features: Annotated[str, Option(help="learnt, classic, or deep (after `activesearch models`).")] = (
        "learnt"
    )
    hfov: Annotated[
        float, Option(help="The scene's horizontal field of view, in degrees; 360 for a panorama.")
    ] = 60.0
    tilt_range: Annotated[
        tuple[float, float],
        Option("--tilt", metavar="LOW HIGH", help="The tilt range to search in a panorama, in degrees."),
    ] = (-15.0, 15.0)
    sensor_width: Annotated[int, Option(min=64, max=4096, help="The width of a frame, in pixels.")] = 640
    max_zoom: Annotated[
        float | None,
        Option(min=1, max=100, help="[default: twice the scene's resolution; 10 for the oracle]"),
    ] = None
    timing: Annotated[
        Literal["fast", "typical", "budget"], Option(case_sensitive=False, help="The camera's timing preset.")
    ] = "typical"
    aim_error: Annotated[
        float, Option(min=0, max=5, help="The standard deviation of the aim, in degrees.")
    ] = 0.0
    worker_count: Annotated[
        int, Option("--workers", min=1, max=64, help="The number of worker processes.")
    ] = 1
    addresses: Annotated[
        list[str] | None, Option("--address", help="A running worker to use instead. Repeatable.")
    ] = None
    key: Annotated[Path | None, Option(help="The client's NAME.key_secret, for a remote worker.")] = None
    server_key: Annotated[Path | None, Option(help="That worker's NAME.key.")] = None
    in_flight: Annotated[
        int | None,
        Option(
            min=0, max=64, help="Results that may be pending when a move starts.  [default: 1 per worker]"
        ),
    ] = None
    recognizer_delay_s: Annotated[
        float,
        Option("--recognizer-delay", min=0, help="The recognizer's latency, in seconds of camera time."),
    ] = 0.0
    seed: Seed = 0

    def build_options(self, has_ground_truth: bool, **search_fields: object) -> SimulationOptions:
        """Validate the arguments and convert them. `search_fields` are further fields of `SearchSettings`.

        With `has_ground_truth`, the default recognizer is the oracle.
        """
        from activesearch import images
        from activesearch.planning.settings import SearchSettings
        from activesearch.zones.zone import Zone
        from activesearch_sim.scenes.rendering import PANORAMA_HFOV, check_pinhole_hfov
        from activesearch_sim.simulation import SimulationOptions

        check_finite({"--aim-error": self.aim_error, "--max-zoom": self.max_zoom})
        zones = []
        if self.hfov == PANORAMA_HFOV:
            zones.append(_build_settings(Zone, kind="search", pan=(-180, 180), tilt=self.tilt_range))
        else:
            check_pinhole_hfov(self.hfov)
        exemplar_paths = images.find_images(self.exemplar_paths or [])
        for path in exemplar_paths:
            images.read_header(path)
        targets = [
            text.partition("=") for value in self.targets or [] for text in value.split(",") if text.strip()
        ]
        worker_count = len(self.addresses or ()) or self.worker_count
        return SimulationOptions(
            recognizer=self._build_recognizer_settings(has_ground_truth, exemplar_paths),
            search=_build_settings(
                SearchSettings,
                targets=[label.strip() for label, _, _ in targets],
                threshold=self.threshold,
                thresholds={label.strip(): score for label, separator, score in targets if separator},
                features=self.features,
                like=exemplar_paths,
                in_flight=worker_count if self.in_flight is None else self.in_flight,
                recognizer_delay_s=self.recognizer_delay_s,
                **search_fields,
            ),
            sensor_width=self.sensor_width,
            max_zoom=self.max_zoom,
            timing=self.timing,
            aim_error=self.aim_error,
            seed=self.seed,
            zones=zones,
        )

    def _build_recognizer_settings(
        self, has_ground_truth: bool, exemplar_paths: list[Path]
    ) -> RecognizerSettings:
        from activesearch.recognize.loading import parse_options
        from activesearch.recognize.settings import RecognizerSettings

        name = None if self.addresses else self.recognizer or ("oracle" if has_ground_truth else "faces")
        options = parse_options(self.recognizer_options or [])
        if (name or "").casefold() == "like" and exemplar_paths:
            options.setdefault("examples", [str(path.resolve()) for path in exemplar_paths])
        return _build_settings(
            RecognizerSettings,
            name=name,
            options=options,
            workers=self.worker_count,
            addresses=self.addresses or (),
            key=self.key,
            server_key=self.server_key,
        )


def add_simulation_arguments(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `arguments` of `command` by the fields of `SimulationArguments`, for Typer."""
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        is_group = parameter.name == "arguments"
        parameters += inspect.signature(SimulationArguments).parameters.values() if is_group else [parameter]

    @wraps(command)
    def run_command(**values: Any) -> None:
        group_values = {field.name: values.pop(field.name) for field in fields(SimulationArguments)}
        command(arguments=SimulationArguments(**group_values), **values)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def check_finite(values_by_flag: dict[str, float | None]) -> None:
    """Reject NaN and infinity, which Typer's range checks can let through."""
    for flag, value in values_by_flag.items():
        if value is not None and not math.isfinite(value):
            raise InputError(f"{flag} is {value}; expected a finite number")


def check_report_path(path: Path) -> None:
    """Raise `InputError` unless `path` is a writable HTML file. The suffix check protects input images."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report {path}: expected the suffix .html")
    check_writable(path)


def _build_settings[Model](model: type[Model], **values: object) -> Model:
    """Validate `values` as a `model`. An error names the field as its command-line option is spelled."""
    from pydantic import ValidationError

    try:
        return model(**values)
    except ValidationError as error:
        issue = get_first_issue(error)
        raise InputError(issue._replace(location=issue.location.replace("_", "-"))) from None
