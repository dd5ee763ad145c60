"""The progress bar of `activesearch` and `activesearch-sim`."""

from rich.console import Console
from rich.progress import Progress, ProgressColumn


def create_progress_bar(*columns: ProgressColumn) -> Progress:
    """Return a transient progress bar on standard error. It is disabled unless that is a terminal."""
    console = Console(stderr=True)
    return Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    )
