"""What the routes take and give. A body is refused for its form only: the job says whether an order makes sense."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from emberlog_orders import model
from emberlog_orders.mail.addresses import deliverable
from emberlog_orders.view.database import OrderState, Status

MAX_BODY_BYTES = 512 * 1024  # so that an order always fits one record
CLOSING_PREFIX = "closing:"

_MAX_TEXT_BYTES = 512  # the longest id that a search index takes
_MAX_QUANTITY = 10**12 - 1
_FOUR_PLACES = Decimal("0.0001")


def _plain(text: str) -> str:
    if re.search("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", text):
        raise ValueError("it may not hold a control character")
    if len(text.encode()) > _MAX_TEXT_BYTES:
        raise ValueError(f"it has more than {_MAX_TEXT_BYTES} bytes in UTF-8")
    return text


def _addressable(name: str) -> str:
    if name.strip() in ("", ".", ".."):
        raise ValueError("it may not be blank, . or .., which a URL can't name")
    return name


def _unreserved(id: str) -> str:
    if id.startswith(CLOSING_PREFIX):
        raise ValueError(f"ids that start with {CLOSING_PREFIX} are kept for shipping and cancelling")
    return id


def _digits_as_text(id: Any) -> Any:
    return str(id) if type(id) is int else id


def _address(text: str) -> str:
    deliverable(text)
    return text


def _no_underscore(price: Any) -> Any:
    if isinstance(price, str) and "_" in price:  # Python would read 2_55 as 255
        raise ValueError("it must be a number such as 2.55")
    return price


def _money(price: Decimal) -> Decimal:
    if price.copy_abs() >= 10**14 or price != price.quantize(_FOUR_PLACES):
        raise ValueError("a price has at most 14 digits before the point and 4 after it")
    return price.quantize(_FOUR_PLACES)


def _iso(moment: Any) -> Any:
    """A bare number could be seconds or milliseconds."""
    if not (isinstance(moment, str) and re.match(r"\d{4}-\d\d-\d\d", moment)):
        raise ValueError("it must be a time such as 2024-03-01T14:30:00Z")
    return moment


def _with_plus(moment: Any) -> Any:
    """In a URL, the + of +01:00 arrives as a space."""
    return re.sub(r"(:[\d.]+) (\d\d:?\d\d)$", r"\1+\2", moment) if isinstance(moment, str) else moment


def _utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year <= 8999:
        raise ValueError("its year must be 1970 to 8999")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


Text = Annotated[str, Field(max_length=200), AfterValidator(_plain)]
Name = Annotated[Text, AfterValidator(_addressable)]
Id = Annotated[Name, BeforeValidator(_digits_as_text)]
Time = Annotated[datetime, BeforeValidator(_iso), AfterValidator(_utc)]
QueryTime = Annotated[Time, BeforeValidator(_with_plus)]


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, body: Any) -> Any:
        """A storefront's form sends "" or null for an optional field that was left empty."""
        if not isinstance(body, dict):
            return body
        optional = {name for name, field in cls.model_fields.items() if not field.is_required()}
        return {name: value for name, value in body.items() if not (name in optional and value in ("", None))}


class NewLine(_Closed):
    sku: Annotated[Text, BeforeValidator(_digits_as_text)] = Field(examples=["85123A"])
    quantity: int = Field(strict=True, ge=-_MAX_QUANTITY, le=_MAX_QUANTITY, examples=[2])
    unit_price: Annotated[Decimal, BeforeValidator(_no_underscore), AfterValidator(_money)] = Field(examples=["2.55"])


class NewOrder(_Closed):
    order_id: Id = Field(description="Yours to choose. It is what makes a retry harmless.", examples=["A-1"])
    customer_id: Id | None = Field(None, description="Leave it out for a guest.", examples=["17850"])
    placed_at: Time | None = Field(None, description="UTC if it has no zone. By default, when it first arrives.")
    warehouse: Name = model.MAIN_WAREHOUSE
    country: Text | None = Field(None, examples=["France"])
    email: Annotated[str, AfterValidator(_address)] | None = Field(None, examples=["ann@example.com"])
    lines: list[NewLine] = Field(max_length=5000)

    @model_validator(mode="before")
    @classmethod
    def _has_no_status(cls, body: Any) -> Any:
        if isinstance(body, dict) and "status" in body:
            raise ValueError("status is given by validation, and a caller can't set it")
        return body

    def as_order(self, now: datetime) -> model.Order:
        lines = [model.Line(line.sku, line.quantity, line.unit_price) for line in self.lines]
        placed_at = self.placed_at or now
        return model.Order(self.order_id, self.customer_id, placed_at, self.warehouse, self.country, self.email, lines)


class NewStockEvent(_Closed):
    event_id: Annotated[Id, AfterValidator(_unreserved)] = Field(
        description="Yours to choose. It is what makes a retry harmless.", examples=["count-1"]
    )
    warehouse: Name = model.MAIN_WAREHOUSE
    sku: Annotated[Id, AfterValidator(str.strip)] = Field(examples=["85123A"])
    quantity: int = Field(strict=True, ge=0, le=_MAX_QUANTITY, examples=[100])


class Order(BaseModel):
    order_id: str
    status: Status
    decision: Literal["VALIDATED", "FAILED", "ERROR"] | None = Field(description="Stays when the status moves on.")
    failed_checks: list[model.Finding]
    errors: list[model.Finding]
    customer_id: str | None
    email: str | None
    placed_at: datetime
    warehouse: str
    country: str | None
    lines: list[model.Line]

    @classmethod
    def of(cls, state: OrderState) -> Self:
        order, decision = state.order, state.decision or model.Decision("")
        own = {name: getattr(order, name) for name in model.Order.__slots__}
        findings = {"failed_checks": decision.failed_checks, "errors": decision.errors}
        return cls.model_validate(own | findings | {"status": state.status, "decision": state.verdict})


class Hits(BaseModel):
    total: int
    orders: list[Order]


class Stock(BaseModel):
    warehouse: str
    sku: str
    on_hand: int
    held: int
    available: int = Field(description="Below zero after a count that is below what is held.")


class Problem(BaseModel):
    error_code: int
    message: str
