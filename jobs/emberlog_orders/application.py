"""The order-validation job."""

from datetime import timedelta
from typing import TYPE_CHECKING

from emberlog import App
from emberlog_orders import model, schemas
from emberlog_orders.details import Details
from emberlog_orders.fraud import AskedFraud, Fraud
from emberlog_orders.inventory import Inventory
from emberlog_orders.settings import Settings

if TYPE_CHECKING:
    from emberlog import ExpectationValidator

NAME = "order-validation"


def validate_orders(app: App, settings: Settings, *suites: "ExpectationValidator", fraud_service: bool = False) -> App:
    details, fraud = Details(), AskedFraud(settings) if fraud_service else Fraud(settings)
    if fraud_service:
        # Nobody is asked about an order that has failed already, yet its value counts in the session.
        details.requires = (fraud.name,)
    return app.validate(
        model.ORDERS,
        id="order_id",
        schema=schemas.ORDER,
        validators=[details, fraud, Inventory(), *suites],
        into=model.STATUS,
        verdicts=model.VALIDATIONS,
        dead_letters=model.DEAD_LETTERS,
        repeat_window=timedelta(days=settings.repeat_window_days),
    )
