"""The HTTP routes `/metrics`, for Prometheus, and `/healthz`."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import get_args, get_type_hints

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from activesearch.pipeline.outputs import LoopStatus
from activesearch.service.control_server import ControlServer
from activesearch.service.daemon import Daemon
from activesearch.wire.events import Topic

_LOOP_STATES = get_args(get_type_hints(LoopStatus)["state"])
_TOPICS = get_args(Topic.__value__)
_AVAILABLE_WORKER_STATES = ("idle", "busy", "suspect")
_METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _DaemonCollector(Collector):
    def __init__(self, daemon: Daemon, control_server: ControlServer) -> None:
        self._daemon = daemon
        self._control_server = control_server

    def collect(self) -> Iterator[Metric]:
        daemon, publisher = self._daemon, self._daemon.publisher
        status, pool_health = daemon.get_status(), daemon.pool.get_health()
        state_flags = {state: state == status.state for state in _LOOP_STATES}
        event_counts = {topic: publisher.event_counts[topic] for topic in _TOPICS}
        object_counts = dict.fromkeys(daemon.target_labels, 0) | status.present
        worker_count = sum(worker.state in _AVAILABLE_WORKER_STATES for worker in pool_health.workers)
        refused_count = self._control_server.refused_request_count

        build_counter = partial(self._build_family, CounterMetricFamily)
        build_gauge = partial(self._build_family, GaugeMetricFamily)
        yield build_gauge("healthy", "1 if /healthz reports no problem", not status.problems)
        yield build_gauge("state", "1 for the current state of the search", state_flags, "state")
        yield build_counter("looks", "Frames sent to the recognizer", status.looks)
        yield build_counter("unanswered_looks", "Frames without a recognition result", status.unanswered)
        yield build_counter("events", "Events published", event_counts, "topic")
        yield build_counter("unstored_events", "Events published unstored", publisher.unstored_event_count)
        yield build_counter("refused_requests", "Control requests refused", refused_count)
        yield build_gauge("objects", "Objects currently present", object_counts, "label")
        yield build_gauge("sequence", "Sequence number of the latest event", status.seq)
        yield build_gauge("store_bytes", "Size of the store on disk", daemon.journal.store.get_size_bytes())
        yield build_gauge("workers_up", "Workers that accept requests", worker_count)
        yield build_counter("worker_requests", "Requests and replies", dict(pool_health.counts), "outcome")

    def _build_family(
        self,
        family_class: type[CounterMetricFamily | GaugeMetricFamily],
        name: str,
        help_text: str,
        values: float | Mapping[str, float],
        label_name: str | None = None,
    ) -> Metric:
        """`values` is one number, or one number per value of the label `label_name`."""
        label_names = ["camera", label_name] if label_name else ["camera"]
        family = family_class(f"activesearch_{name}", help_text, labels=label_names)
        values_by_label = values if isinstance(values, Mapping) else {"": values}
        for label_value, value in values_by_label.items():
            family.add_metric([self._daemon.config.name, label_value], float(value))
        return family


def build_routes(daemon: Daemon, control_server: ControlServer) -> list[web.RouteDef]:
    registry = CollectorRegistry()
    registry.register(_DaemonCollector(daemon, control_server))
    ProcessCollector(registry=registry)

    async def get_metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": _METRICS_CONTENT_TYPE})

    async def get_health(_: web.Request) -> web.Response:
        status = daemon.get_status()
        body = {"healthy": not status.problems, "state": status.state, "problems": status.problems}
        return web.json_response(body, status=503 if status.problems else 200)

    return [web.get("/metrics", get_metrics), web.get("/healthz", get_health)]
