"""Builds the simulated camera and the recognizer for a scene."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from activesearch.cli.progress import create_progress_bar
from activesearch.clock import VirtualClock
from activesearch.errors import InputError
from activesearch.geometry import Rig
from activesearch.planning.settings import SearchSettings
from activesearch.recognize.in_process import InProcessClient
from activesearch.recognize.loading import coerce_options
from activesearch.recognize.pool import WorkerPool
from activesearch.recognize.protocol import RecognizerClient
from activesearch.recognize.settings import RecognizerSettings
from activesearch.zones.zone import Zone
from activesearch_sim.ideal_camera import IdealCamera, build_rig
from activesearch_sim.oracle import GroundTruthOracle
from activesearch_sim.scenes.ground_truth import GroundTruthSource
from activesearch_sim.scenes.rendering import PANORAMA_HFOV, Panorama, Scene, SourceScene

ORACLE_MAX_ZOOM = 10.0


@dataclass(frozen=True)
class SimulationOptions:
    """The configuration of the camera, the recognizer and the search."""

    recognizer: RecognizerSettings
    search: SearchSettings
    sensor_width: int = 640
    max_zoom: float | None = None
    """By default `ORACLE_MAX_ZOOM` for the oracle, and otherwise twice the scene's resolution."""
    timing: str = "typical"
    aim_error: float = 0.0
    seed: int = 0
    zones: Sequence[Zone] = ()

    @property
    def uses_oracle(self) -> bool:
        return (self.recognizer.name or "").casefold() == "oracle"


class Simulator:
    """Creates a camera and a recognizer client per run. All runs share one worker pool."""

    def __init__(self, options: SimulationOptions, pool: WorkerPool | None, progress: Progress) -> None:
        self.options, self.progress = options, progress
        self._pool = pool

    def build_rig(self, scene: Scene) -> Rig:
        options = self.options
        max_zoom = options.max_zoom or (ORACLE_MAX_ZOOM if options.uses_oracle else None)
        return build_rig(scene, options.sensor_width, max_zoom, options.timing, options.aim_error)

    def create_camera(self, scene: Scene, is_settled: bool = False) -> IdealCamera:
        """Return a camera at the wide view, on a new virtual clock."""
        return IdealCamera(scene, self.build_rig(scene), VirtualClock(), self.options.seed, is_settled)

    def create_recognizer(
        self, camera: IdealCamera, ground_truth: GroundTruthSource | None, labels: Sequence[str]
    ) -> RecognizerClient:
        """Return the worker pool, or else an oracle that reports `labels` from `ground_truth`."""
        if self._pool:
            return self._pool
        if ground_truth is None:
            raise InputError("the oracle needs --labels, for a scene that is not a panorama")
        values = {"seed": self.options.seed} | self.options.recognizer.options
        oracle_options = coerce_options("oracle", GroundTruthOracle, values, skip_count=3)
        return InProcessClient(GroundTruthOracle(ground_truth, labels, camera, **oracle_options))

    def describe_setup(self, scene: SourceScene) -> dict[str, str]:
        """Return descriptions of the scene, the camera and the recognizer, by heading."""
        options, rig = self.options, self.build_rig(scene)
        (width, height), lens = scene.size, rig.lens
        hfov = PANORAMA_HFOV if isinstance(scene, Panorama) else scene.lens.hfov
        aim_error = f", aim error {rig.aim_error:g}°" if rig.aim_error else ""
        targets = ", ".join(options.search.targets) or "all its labels"
        return {
            "Scene": f"{width}×{height} pixels, {hfov:g}° wide",
            "Camera": f"simulated, {lens.width}×{lens.height} pixels, zoom to {lens.max_zoom:g}×, "
            f"{options.timing} timing ({rig.timing.dwell_s:g} s per look, plus travel){aim_error}",
            "Recognizer": f"{options.recognizer.name or 'remote workers'}, searching for {targets}",
        }


@asynccontextmanager
async def open_simulator(options: SimulationOptions) -> AsyncIterator[Simulator]:
    """Start the workers, and yield a simulator that shows its progress on standard error."""
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    async with AsyncExitStack() as stack:
        progress = stack.enter_context(create_progress_bar(*columns))
        progress_task = progress.add_task("Starting the recognizer")
        pool = (
            None if options.uses_oracle else await stack.enter_async_context(WorkerPool(options.recognizer))
        )
        progress.remove_task(progress_task)
        yield Simulator(options, pool, progress)
