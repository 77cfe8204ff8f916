"""A running mirror's `/metrics` and `/ready`."""

from collections.abc import Iterator
from typing import Any

from emberlog.mirror.following import Mirror
from emberlog.mirror.route import MirrorError
from emberlog_common.http.families import gauge
from emberlog_common.http.server import WebServer
from emberlog_common.http.serving import Serving


def metrics_server(mirror: Mirror, serving: Serving, port: int) -> WebServer:
    def ready() -> None:
        for subject, problem in mirror.problems.copy().items():
            raise MirrorError(f"{subject}: {problem}")

    def metrics() -> Iterator[Any]:
        lags = {one.partition: one.lag for one in mirror.standings if one.lag is not None}
        yield gauge("emberlog_mirror_lag_offsets", "Offsets that are still to be copied.", lags, "topic", "partition")
        yield gauge("emberlog_mirror_problems", "What can't be copied at present.", len(mirror.problems))

    return serving.server(None, name="mirror", port=port, ready=ready, metrics=metrics)
