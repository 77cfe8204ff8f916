"""`emberlog.CaptureSource`."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING

import pyarrow as pa

from emberlog_common.errors import DefinitionError
from emberlog_connectors.connect.batch import ConnectorSink, check_pace
from emberlog_connectors.formats.shape import ddl_shape

if TYPE_CHECKING:
    from emberlog_connectors.capture.running import Capture


@dataclass(frozen=True)
class CaptureSource:
    """A `Connector`'s source: a PostgreSQL table's rows, and then each change to them, in commit order.

    A `TopicSink` gets the changes in Debezium's envelope, and any other sink gets rows and deletes.

    >>> source = CaptureSource("postgresql://shop@localhost/shop", "orders")

    Args:
        url: The database's URL.
        table: The table, as `orders` or `shop.orders`. It needs a primary key.
        password: The password, if it is not in the URL.
        slot: Names the replication slot and the publication. By default, `emberlog_` and the connector's name.
        schema: Other plain types for some columns, such as "price decimal(12,2), ends_at string".
        max_rows: The most changes in a batch.
    """

    url: str = field(repr=False)
    table: str
    _: KW_ONLY
    password: str | None = field(default=None, repr=False)
    slot: str | None = None
    schema: str | None = None
    max_rows: int = 100_000


def open_capture(source: CaptureSource, connector: str, sink: ConnectorSink, say: Callable[[str], None]) -> "Capture":
    if not find_spec("psycopg"):
        raise DefinitionError("CaptureSource needs an extra: pip install 'emberlog[postgresql]'")
    from emberlog_connectors.capture.database import Postgres
    from emberlog_connectors.capture.running import Capture

    check_pace(source.max_rows)
    slot = source.slot or "emberlog_" + re.sub(r"[.-]", "_", connector.lower())
    if not re.fullmatch(r"[a-z0-9_]{1,63}", slot):
        raise DefinitionError(f"slot must be 1 to 63 small letters, digits or underscores, not {slot!r}")
    given = {} if source.schema is None else {name: each.type for name, each in ddl_shape(source.schema).fields.items()}
    is_plain = not any(pa.types.is_nested(kind) or pa.types.is_binary(kind) for kind in given.values())
    if source.schema is not None and not (given and is_plain):
        raise DefinitionError("the source's schema must list columns of plain types, such as 'price decimal(9,2)'")
    return Capture(Postgres(source.url, source.password, source.table, slot), given, source.max_rows, sink, say)
