"""Belief, coverage and next-best-view selection."""
