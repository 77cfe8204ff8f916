import uuid

import pytest
import sqlalchemy as sa

from tests.support.servers import mysql, postgres


@pytest.fixture(scope="package")
def postgres_url():
    with postgres() as url:
        yield url


@pytest.fixture(scope="package")
def mysql_url():
    with mysql() as url:
        yield url


class Sql:
    def __init__(self, url):
        self.url, self.is_postgres, self.is_mysql = url, url.startswith("postgres"), url.startswith("mysql")
        self.engine = sa.create_engine(url, poolclass=sa.NullPool)

    def __call__(self, *statements):
        with self.engine.begin() as connection:
            for statement in statements:
                result = connection.exec_driver_sql(statement)
            return list(map(tuple, result)) if result.returns_rows else None


def new_database(url):
    name = f"db_{uuid.uuid4().hex}"
    with Sql(url).engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    return Sql(f"{url.rpartition('/')[0]}/{name}")


@pytest.fixture
def on_postgres(postgres_url):
    return new_database(postgres_url)


@pytest.fixture
def on_mysql(mysql_url):
    return new_database(mysql_url)


@pytest.fixture
def on_sqlite(tmp_path):
    return Sql(f"sqlite:///{tmp_path}/shop.db")


@pytest.fixture(params=["sqlite", *(pytest.param(name, marks=pytest.mark.slow) for name in ("postgres", "mysql"))])
def sql(request):
    return request.getfixturevalue(f"on_{request.param}")
