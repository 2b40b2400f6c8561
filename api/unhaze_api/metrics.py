"""The gateway's Prometheus metrics, in a registry of their own. No label takes its value from a caller."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from unhaze.batch.budget import PixelBudget
from unhaze.core.file_result import FileResult
from unhaze.deployment import ServiceDehazer
from unhaze.errors import TemporaryError
from unhaze.pipeline import Dehazer, Report

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600)
_HAZE_LEVELS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1)

QueueReader = Callable[[], tuple[int, float]]
"""Gives a queue's depth and the age of its oldest entry in seconds, or raises TemporaryError."""
ProviderReader = Callable[[], Mapping[tuple[str, int], str]]


class Metrics:
    """A `source` is "request" for a picture that a caller waits for, and "job" for a file of a job."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "unhaze", registry=registry)

        def histogram(
            name: str, meaning: str, *labels: str, edges: tuple[float, ...] = _SECONDS
        ) -> Histogram:
            return Histogram(name, meaning, labels, "unhaze", registry=registry, buckets=edges)

        self._requests = counter("requests", "Requests answered.", "transport", "route", "status")
        self._request_seconds = histogram("request_seconds", "Time to answer.", "transport", "route")
        self._stage_seconds = histogram("stage_seconds", "Time of one picture in one stage.", "stage")
        self._pictures = counter("pictures", "Pictures finished.", "source", "outcome", "model", "version")
        self._megapixels = counter("megapixels", "Millions of pixels in those pictures.", "source")
        self._failures = counter("failures", "Requests and files that failed.", "source", "code")
        self._haze = histogram("haze_level", "Haze found in a picture, from 0 to 1.", edges=_HAZE_LEVELS)
        self._queues = _Queues()
        registry.register(self._queues)

    def record_request(self, transport: str, route: str, status: str, seconds: float) -> None:
        self._requests.labels(transport, route, status).inc()
        self._request_seconds.labels(transport, route).observe(seconds)

    def record_failure(self, source: str, code: str) -> None:
        self._failures.labels(source, code).inc()

    def record_stages(self, seconds: Mapping[str, float]) -> None:
        for stage, spent in seconds.items():
            if stage != "total":
                self._stage_seconds.labels(stage).observe(spent)

    def record_picture(self, source: str, outcome: str, report: Report | FileResult) -> None:
        self._pictures.labels(source, outcome, report.model, str(report.version)).inc()
        self._megapixels.labels(source).inc((report.width or 0) * (report.height or 0) / 1e6)
        self.record_stages(report.seconds)
        if report.haze_level is not None:
            self._haze.observe(report.haze_level)

    def watch_models(self, dehazer: Dehazer, providers: ProviderReader) -> None:
        self.registry.register(_Models(dehazer, providers))

    def watch_budget(self, budget: PixelBudget) -> None:
        for name, meaning, read in [
            ("pixels_in_use", "Pixels of the pictures being worked on.", lambda: budget.pixels_in_use),
            ("pixels_limit", "The most pixels worked on at once.", lambda: budget.pixels),
        ]:
            Gauge(name, meaning, namespace="unhaze", registry=self.registry).set_function(read)

    def watch_queue(self, name: str, read: QueueReader) -> None:
        """`read` is called at each scrape."""
        self._queues.readers[name] = read


class _Models(Collector):
    def __init__(self, dehazer: Dehazer, providers: ProviderReader) -> None:
        self._dehazer, self._providers = dehazer, providers

    def collect(self) -> Iterator[Metric]:
        labels = ["model", "version"]
        defaults = GaugeMetricFamily("unhaze_model_info", "Each model's default version.", labels=labels)
        for model in self._dehazer.repository.models():
            defaults.add_metric([model.name, str(model.version)], 1)
        running = GaugeMetricFamily(
            "unhaze_model_provider", "What runs each loaded version.", labels=[*labels, "provider"]
        )
        for (name, version), provider in self._providers().items():
            running.add_metric([name, str(version), provider], 1)
        refusals = CounterMetricFamily(
            "unhaze_model_refusals", "Releases, versions and providers refused.", labels=["model", "cause"]
        )
        for cause, count in self._dehazer.loaded.refusals().items():
            refusals.add_metric(cause, count)
        yield from (defaults, running, refusals)
        if isinstance(self._dehazer, ServiceDehazer) and (sequence := self._dehazer.sequence):
            yield GaugeMetricFamily("unhaze_models_sequence", "The published release in force.", sequence)


class _Queues(Collector):
    def __init__(self) -> None:
        self.readers: dict[str, QueueReader] = {}

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up, depth, age = (
            GaugeMetricFamily(f"unhaze_queue_{name}", meaning, labels=["queue"])
            for name, meaning in [
                ("up", "Whether the queue could be read."),
                ("depth", "Entries waiting or being worked on."),
                ("age_seconds", "Age of the oldest entry."),
            ]
        )
        for name, read in self.readers.items():
            try:
                entries, seconds = read()
            except TemporaryError:  # the other metrics matter most while the database is away
                up.add_metric([name], 0)
                continue
            up.add_metric([name], 1)
            depth.add_metric([name], entries)
            age.add_metric([name], seconds)
        yield from (up, depth, age)
