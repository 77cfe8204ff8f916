"""A SQLAlchemy engine whose failures are one line, with no password and no statement in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from emberlog_common.errors import DefinitionError, EmberlogError


class DatabaseError(EmberlogError):
    """A database failed or refused. A connector tries again."""


class SqlDatabase:
    """It holds no connection between uses, so it can be pickled, and it outlives a restart of the server."""

    def __init__(self, url: str, password: str | None, table: str) -> None:
        try:
            self._url = sa.make_url(url)
            self.kind = self._url.get_dialect().name
            if "@" in (self._url.host or "") or (self.kind != "sqlite" and "@" in (self._url.database or "")):
                raise ValueError
        except (sa.exc.ArgumentError, ValueError):
            raise DefinitionError(
                "url must be like sqlite:///shop.db or postgresql://user@host/shop, with the password set apart"
            ) from None
        if password is not None:
            self._url = self._url.set(password=password)
        self.file = None
        if self.kind == "sqlite":
            if self._url.database in (None, "", ":memory:"):
                raise DefinitionError("a SQLite url must name a file, as sqlite:///shop.db does")
            self.file = Path(str(self._url.database)).absolute()
            self._url = self._url.set(database=str(self.file))
        self.name = str(self.file or sa.URL.create(self.kind, None, None, *self._url[3:6]))
        namespace, _, self.table = table.rpartition(".")
        self.namespace = namespace or None

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        waits = {"sqlite": {"timeout": 60}, "postgresql": {"connect_timeout": 10}}.get(self.kind, {})
        try:
            arguments = {name: value for name, value in waits.items() if name not in self._url.query}
            engine = sa.create_engine(self._url, poolclass=sa.NullPool, hide_parameters=True, connect_args=arguments)
            with engine.connect() as connection:
                yield connection
        except ImportError as missing:
            raise DefinitionError(f"{self.name} needs a driver: install the package {missing.name}") from None
        except sa.exc.SQLAlchemyError as failure:
            raise DatabaseError(f"{self.name}: {self.cause(failure)}") from None

    def reflect(self, connection: sa.Connection) -> sa.Table | None:
        try:
            return sa.Table(
                self.table, sa.MetaData(), schema=self.namespace, autoload_with=connection, resolve_fks=False
            )
        except sa.exc.NoSuchTableError:
            return None

    def cause(self, failure: Exception) -> str:
        text = str(getattr(failure, "orig", None) or failure).strip().partition("\n")[0]
        for secret in (self._url.password, self._url.query.get("password")):
            text = text.replace(str(secret), "***") if secret else text
        return text
