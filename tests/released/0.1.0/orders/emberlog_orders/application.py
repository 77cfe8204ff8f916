"""The order-validation job."""

from datetime import timedelta
from typing import TYPE_CHECKING

from emberlog import App
from emberlog_orders import model, schemas
from emberlog_orders.details import Details
from emberlog_orders.fraud import Fraud
from emberlog_orders.inventory import Inventory
from emberlog_orders.settings import Settings

if TYPE_CHECKING:
    from emberlog import ExpectationValidator

NAME = "order-validation"


def validate_orders(app: App, settings: Settings, *suites: "ExpectationValidator") -> App:
    return app.validate(
        model.ORDERS,
        id="order_id",
        schema=schemas.ORDER,
        validators=[Details(), Fraud(settings), Inventory(), *suites],
        into=model.STATUS,
        verdicts=model.VALIDATIONS,
        dead_letters=model.DEAD_LETTERS,
        repeat_window=timedelta(days=settings.repeat_window_days),
    )
