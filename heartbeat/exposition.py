"""Prometheus's text format, for both sides."""

from collections.abc import Iterable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import Metric


class Families:
    """The samples of one scrape. What is unknown has no sample, and so is never taken for zero."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._families: dict[str, Metric] = {}

    def add(self, name: str, meaning: str, value: float | None, **labels: str) -> None:
        """Add a sample, unless its value is None. A name that ends in _total is a counter's."""
        name = f"{self._prefix}_{name}"
        if name not in self._families:
            kind = "counter" if name.endswith("_total") else "gauge"
            self._families[name] = Metric(name.removesuffix("_total"), meaning, kind)
        if value is not None:
            self._families[name].add_sample(name, labels, value)

    def collect(self) -> Iterable[Metric]:
        """The metrics, as prometheus_client asks a collector for them."""
        return self._families.values()


def exposition(families: Families, *others: CollectorRegistry) -> web.Response:
    """The answer to a scrape: these metrics, and the process's own."""
    ProcessCollector(registry=(process := CollectorRegistry()))
    body = generate_latest(families) + b"".join(map(generate_latest, (*others, process)))
    response = web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
    response.enable_compression()
    return response
