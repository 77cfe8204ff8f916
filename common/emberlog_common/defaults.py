"""Where things are when nobody says: what `emberlog up` serves."""

from pathlib import Path

BROKER = "127.0.0.1:9092"
REGISTRY = "http://127.0.0.1:8081"
DATA_DIRECTORY = Path("emberlog-data")
CHECKPOINTS = str(DATA_DIRECTORY / "checkpoints")

INTERACTIVE_PATIENCE = 3.0  # seconds to wait for the registry, when a person would rather hear that it is down

BROKER_VARIABLE = "EMBERLOG_BOOTSTRAP_SERVERS"
REGISTRY_VARIABLE = "EMBERLOG_REGISTRY_URL"
