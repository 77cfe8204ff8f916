"""Reads a server's metrics as Prometheus does."""

import re

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.manual.pages import PATHS

PAGE = PATHS["monitoring"]

_http = httpx.Client(timeout=60)


def get(url, **options):
    return _http.get(url, **options)


def documented():
    """The type and the labels of each metric on the monitoring page."""
    rows = re.findall(r"^\| `(emberlog_\w+)` \| (\w+) \|([^|]*)\|", PAGE.read_text(), re.MULTILINE)
    return {name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows}


class Scrape:
    def __init__(self, url, client=_http, **options):
        answer = client.get(f"{url}/metrics", **options).raise_for_status()
        self._families = list(text_string_to_metric_families(answer.text))

    def samples(self, name):
        return [each for family in self._families for each in family.samples if each.name == f"emberlog_{name}"]

    def __call__(self, name, **labels):
        """The sum of the samples with these labels, or None if there is none."""
        values = [each.value for each in self.samples(name) if labels.items() <= each.labels.items()]
        return sum(values) if values else None

    def assert_documented(self, *prefixes):
        """Names, types and labels. Every family must have a sample."""
        served = {
            family.name + ("_total" if family.type == "counter" else ""): (
                family.type,
                set(family.samples[0].labels) - {"le"},
            )
            for family in self._families
            if family.name.startswith("emberlog_")
        }
        wanted = tuple(f"emberlog_{prefix}_" for prefix in ("http", *prefixes))
        assert served == {name: row for name, row in documented().items() if name.startswith(wanted)}
