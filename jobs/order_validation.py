"""Validates the orders in a running stack: spark-submit jobs/order_validation.py [--help]"""

import argparse
from pathlib import Path

from emberlog import App
from emberlog_orders.application import NAME, validate_orders
from emberlog_orders.settings import read_settings


def main() -> None:
    parser = argparse.ArgumentParser(description="Validate shop orders as they arrive.")
    parser.add_argument("--bootstrap-servers", help="the broker (default: that of `emberlog up`)")
    parser.add_argument("--registry-url", help="the schema registry (default: that of `emberlog up`)")
    parser.add_argument("--checkpoint", help=f"default: emberlog-data/checkpoints/{NAME}")
    parser.add_argument("--max-offsets-per-trigger", type=int, help="the most orders in a batch")
    parser.add_argument("--settings", type=Path, help="limits and times, as in conf/orders.toml")
    parser.add_argument("--fraud-service", action="store_true", help="leave the fraud check to jobs/fraud_service.py")
    parser.add_argument("--once", action="store_true", help="stop after the orders that are there now")
    options = vars(parser.parse_args())
    settings, once, fraud_service = map(options.pop, ("settings", "once", "fraud_service"))
    app = App(NAME, **options)  # from here on, an EmberlogError ends the job with one line
    validate_orders(app, read_settings(settings), fraud_service=fraud_service).run(once=once)


if __name__ == "__main__":
    main()
