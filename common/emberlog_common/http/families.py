"""Metric families, from numbers that were counted elsewhere."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, TypeVar

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

F = TypeVar("F", CounterMetricFamily, GaugeMetricFamily)

Values = float | Mapping[Any, float]  # by the label's value, or by a tuple of them


def counter(name: str, help: str, values: Values, *labels: str) -> CounterMetricFamily:
    return _filled(CounterMetricFamily(name, help, labels=labels), values)


def gauge(name: str, help: str, values: Values, *labels: str) -> GaugeMetricFamily:
    return _filled(GaugeMetricFamily(name, help, labels=labels), values)


def histogram(
    name: str, help: str, bounds: Sequence[float], rows: Iterable[tuple[str, Sequence[int], float]], label: str
) -> HistogramMetricFamily:
    """A row has the label's value, a count for each bound and for what lies beyond, and the sum."""
    family, names = HistogramMetricFamily(name, help, labels=[label]), [*map(str, bounds), "+Inf"]
    for key, counts, total in rows:
        family.add_metric([key], list(zip(names, accumulate(counts), strict=True)), total)
    return family


def _filled(family: F, values: Values) -> F:
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        family.add_metric([str(part) for part in key] if isinstance(key, tuple) else [key], value)
    return family
