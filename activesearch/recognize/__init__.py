"""Recognizers, the worker that serves one, and the daemon's pool of workers."""
