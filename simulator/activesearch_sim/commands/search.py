"""`activesearch-sim IMAGE...` and `activesearch-sim demo`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from activesearch.errors import InputError
from activesearch_sim.arguments import (
    NoReport,
    Seed,
    SimulationArguments,
    add_simulation_arguments,
    check_report_path,
)

AsJson = Annotated[bool, Option("--json", help="Print one line of JSON per image.")]
WithTour = Annotated[bool, Option("--tour/--no-tour", help="Run a guard tour of the same scene, to compare.")]


@add_simulation_arguments
def run_search_command(
    input_paths: Annotated[list[Path], Argument(metavar="IMAGE...", help="Images, or directories of them.")],
    arguments: SimulationArguments,
    policy: Annotated[str, Option(help="vsle, static, paper, flnn, random, raster or pyramid.")] = "vsle",
    max_targets: Annotated[int | None, Option(min=1, help="Stop after finding this many targets.")] = None,
    max_looks: Annotated[int | None, Option(min=1, help="Stop after this many looks.")] = None,
    max_seconds: Annotated[float | None, Option(help="Stop after this much camera time.")] = None,
    with_tour: WithTour = True,
    report_path: Annotated[
        Path, Option("--report", help="The HTML report. With several images, each image's name is appended.")
    ] = Path("activesearch-report.html"),
    no_report: NoReport = False,
    as_json: AsJson = False,
) -> None:
    """Search images with a simulated camera, until they are fully covered or a --max-... limit is reached."""
    import asyncio

    from activesearch import images
    from activesearch.cli.skipped import SkippedFiles
    from activesearch_sim.ideal_camera import build_rig
    from activesearch_sim.labels import load_annotations
    from activesearch_sim.scenes.rendering import Panorama, Still, load_image_scene
    from activesearch_sim.search import compare_search, report_comparison
    from activesearch_sim.simulation import open_simulator

    options = arguments.build_options(
        has_ground_truth=arguments.labels_path is not None,
        max_targets=max_targets,
        max_looks=max_looks,
        max_seconds=max_seconds,
        until_covered=True,
    )
    image_paths, skipped = [], SkippedFiles("activesearch-sim")
    for path in images.find_images(input_paths):
        with skipped.skip_on_error():
            images.read_header(path)
            image_paths.append(path)
    if not image_paths:
        skipped.exit_if_any()
    absent = [None] * len(image_paths)
    all_annotations = (
        load_annotations(arguments.labels_path, image_paths) if arguments.labels_path else absent
    )
    report_paths = absent if no_report else _build_report_paths(report_path, image_paths)

    def load_scene(path: Path) -> Still | Panorama | None:
        """Return the scene in `path`, or None after reporting why it cannot be searched."""
        with skipped.skip_on_error():
            scene = load_image_scene(path, arguments.hfov)
            try:
                build_rig(scene, arguments.sensor_width)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
            return scene
        return None

    async def search_images() -> None:
        async with open_simulator(options) as simulator:
            for path, annotations, html_path in zip(image_paths, all_annotations, report_paths, strict=True):
                if scene := load_scene(path):
                    comparison = await compare_search(
                        simulator,
                        path.name,
                        scene,
                        annotations,
                        policy_name=policy.casefold(),
                        with_tour=with_tour,
                        keep_images=not no_report,
                    )
                    report_comparison(comparison, html_path, as_json)

    asyncio.run(search_images())
    skipped.exit_if_any()


def run_demo_command(
    with_tour: WithTour = True,
    seed: Seed = 0,
    report_path: Annotated[Path, Option("--report", help="The HTML report.")] = Path(
        "activesearch-demo.html"
    ),
    no_report: NoReport = False,
    scene_path: Annotated[
        Path | None, Option("--save", help="Also save the generated scene, as a JPEG.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find the QR tags on generated pallet racking. It needs no data and no download."""
    import asyncio

    from activesearch import images
    from activesearch.planning.settings import SearchSettings
    from activesearch.recognize.settings import RecognizerSettings
    from activesearch_sim.scenes import warehouse
    from activesearch_sim.scenes.rendering import Still
    from activesearch_sim.search import compare_search, report_comparison
    from activesearch_sim.simulation import SimulationOptions, open_simulator

    if not no_report:
        check_report_path(report_path)
    image, tags = warehouse.generate_scene(seed)
    if scene_path:
        scene_path.write_bytes(images.encode(image))
    settings = SearchSettings(targets=["qr"], max_targets=len(tags), until_covered=True)
    options = SimulationOptions(RecognizerSettings(name="codes"), settings, max_zoom=10, seed=seed)

    async def search_scene() -> None:
        async with open_simulator(options) as simulator:
            scene = Still(image, warehouse.HFOV)
            comparison = await compare_search(
                simulator, "Generated racking", scene, with_tour=with_tour, keep_images=not no_report
            )
        comparison.notes.append(
            f"The scene holds {len(tags)} QR tags, none of which can be read in the wide frame."
        )
        report_comparison(comparison, None if no_report else report_path, as_json)

    asyncio.run(search_scene())


def _build_report_paths(report_path: Path, image_paths: list[Path]) -> list[Path]:
    """Return the path of each image's report."""
    check_report_path(report_path)
    if len(image_paths) == 1:
        return [report_path]
    return [
        report_path.with_stem(f"{report_path.stem}-{number}-{path.stem}")
        for number, path in enumerate(image_paths, 1)
    ]


def register(app: Typer) -> None:
    app.command("search")(run_search_command)
    app.command("demo")(run_demo_command)
