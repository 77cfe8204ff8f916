"""The REST routes, and how requests are read and refused. The routes' docstrings are the OpenAPI page."""

import asyncio
import json
import time
from collections.abc import Callable, Coroutine
from decimal import Decimal
from typing import Annotated, Any
from urllib.parse import quote, unquote

from fastapi import APIRouter, FastAPI, HTTPException, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from pydantic import AfterValidator
from starlette.exceptions import HTTPException as Refusal
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from emberlog import EmberlogError, SearchIndex
from emberlog_orders.model import MAIN_WAREHOUSE
from emberlog_orders.service.bodies import Hits, NewOrder, NewStockEvent, Order, Problem, QueryTime, Stock
from emberlog_orders.service.indexing import Indexer
from emberlog_orders.service.shop import READ_SECONDS, OrderDesk
from emberlog_orders.view.database import Status

_Answers = dict[int | str, dict[str, Any]]
_PROBLEMS: _Answers = {
    "4XX": {"model": Problem, "description": "The message names the field, the limit or the conflict."},
    503: {"model": Problem, "description": "The log is away. Send the same request again."},
}

_PROBLEMS_SHOWN = 10


def segment(raw: str) -> str:
    try:
        return unquote(raw, errors="strict")
    except UnicodeDecodeError:
        raise ValueError("it is not percent-encoded UTF-8") from None


Segment = Annotated[str, Path(description="Percent-encoded, a slash too."), AfterValidator(segment)]


def create_app(shop: OrderDesk, indexer: Indexer) -> FastAPI:
    app = FastAPIOffline(title="Orders", version="1", redoc_url=None, redirect_slashes=False)
    app.add_middleware(RawPaths)
    for kind in (Refusal, RequestValidationError):
        app.add_exception_handler(kind, answer_refusal)
    app.add_api_route("/", lambda: RedirectResponse("/docs"), include_in_schema=False)
    for router in (_orders(shop), _search(shop, indexer), _stock(shop)):
        app.include_router(router)
    return app


def _router(name: str) -> APIRouter:
    return APIRouter(prefix=f"/v1/{name}", tags=[name], route_class=StrictRoute, responses=_PROBLEMS)


def _repeat(model: type) -> _Answers:
    return {200: {"model": model, "description": "It was there already."}}


async def _refresh(shop: OrderDesk, response: Response) -> bool:
    if not (is_fresh := await shop.refresh()):
        _mark_stale(response)
    return is_fresh


def _mark_stale(response: Response) -> None:
    response.headers["Emberlog-Stale"] = "true"


def _orders(shop: OrderDesk) -> APIRouter:
    router = _router("orders")

    @router.post("", status_code=201, responses=_repeat(Order))
    async def place_order(order: NewOrder, response: Response) -> Order:
        """Answers once the log has the order. Another order under the same id is a 409."""
        state, is_new = await shop.place(order)
        response.status_code = 201 if is_new else 200
        response.headers["Location"] = f"/v1/orders/{quote(order.order_id, safe='')}"
        return Order.of(state)

    @router.get("/{id}")
    async def get_order(id: Segment, response: Response) -> Order:
        return Order.of(shop.order(id, await _refresh(shop, response)))

    @router.get("/{id}/validated", responses={202: {"model": Order, "description": "It is not decided yet."}})
    async def await_decision(
        id: Segment, response: Response, timeout: Annotated[float, Query(ge=0, le=300, description="Seconds.")] = 30
    ) -> Order:
        """Answers as soon as the order is decided, whichever way."""
        deadline = time.monotonic() + timeout
        state = shop.order(id, await _refresh(shop, response))
        if state.decision is None:
            await shop.watch.decision(id, deadline - time.monotonic())
            state = shop.order(id, is_fresh=False)
        response.status_code = 200 if state.decision else 202
        return Order.of(state)

    @router.post("/{id}/ship")
    async def ship_order(id: Segment) -> Order:
        """Takes a validated order's holds off the stock. Again is harmless; any other status is a 409."""
        return Order.of(await shop.close(id, "SHIPPED"))

    @router.post("/{id}/cancel")
    async def cancel_order(id: Segment) -> Order:
        """Releases the order's holds. Again is harmless; a failed or shipped order is a 409."""
        return Order.of(await shop.close(id, "CANCELLED"))

    return router


def _search(shop: OrderDesk, indexer: Indexer) -> APIRouter:
    router = _router("orders")

    async def await_index() -> bool:
        wanted, deadline = indexer.backlog().stop, time.monotonic() + READ_SECONDS
        while (backlog := indexer.backlog()) and backlog.start < wanted:
            if indexer.problem or time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.02)
        return True

    @router.get("")
    async def search_orders(
        response: Response,
        q: Annotated[str | None, Query(description="Words that must all be in the order.")] = None,
        customer_id: str | None = None,
        sku: str | None = None,
        status: Annotated[list[Status] | None, Query(description="Any of these.")] = None,
        since: Annotated[QueryTime | None, Query(description="Placed at this time or later.")] = None,
        until: Annotated[QueryTime | None, Query(description="Placed before this time.")] = None,
        limit: Annotated[int, Query(ge=0, le=1000)] = 20,
        offset: Annotated[int, Query(ge=0)] = 0,
    ) -> Hits:
        """Newest first."""
        await _refresh(shop, response)
        if not await await_index():
            _mark_stale(response)
        fields = {"customer_id": customer_id, "sku": sku and sku.strip(), "status": status}
        try:
            hits = await asyncio.to_thread(
                indexer.index.search, q, fields=fields, since=since, until=until, limit=limit, offset=offset
            )
        except SearchIndex.BadQuery as mistake:
            raise HTTPException(422, str(mistake)) from None
        except EmberlogError as failure:
            raise HTTPException(503, str(failure), {"Retry-After": "1"}) from None
        return Hits(total=hits.total, orders=[Order.of(state) for id in hits.ids if (state := shop.watch.order(id))])

    return router


def _stock(shop: OrderDesk) -> APIRouter:
    router = _router("stock")

    @router.post("/counts", status_code=201, responses=_repeat(Stock))
    async def count_stock(count: NewStockEvent, response: Response) -> Stock:
        """Sets what is on hand."""
        stock, is_new = await shop.record(count, "COUNT")
        response.status_code = 201 if is_new else 200
        return stock

    @router.post("/deliveries", status_code=201, responses=_repeat(Stock))
    async def deliver_stock(delivery: NewStockEvent, response: Response) -> Stock:
        """Adds to what is on hand."""
        stock, is_new = await shop.record(delivery, "DELIVERY")
        response.status_code = 201 if is_new else 200
        return stock

    @router.get("/{sku}")
    async def get_stock(sku: Segment, response: Response, warehouse: str = MAIN_WAREHOUSE) -> Stock:
        return shop.stock(warehouse, sku.strip(), await _refresh(shop, response))

    return router


class RawPaths:
    """Routes by the path as it was sent, so that %2F stays inside an id. A route then calls `segment`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("raw_path") and scope["path"].startswith("/v1/"):
            scope["path"] = scope["raw_path"].decode(errors="replace")
        await self._app(scope, receive, send)


class StrictRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, known = super().get_route_handler(), [each.alias for each in self.dependant.query_params]

        async def handle_exactly(request: Request) -> Response:
            if unknown := request.query_params.keys() - known:  # a misspelt filter would find every order
                offer = f"; there are {', '.join(known)}" if known else ""
                raise HTTPException(422, f"{min(unknown)[:100]}: there is no such parameter{offer}")
            kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
            if self.body_field and kind != "application/json":
                raise HTTPException(415, "the body must be JSON, with the header Content-Type: application/json")
            return await handle(_ExactJson(request.scope, request.receive))

        return handle_exactly


class _ExactJson(Request):
    """Never reads a price as a float. NaN is let through, so that the field that holds it is named."""

    async def json(self) -> Any:
        try:
            return json.loads(await self.body(), parse_float=Decimal, parse_constant=Decimal, object_pairs_hook=_object)
        except (json.JSONDecodeError, UnicodeDecodeError) as mistake:
            raise HTTPException(400, f"the body is not JSON: {mistake}") from None
        except (ValueError, ArithmeticError):
            raise HTTPException(400, "the body has a number with too many digits") from None
        except RecursionError:
            raise HTTPException(400, "the body is nested too deeply") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for name, value in pairs:
        if name in found:
            raise HTTPException(400, f"the body has the field {name[:100]!r} twice")
        found[name] = value
    return found


async def answer_refusal(_: Request, refusal: Exception) -> Response:
    if isinstance(refusal, RequestValidationError):
        refusal = Refusal(422, "; ".join(map(_described, refusal.errors()[:_PROBLEMS_SHOWN])))
    assert isinstance(refusal, Refusal)
    body = json.dumps({"error_code": refusal.status_code, "message": refusal.detail})
    return Response(body, refusal.status_code, refusal.headers, "application/json")


def _described(problem: dict[str, Any]) -> str:
    whole, *steps = problem["loc"]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:100]}" for step in steps).removeprefix(".")
    message = "there is no such field" if problem["type"] == "extra_forbidden" else problem["msg"]
    return f"{path or whole}: {message.removeprefix('Value error, ')}"
