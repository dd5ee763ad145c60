"""Times the API's image functions on an image of 640 × 360, and on one with ten times the pixels.

python -m benchmarks.picture_api
"""

from functools import partial

import cv2
from threadpoolctl import threadpool_limits

from activesearch.perceive import histograms, obvis
from activesearch.perceive.gestalt import propose
from activesearch.perceive.segments import pyramid_segments
from activesearch_sim.difficulty import assess
from activesearch_sim.scenes import warehouse
from benchmarks.timing import print_timings, time_call


def time_image_functions(size_factor: int) -> dict[str, float]:
    scale = 0.1 * size_factor**0.5
    scene, tags = warehouse.generate_scene()
    image = cv2.resize(scene, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    boxes = [[scale * value for value in tag.box] for tag in tags]
    calls = {
        "obvis.describe": partial(obvis.describe, image),
        "obvis.describe, by energy": partial(obvis.describe, image, "energy"),
        "obvis.gaussian_derivatives": partial(obvis.gaussian_derivatives, image),
        "chromaticity_histogram": partial(histograms.chromaticity_histogram, image),
        "grey_histograms": partial(histograms.grey_histograms, image, boxes),
        "pyramid_segments": partial(pyramid_segments, image),
        "propose": partial(propose, image),
        "assess": partial(assess, image, boxes),
    }
    return {name: time_call(call, repeat_count=3) for name, call in calls.items()}


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        print_timings(time_image_functions)
