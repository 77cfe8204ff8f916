"""A SQLAlchemy engine whose failures are one line, with no password and no statement in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import sqlalchemy as sa

from emberlog_common.errors import DefinitionError, EmberlogError

_CONNECT_ARGUMENTS = {
    "sqlite": {"timeout": 60},
    "postgresql": {"connect_timeout": 10},
    "mysql": {"connect_timeout": 10},
}
_EXTRAS = {"psycopg": "postgresql", "pymysql": "mysql"}
# Whatever the server's own settings are, it must not cut a value to fit, or take the id 0 as a wish for a new one.
_MYSQL_SESSION = "SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'"


class DatabaseError(EmberlogError):
    """A database failed or refused. A connector tries again."""


class SqlDatabase:
    """It holds no connection between uses, so it can be pickled, and it outlives a restart of the server."""

    def __init__(self, url: str, password: str | None, table: str) -> None:
        try:
            self._url = sa.make_url(url)
            self.kind = self._url.get_dialect().name.replace("mariadb", "mysql")
            if "@" in (self._url.host or "") or (self.kind != "sqlite" and "@" in (self._url.database or "")):
                raise ValueError
        except (sa.exc.ArgumentError, ValueError):
            raise DefinitionError(
                "url must be like sqlite:///shop.db or postgresql://user@host/shop, with the password set apart"
            ) from None
        if password is not None:
            self._url = self._url.set(password=password)
        if self._url.drivername in ("mysql", "mariadb") and not find_spec("MySQLdb"):
            self._url = self._url.set(drivername=f"{self._url.drivername}+pymysql")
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
        usual = _CONNECT_ARGUMENTS.get(self.kind, {})
        try:
            engine = sa.create_engine(
                self._url,
                poolclass=sa.NullPool,
                hide_parameters=True,
                use_insertmanyvalues=False,  # one statement could not change a key twice
                connect_args={name: value for name, value in usual.items() if name not in self._url.query},
            )
            if self.kind == "mysql":  # before SQLAlchemy reads the mode, by which it quotes names
                sa.event.listen(engine, "connect", lambda made, _: made.cursor().execute(_MYSQL_SESSION), insert=True)
            with engine.connect() as connection:
                yield connection
        except ImportError as missing:
            package = f"'emberlog[{_EXTRAS[missing.name]}]'" if missing.name in _EXTRAS else missing.name
            raise DefinitionError(f"{self.name} needs a driver: pip install {package}") from None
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
        error = getattr(failure, "orig", None) or failure
        text = str(error.args[-1] if self.kind == "mysql" and error.args else error).strip().partition("\n")[0]
        for secret in (self._url.password, self._url.query.get("password")):
            text = text.replace(str(secret), "***") if secret else text
        return text
