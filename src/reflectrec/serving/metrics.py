"""The server's Prometheus metrics."""

import os
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.process_collector import ProcessCollector

# If this is set before prometheus_client is imported, workers store their metrics in its directory.
MULTIPROCESS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_LATENCY_BUCKETS_SECONDS = 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5


class Metrics:
    """Each `get_*` attribute maps label values to the metric with those labels."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        options: dict[str, Any] = {"namespace": "reflectrec", "registry": self._registry}
        requests = Counter("requests", "Requests.", ["route", "status"], **options)
        latency = Histogram(
            "request_seconds", "Latency.", ["route"], buckets=_LATENCY_BUCKETS_SECONDS, **options
        )
        lists = Counter("lists", "Recommended lists.", ["source"], **options)
        reloads = Counter("reloads", "Changes of the model file.", ["outcome"], **options)
        # The lookup by labels costs more than the increment.
        self.get_request_counter = cache(requests.labels)
        self.get_latency_histogram = cache(latency.labels)
        self.get_list_counter = cache(lists.labels)
        self.get_reload_counter = reloads.labels

    def render_text(self) -> bytes:
        """Return the metrics in the Prometheus text format, summed over all workers."""
        registry = self._registry
        if MULTIPROCESS_DIRECTORY_VARIABLE in os.environ:
            registry = CollectorRegistry()
            MultiProcessCollector(registry)
        return generate_latest(registry)
