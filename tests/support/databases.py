"""Real databases behind one interface, and an assertion that a query predicts the same as its theory.

MariaDB, ClickHouse and Spark are too large for the test extra. The tests use them when SQL_DATABASES lists them.
"""

import json
import math
import os
import sqlite3
import struct
from functools import cache
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from tests.conftest import skip_or_fail
from tests.support.theories import to_nullable_list

TIME_TYPES = {"date": "DATE", "datetime": "TIMESTAMP", "time": "TIME", "duration": "INTERVAL", "period": "TEXT"}


class Database:
    """A connection that passes values as parameters, so that the tests share no quoting code with the export."""

    column_types: ClassVar = {}  # the database's name for a standard type, where it differs
    quote_character = '"'
    has_case_sensitive_names = False
    has_interval_type = False
    has_nan = True

    def quote_identifier(self, name):
        return (
            self.quote_character + name.replace(self.quote_character, 2 * self.quote_character) + self.quote_character
        )

    def set_time_zone(self, zone):
        self.run_query(f"SET TimeZone = '{zone}'")

    def create_view(self, name, query):
        self.run_query(f"CREATE TEMPORARY VIEW {name} AS {query}")

    def run_query(self, query, values=()):
        """Return the column names and the rows of the result."""
        cursor = self.connection.execute(query, values)
        return [column[0] for column in cursor.description or ()], cursor.fetchall()

    def close(self):
        self.connection.close()

    def populate_table(self, columns, table="rows"):
        """Recreate a table with a `row_index` column. `columns` maps names to (type, values)."""
        n_rows = max((len(values) for _, values in columns.values()), default=1)
        columns = {"row_index": ("INTEGER", range(n_rows)), **columns}
        types = {name: self.column_types.get(sql_type, sql_type) for name, (sql_type, _) in columns.items()}
        rows = zip(*(values for _, values in columns.values()), strict=True)
        self.create_table(table, types, list(rows))

    def create_table(self, table, types, rows):
        declarations = ", ".join(f"{self.quote_identifier(name)} {sql_type}" for name, sql_type in types.items())
        self.run_query(f"DROP TABLE IF EXISTS {self.quote_identifier(table)}")
        self.run_query(f"CREATE TEMPORARY TABLE {self.quote_identifier(table)} ({declarations})")
        self.insert_rows(self.quote_identifier(table), len(types), rows)

    def insert_rows(self, table, width, rows):
        placeholders = [
            ", ".join(f"${row_index * width + column + 1}" for column in range(width)) for row_index in range(len(rows))
        ]
        self.run_query(
            f"INSERT INTO {table} VALUES ({'), ('.join(placeholders)})", [value for row in rows for value in row]
        )

    def query_predictions(self, theory, table="rows"):
        """Return the outputs and the rule numbers, in row order."""
        _, rows = self.run_query(theory.to_sql(table, self.dialect, keys="row_index"))
        _, outputs, numbers = zip(*sorted(rows), strict=True)
        return list(outputs), list(numbers)

    def load_rows(self, theory, X):
        """Store rows in the documented column types."""
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, columns=theory.schema.names)
        frame = frame.rename(columns=str)
        columns = {"row_index": ("INTEGER", range(len(frame)))}
        seen = set()
        for feature in theory.schema.features:
            is_duplicate = not self.has_case_sensitive_names and feature.name.lower() in seen
            seen.add(feature.name.lower())
            if feature.name in theory.features:
                columns[feature.name + ("_1" if is_duplicate else "")] = self.encode_column(
                    feature, frame[feature.name]
                )
        self.populate_table(columns)

    def encode_column(self, feature, column):
        if feature.kind == "duration" and not self.has_interval_type:
            return "DOUBLE PRECISION", to_nullable_list(pd.to_timedelta(column) / pd.Timedelta(f"1 {feature.unit}"))
        values = to_nullable_list(column)
        if feature.is_time:
            return TIME_TYPES[feature.kind], [
                None if value is None else self.format_time(feature, value) for value in values
            ]
        types = set(map(type, feature.categories))
        if types == {bool}:
            return "BOOLEAN", values
        if str in types:
            return "TEXT", [None if value is None else str(value) for value in values]
        # A numeric column cannot hold the string that represents an unseen category, so use an unseen number.
        numbers = [-987.0 if isinstance(value, str) else value for value in values]
        numbers = [None if number is None else float(number) for number in numbers]
        # Both kinds of missing value occur.
        return "DOUBLE PRECISION", [
            math.nan if number is None and index % 2 and self.has_nan else number
            for index, number in enumerate(numbers)
        ]

    def format_time(self, feature, value):
        if feature.kind == "duration":
            return f"{value // pd.Timedelta(microseconds=1)} microseconds"
        return str(value)

    def assert_agrees(self, theory, X):
        self.load_rows(theory, X)
        assert_matches_predictions(theory, X, *self.query_predictions(theory))


def assert_matches_predictions(theory, X, outputs, numbers):
    assert numbers == [None if fired < 0 else fired + 1 for fired in theory.apply(X)], theory
    expected = to_nullable_list(theory.predict(X))
    if theory.schema.classes is None:
        assert [output is None for output in outputs] == [prediction is None for prediction in expected]
        assert all(type(output) is float for output in outputs if output is not None)
        # Exact, except for the tiny inputs that are flushed to zero to prevent an underflow in PostgreSQL.
        has_products = any(isinstance(rule.output, px.Product) for rule in theory.rules)
        relative_tolerance = 1e-12 if has_products else 0
        np.testing.assert_allclose(
            np.array(outputs, float), np.array(expected, float), rtol=relative_tolerance, atol=1e-199
        )
    else:
        assert outputs == expected


class SQLite(Database):
    dialect = "sqlite"

    def __init__(self):
        self.connection = sqlite3.connect(":memory:")

    def insert_rows(self, table, width, rows):
        self.connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * width)})", rows)

    def set_time_zone(self, zone):
        """Do nothing: an SQLite session has no time zone."""


class DuckDB(Database):
    dialect = "duckdb"
    has_interval_type = True

    def __init__(self):
        import duckdb

        self.connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


class PostgreSQL(Database):
    """The server that .ci/postgres starts. Its tables are temporary, so parallel tests are isolated."""

    dialect = "postgres"
    has_case_sensitive_names = True
    has_interval_type = True

    def __init__(self):
        directory = os.environ.get("TEST_POSTGRES_DIRECTORY")
        if not directory:
            skip_or_fail("a PostgreSQL server for the tests (see .ci/postgres)")
        from pg8000.native import Connection

        socket = str(Path(directory, ".s.PGSQL.5432"))
        self.connection = Connection("tests", database="postgres", unix_sock=socket, ssl_context=False)

    def run_query(self, query, values=()):
        result = self.connection.execute_unnamed(query, values)  # which does not rewrite the query text
        return [column["name"] for column in result.columns or ()], list(map(tuple, result.rows or ()))


class MySQL(Database):
    """The server that .ci/mysql starts. Each connection has a schema of its own, since views cannot be temporary."""

    dialect = "mysql"
    directory_variable = "TEST_MYSQL_DIRECTORY"
    column_types: ClassVar = {
        "REAL": "FLOAT",
        "TIMESTAMP": "DATETIME(6)",
        "TIMESTAMPTZ": "TIMESTAMP(6)",
        "TIME": "TIME(6)",
    }
    quote_character = "`"
    has_nan = False

    def __init__(self):
        directory = os.environ.get(self.directory_variable)
        if not directory:
            skip_or_fail("a MySQL server for the tests (see .ci/mysql)")
        import pymysql

        socket = str(Path(directory, "socket"))
        self.connection = pymysql.connect(unix_socket=socket, user="root", ssl_disabled=True, autocommit=True)
        self.schema = f"tests_{self.connection.thread_id()}"
        self.run_query(f"CREATE DATABASE {self.schema} CHARACTER SET utf8mb4")
        self.run_query(f"USE {self.schema}")

    def close(self):
        self.run_query(f"DROP DATABASE {self.schema}")
        super().close()

    def run_query(self, query, values=None):
        with self.connection.cursor() as cursor:
            cursor.execute(query, values)
            return [column[0] for column in cursor.description or ()], list(cursor.fetchall())

    def insert_rows(self, table, width, rows):
        self.run_query(f"INSERT INTO {table} VALUES {', '.join(['%s'] * len(rows))}", rows)

    def set_time_zone(self, zone):
        # The server has no table of named zones.
        self.run_query("SET time_zone = %s", [pd.Timestamp("2024-01-01", tz=zone).isoformat()[-6:]])

    def create_view(self, name, query):
        # A view cannot read a temporary table.
        self.run_query("CREATE TABLE copy AS SELECT * FROM `rows`")
        self.run_query("DROP TEMPORARY TABLE `rows`")
        self.run_query("RENAME TABLE copy TO `rows`")
        self.run_query(f"CREATE VIEW {name} AS {query}")


class MariaDB(MySQL):
    dialect = "mariadb"
    directory_variable = "TEST_MARIADB_DIRECTORY"


class ClickHouse(Database):
    """ClickHouse in this process, from the package chdb."""

    dialect = "clickhouse"
    column_types: ClassVar = {
        "DATE": "Date32",
        "TIMESTAMP": "DateTime64(6, 'UTC')",
        "TIMESTAMPTZ": "DateTime64(9, 'Asia/Kolkata')",
        "TIME": "Time64(6)",
    }
    has_case_sensitive_names = True

    def __init__(self):
        from chdb.session import Session

        self.connection = Session()
        self.connection.query("SET max_threads = 1, date_time_input_format = 'best_effort'")
        self.connection.query("SET data_type_default_nullable = 1, precise_float_parsing = 1")

    def quote_identifier(self, name):
        return super().quote_identifier(name.replace("\\", "\\\\"))

    def run_query(self, query):
        output = self.connection.query(query, "JSONCompactStrings").bytes()
        if not output:
            return [], []
        result = json.loads(output)
        parsers = [self._get_parser(column["type"]) for column in result["meta"]]
        rows = [
            tuple(None if text == "ᴺᵁᴸᴸ" else parse(text) for parse, text in zip(parsers, row, strict=True))
            for row in result["data"]
        ]
        return [column["name"] for column in result["meta"]], rows

    @staticmethod
    def _get_parser(sql_type):
        parsers = {"Float": float, "Int": int, "Bool": json.loads}
        return next((parse for name, parse in parsers.items() if name in sql_type), str)

    def insert_rows(self, table, width, rows):
        tuples = [f"({', '.join(map(self._encode_value, row))})" for row in rows]
        self.connection.query(f"INSERT INTO {table} VALUES {', '.join(tuples)}")

    @staticmethod
    def _encode_value(value):
        """Encode floats and strings as bytes, so that the table does not depend on how literals are parsed."""
        if isinstance(value, float):
            return f"reinterpretAsFloat64(unhex('{struct.pack('<d', value).hex()}'))"
        if isinstance(value, str):
            return "'" + "".join(f"\\x{byte:02x}" for byte in value.encode()) + "'" if ":" not in value else repr(value)
        return "NULL" if value is None else str(value)

    def set_time_zone(self, zone):
        self.run_query(f"SET session_timezone = '{zone}'")

    def create_view(self, name, query):
        self.run_query(f"CREATE TEMPORARY TABLE {name} AS {query}")


@cache
def start_spark():
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    return (
        builder.config("spark.driver.host", "127.0.0.1").config("spark.driver.bindAddress", "127.0.0.1").getOrCreate()
    )


class Spark(Database):
    """Spark in local mode, from the package pyspark."""

    dialect = "spark"
    column_types: ClassVar = {
        "TEXT": "STRING",
        "DOUBLE PRECISION": "DOUBLE",
        "TIMESTAMP": "TIMESTAMP_NTZ",
        "TIMESTAMPTZ": "TIMESTAMP",
    }
    quote_character = "`"

    def __init__(self):
        self.session = start_spark().newSession()

    def close(self):
        """Do nothing: the views belong to the session, and the JVM ends with the process."""

    def run_query(self, query):
        frame = self.session.sql(query)
        return frame.columns, list(map(tuple, frame.collect()))

    def create_table(self, table, types, rows):
        if "TIME" in types.values():
            pytest.skip("Spark has no type for a time of day")

        def encode_value(value):
            return "NULL" if value is None else f"CAST(X'{str(value).encode().hex()}' AS STRING)"

        tuples = ", ".join(f"({', '.join(map(encode_value, row))})" for row in rows)
        casts = [
            f"CAST(col{index} AS {sql_type}) AS {self.quote_identifier(name)}"
            for index, (name, sql_type) in enumerate(types.items(), 1)
        ]
        self.create_view(self.quote_identifier(table), f"SELECT {', '.join(casts)} FROM VALUES {tuples}")

    def set_time_zone(self, zone):
        self.run_query(f"SET TIME ZONE '{zone}'")

    def create_view(self, name, query):
        self.run_query(f"CREATE OR REPLACE TEMPORARY VIEW {name} AS {query}")
