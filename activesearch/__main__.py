"""The entry point of `python -m activesearch`."""

from activesearch.cli import main

main()
