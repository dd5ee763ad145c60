"""`activesearch similar`"""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

_IMAGE_SIZE_PX = 192
"""The image size in the ObViS paper. Descriptors are comparable only between images of the same size."""


def rank_similar_images(
    query_path: Annotated[Path, typer.Argument(metavar="image", help="The image to compare with.")],
    candidate_paths: Annotated[
        list[Path], typer.Argument(metavar="candidates", help="Images, or directories of them.")
    ],
    max_count: Annotated[int | None, typer.Option("--top", min=1, help="Print only this many.")] = None,
    pooling: Annotated[
        Literal["energy", "centre"],
        typer.Option(help="Measure each filter over the whole image, or at its centre."),
    ] = "energy",
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """Rank images by their ObViS distance from a query image, the most similar first."""
    from concurrent.futures import ThreadPoolExecutor

    import cv2

    from activesearch import images
    from activesearch.cli.progress import create_progress_bar
    from activesearch.cli.skipped import SkippedFiles
    from activesearch.errors import escape_unprintable
    from activesearch.geometry import Array
    from activesearch.perceive import obvis

    def compute_descriptor(path: Path) -> Array:
        image = cv2.resize(images.read(path), (_IMAGE_SIZE_PX, _IMAGE_SIZE_PX), interpolation=cv2.INTER_AREA)
        return obvis.describe(image, pooling)

    query_descriptor = compute_descriptor(query_path)
    paths = list(dict.fromkeys(images.find_images(candidate_paths)))
    skipped, distances = SkippedFiles("activesearch"), {}
    with ThreadPoolExecutor(min(cv2.getNumberOfCPUs(), 4)) as executor, create_progress_bar() as progress_bar:
        futures = [(path, executor.submit(compute_descriptor, path)) for path in paths]
        try:
            for path, future in progress_bar.track(futures, description="Comparing"):
                with skipped.skip_on_error():
                    distances[path] = float(obvis.distance(query_descriptor, future.result()))
        finally:
            executor.shutdown(cancel_futures=True)
    ranked = sorted((distance, path) for path, distance in distances.items())[:max_count]
    if as_json:
        print(json.dumps([{"path": str(path), "distance": distance} for distance, path in ranked]))
    else:
        for distance, path in ranked:
            print(f"{distance:.5f}\t{escape_unprintable(str(path))}")
    skipped.exit_if_any()


def register(app: typer.Typer) -> None:
    app.command("similar")(rank_similar_images)
