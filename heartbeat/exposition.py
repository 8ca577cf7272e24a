"""Prometheus's text format, for both sides."""

from collections.abc import Iterable, Iterator
from sys import intern

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import Metric
from prometheus_client.utils import floatToGoString


class Families:
    """The samples of one scrape. What is unknown has no sample, and so is never taken for zero."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._families: dict[str, Metric] = {}
        self.labels: dict[str, str] = {}
        """The labels that every later sample gets."""

    def add(self, name: str, meaning: str, value: float | None, **labels: str) -> None:
        """Add a sample, unless its value is None. A name that ends in _total is a counter's."""
        name = intern(f"{self._prefix}_{name}")
        if name not in self._families:
            kind = "counter" if name.endswith("_total") else "gauge"
            self._families[name] = Metric(name.removesuffix("_total"), meaning, kind)
        if value is not None:
            self._families[name].add_sample(name, self.labels | labels, value)

    def add_histogram(
        self, name: str, meaning: str, buckets: Iterable[tuple[float, float]], total: float, **labels: str
    ) -> None:
        """Add a histogram, from each bucket's upper bound and own count. The last bound is infinity."""
        name, count, labels = f"{self._prefix}_{name}", 0.0, self.labels | labels
        family = self._families.setdefault(name, Metric(name, meaning, "histogram"))
        bucket = f"{name}_bucket"
        for bound, more in buckets:
            count += more
            family.add_sample(bucket, labels | {"le": intern(floatToGoString(bound))}, round(count))  # type: ignore[no-untyped-call]
        family.add_sample(f"{name}_count", labels, round(count))
        family.add_sample(f"{name}_sum", labels, total)

    def add_all(self, registry: CollectorRegistry) -> None:
        """Add the metrics that prometheus_client keeps in a registry."""
        for each in registry.collect():
            family = self._families.setdefault(each.name, Metric(each.name, each.documentation, each.type))
            for sample in each.samples:
                family.add_sample(sample.name, self.labels | sample.labels, sample.value)

    def collect(self) -> Iterator[Metric]:
        """Give up the metrics one by one, so that their text can reuse the memory of their samples."""
        for name in list(self._families):
            yield self._families.pop(name)


def exposition(families: Families) -> web.Response:
    """The answer to a scrape: these metrics, and the process's own."""
    ProcessCollector(registry=(process := CollectorRegistry()))
    body = generate_latest(families) + generate_latest(process)
    response = web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
    response.enable_compression()
    return response
