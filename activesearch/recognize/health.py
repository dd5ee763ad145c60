"""The health of a worker pool, as reported in the status, the metrics and the web page."""

from typing import Literal

from pydantic import BaseModel

WorkerState = Literal["starting", "absent", "refused", "mismatched", "idle", "busy", "suspect"]


class RequestCounts(BaseModel):
    """Totals since the pool was created. The field names are the `outcome` label values of a metric."""

    asked: int = 0
    """Requests submitted. Each ends as `answered` or `unanswered`."""
    answered: int = 0
    unanswered: int = 0
    retried: int = 0
    """Attempts after a request's first failure."""
    dropped: int = 0
    """Requests rejected because the queue was full."""
    malformed: int = 0
    """Messages that violated the protocol."""
    late: int = 0
    """Duplicate replies, and replies that arrived after their attempt had ended."""
    timeouts: int = 0
    set_aside: int = 0
    """Requests that failed because the worker disconnected on every attempt."""


class WorkerHealth(BaseModel):
    """The state of one worker. A `suspect` worker failed recently, and is used only if no other is ready."""

    address: str
    state: WorkerState
    detail: str = ""
    load: int = 0
    """The number of requests that the worker has pending, from all daemons."""
    answered: int = 0
    latency_s: float | None = None
    """The exponential moving average of its response time."""
    restarts: int = 0
    pid: int | None = None


class PoolHealth(BaseModel):
    """A snapshot of a pool."""

    ready: bool
    """Whether at least one worker is connected and compatible."""
    pending_count: int
    workers: list[WorkerHealth]
    counts: RequestCounts
