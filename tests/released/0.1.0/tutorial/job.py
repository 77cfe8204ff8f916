import sys
from pathlib import Path

from validators import Amount, Velocity

from emberlog import App

app = App("payments").validate(
    "payments",
    schema=(Path(__file__).parent / "payment.avsc").read_text(),
    id="payment_id",
    validators=[Amount(), Velocity()],
    into="payment-status",
)

if __name__ == "__main__":
    app.run(once="--once" in sys.argv)
