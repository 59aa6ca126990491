import os
from contextlib import closing

import pytest

from tests.support.databases import ClickHouse, DuckDB, MariaDB, MySQL, PostgreSQL, Spark, SQLite

DATABASES = {
    database_class.dialect: database_class
    for database_class in (SQLite, DuckDB, PostgreSQL, MySQL, MariaDB, ClickHouse, Spark)
}


@pytest.fixture(params=os.environ.get("SQL_DATABASES", "sqlite,duckdb,postgres,mysql").split(","))
def database(request):
    with closing(DATABASES[request.param]()) as connection:
        yield connection


@pytest.fixture
def sqlite():
    with closing(SQLite()) as connection:
        yield connection


@pytest.fixture
def postgres():
    with closing(PostgreSQL()) as connection:
        yield connection


@pytest.fixture
def mysql():
    with closing(MySQL()) as connection:
        yield connection
