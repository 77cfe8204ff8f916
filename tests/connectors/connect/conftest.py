import uuid

import pytest
import sqlalchemy as sa

from tests.support.servers import postgres


@pytest.fixture(scope="package")
def postgres_url():
    with postgres() as url:
        yield url


class Sql:
    def __init__(self, url):
        self.url, self.is_postgres = url, url.startswith("postgres")
        self.engine = sa.create_engine(url, poolclass=sa.NullPool)

    def __call__(self, *statements):
        with self.engine.begin() as connection:
            for statement in statements:
                result = connection.exec_driver_sql(statement)
            return list(map(tuple, result)) if result.returns_rows else None


@pytest.fixture
def on_postgres(postgres_url):
    name = f"db_{uuid.uuid4().hex}"
    with Sql(postgres_url).engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    return Sql(f"{postgres_url.rpartition('/')[0]}/{name}")


@pytest.fixture
def on_sqlite(tmp_path):
    return Sql(f"sqlite:///{tmp_path}/shop.db")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def sql(request):
    return request.getfixturevalue(f"on_{request.param}")
