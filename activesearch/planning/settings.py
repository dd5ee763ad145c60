"""The `[search]` section of the config."""

from typing import Annotated

from pydantic import Field

from activesearch.settings import ConfigPath, Settings


class SearchSettings(Settings):
    """What to search for, and when to stop."""

    targets: list[str] = Field(default_factory=list)
    """The labels to search for. By default, all of the recognizer's labels."""
    threshold: float = Field(0.5, ge=0, le=1)
    """The minimum score of a detection. A hit with a lower score is examined again at a higher zoom."""
    thresholds: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)
    """Overrides of `threshold`, by label."""
    features: str = "learnt"
    """The feature extractor. `learnt` is a bundled network. `classic` uses no network. `deep` adds DINOv2 to
    `classic`, and needs `activesearch models`."""
    fitted: ConfigPath | None = None
    """Weights for your own images: a directory from `activesearch-sim train`, or a file from
    `activesearch-sim fit`. With a file, `learnt` means `classic`."""
    like: list[ConfigPath] = Field(default_factory=list)
    """Tightly cropped example images of the target. Similar regions are searched first."""
    in_flight: int = Field(1, ge=0, le=64)
    """The number of results that may be pending when a move starts. The daemon's default is the number of
    workers. With 0, the camera waits for each result."""
    recognizer_delay_s: float = Field(0.0, ge=0)
    """The recognition time per look on a simulated clock. It has no effect on a real clock."""
    max_targets: int | None = Field(None, ge=1)
    """Stop after finding this many targets."""
    max_looks: int | None = Field(None, ge=1)
    """Stop after this many looks, not counting the first wide frame."""
    max_seconds: float | None = Field(None, gt=0)
    """Stop after this many seconds of camera time."""
    until_covered: bool = False
    """Stop once the whole search area has been covered at every target size."""

    @property
    def extractor_name(self) -> str:
        """`features`, except that a `fitted` file, unlike a directory, turns `learnt` into `classic`."""
        name = self.features.casefold()
        return "classic" if name == "learnt" and self.fitted and not self.fitted.is_dir() else name
