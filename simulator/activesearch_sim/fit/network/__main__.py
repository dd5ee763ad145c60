"""Runs the job in the JSON file that the only argument names."""

import sys
from pathlib import Path

from .job import Job
from .training import run_job

if __name__ == "__main__":
    run_job(Job.load(Path(sys.argv[1])))
