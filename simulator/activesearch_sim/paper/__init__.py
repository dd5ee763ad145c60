"""Reproductions of the experiments in the VSLE and ObViS papers.

`tasks`, `arrays`, `faces` and `detector` each define `run_experiments(data_directory, seed)`, which returns
part of the `--json` output.
"""
