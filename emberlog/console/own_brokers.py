"""What `emberlog up` tells its console about the brokers that it runs."""

from collections.abc import Callable, Mapping
from typing import NamedTuple


class OwnBrokers(NamedTuple):
    addresses: Mapping[int, str]  # those for users, by node id; the console itself may come in by another listener
    start_again: Callable[[int], None] | None
