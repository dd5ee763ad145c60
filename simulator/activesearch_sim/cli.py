"""The `activesearch-sim` command."""

import sys

from activesearch.cli import build_app, run_app
from activesearch_sim import commands


def main() -> None:
    """Run the command in `sys.argv`. A first argument that is not a command name implies `search`."""
    app = build_app(commands, "Try activesearch with no camera. `activesearch-sim IMAGE...` runs `search`.")
    args = sys.argv[1:]
    if args and args[0] not in {"--help", *(command.name for command in app.registered_commands)}:
        args.insert(0, "search")
    run_app(app, "activesearch-sim", args)
