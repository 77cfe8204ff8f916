"""Puts the Orders service together."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily

from emberlog import EmberlogError, Serving
from emberlog_orders import model
from emberlog_orders.service.bodies import MAX_BODY_BYTES
from emberlog_orders.service.indexing import Indexer
from emberlog_orders.service.routes import create_app
from emberlog_orders.service.shop import OrderDesk
from emberlog_orders.settings import Settings
from emberlog_orders.view.follower import open_view
from emberlog_orders.view.log import LogClient

GROUP = "order-service"  # it is never joined: each instance reads every partition

_READY_LAG = 1000  # records of a partition


class Service(NamedTuple):
    url: str
    shop: OrderDesk


@contextmanager
def orders_service(
    log: LogClient, settings: Settings, data_dir: Path, serving: Serving, port: int
) -> Iterator[Service]:
    folder = data_dir / "shop" / "api"
    with ExitStack() as running:
        follower = running.enter_context(open_view(log, settings, folder, GROUP, model.CLAIMS))
        if settings.search.url:  # nobody would be forgotten in an index that is no longer fed
            for file in folder.glob("search.sqlite*"):
                file.unlink()
        indexer = running.enter_context(Indexer(follower, settings.search.url or str(folder / "search.sqlite")))
        shop = OrderDesk(follower)

        def check_ready() -> None:
            if not follower.has_reached({each: end - _READY_LAG for each, end in follower.ends().items()}):
                raise EmberlogError(follower.problem or "the view is catching up with the log")

        def metrics() -> list[GaugeMetricFamily]:
            return [
                GaugeMetricFamily(
                    "emberlog_shop_waiters", "Requests that await a decision.", shop.watch.count_waiters()
                ),
                GaugeMetricFamily("emberlog_shop_index_backlog", "Changes not yet indexed.", len(indexer.backlog())),
            ]

        app = create_app(shop, indexer)
        server = serving.server(
            app, name="Orders service", port=port, ready=check_ready, metrics=metrics, max_body_bytes=MAX_BODY_BYTES
        )
        url = running.enter_context(server).url
        running.callback(shop.watch.close)
        yield Service(url, shop)
