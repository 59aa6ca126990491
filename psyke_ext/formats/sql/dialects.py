"""SQL dialects: the interface between the query writer and a database, its implementations and their registry.

sqlglot supplies quotes, escapes and type names. It does not preserve comparison semantics (collation, NaN, time zones,
the type of a literal), so each dialect states those in its own SQL. The tests run the queries of the dialects that set
`is_tested`; the others follow the database's manual.
"""

import math
import re
import string
import sys
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import ClassVar, NoReturn, override

import sqlglot
from sqlglot import exp

from psyke_ext.errors import ParameterError, TheoryError
from psyke_ext.rules.decimals import format_number

NO_TIME_TYPE = {"time": "the database has no type for a time of day; use a number of seconds instead"}
STANDARD_TIME_LITERALS = {"date": "DATE {0}", "datetime": "TIMESTAMP {0}", "time": "TIME {0}"}

_ASCII_LOWER_CASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_BOOLEAN_TEXT_BRANCHES = (
    "WHEN LOWER({0}) IN ('1', '1.0', 'true') THEN 1 WHEN LOWER({0}) IN ('0', '0.0', 'false') THEN 0"
)
_NAN_TO_NULL = "CASE WHEN NOT IS_NAN(CAST({{0}} AS {type})) THEN CAST({{0}} AS {type}) END"

_MAX_EXACT_DIGITS = 15  # a double represents every integer of this length
_MAX_EXACT_POWER_OF_TEN = 22
_MAX_SHIFT = 62  # 2 ** 62 is the largest power of two among SQLite's integers
# SQLite rounds twice, so it misparses a decimal that is almost half an ULP from the nearest double.
_MAX_SAFE_ULP_FRACTION = Fraction(499, 1000)

# In DuckDB's SQL, which sqlglot translates.
_PORTABLE_READERS = {
    # NaN fails this test both where it is unordered and where it is ranked above every number.
    "number": "CASE WHEN ABS(CAST({0} AS DOUBLE)) <= CAST('1.7976931348623157e308' AS DOUBLE) "
    "THEN CAST({0} AS DOUBLE) END",
    "boolean": "{0}",
    "text": "{0}",
    "date": "CAST({0} AS DATE)",
    "datetime": "{0}",
    "time": "{0}",
    "period": "SUBSTRING({0}, 1, {length})",
}


class Dialect:
    """Formatter of identifiers, literals and column expressions for one database. The defaults are portable SQL."""

    is_tested: ClassVar[bool] = False  # whether the tests run the query in the database
    sqlglot_name: ClassVar[str] = ""  # if it differs from `name`
    # For each kind of feature, an expression that converts a column, {0}, to the value that the rules compare.
    readers: ClassVar[Mapping[str, str]] = {}
    # For each kind of time, the literal for its quoted ISO 8601 text, {0}. sqlglot writes a cast for the others.
    time_literals: ClassVar[Mapping[str, str]] = {}
    category_template: ClassVar[str] = "{0}"  # applies to a string literal what readers["text"] applies to a column
    unsupported_kinds: ClassVar[Mapping[str, str]] = {}  # the reason for each kind that cannot be compared exactly
    invalid_identifier: ClassVar[str] = ""  # a regular expression that finds what an identifier cannot contain
    has_case_sensitive_identifiers: ClassVar[bool] = False
    has_boolean_literals: ClassVar[bool] = True
    has_double_literals: ClassVar[bool] = False  # whether a literal with an exponent is a double, and not a decimal
    has_typed_columns: ClassVar[bool] = True  # whether a column's values must all be of one type
    checks_range: ClassVar[bool] = False  # whether a product that rounds to zero or to infinity is an error
    greatest: ClassVar[str] = "GREATEST"
    least: ClassVar[str] = "LEAST"

    def __init__(self, name: str) -> None:
        self.name = name

    def _generate_sql(self, expression: exp.Expr) -> str:
        return expression.sql(self.sqlglot_name or self.name)

    def reject_unsupported(self, subject: str, reason: str) -> NoReturn:
        """Raise the error for a part of a theory that this database cannot evaluate exactly."""
        raise TheoryError(f"dialect={self.name!r} cannot express {subject}: {reason}")

    def quote_identifier(self, name: str) -> str:
        _reject_nul(name)
        if self.invalid_identifier and (match := re.search(self.invalid_identifier, name)):
            self.reject_unsupported(f"the identifier {name!r}", f"{match[0]!r} is not allowed at index {match.start()}")
        return self._generate_sql(exp.to_identifier(name, quoted=True))

    def normalize_identifier(self, name: str) -> str:
        """Return a key that is equal for two identifiers if the database treats them as equal."""
        return name if self.has_case_sensitive_identifiers else name.lower()

    def format_string(self, value: str) -> str:
        _reject_nul(value)
        return self._quote_string(value)

    def _quote_string(self, value: str) -> str:
        return self._generate_sql(exp.Literal.string(value))

    def format_category(self, value: str) -> str:
        """Return the expression that equals a text column's reader expression only if the column holds `value`."""
        return self.category_template.format(self.format_string(value))

    def format_number(self, value: float) -> str:
        """Return an expression for exactly this double. A decimal literal need not convert to the nearest one."""
        text = format_number(value)
        if text.lstrip("-").isdigit():
            return text
        if not self.has_double_literals:
            return f"CAST('{text}' AS {self.double_type})"
        return text if "e" in text else f"{text}e0"

    def format_double(self, value: float) -> str:
        """Format a number that has the double type in any context, even among integers."""
        return f"CAST({self.format_number(value)} AS {self.double_type})"

    def format_logarithm(self, value: float) -> str:
        """Format the natural logarithm of `value`."""
        argument = self.format_number(value) if self.has_double_literals else self.format_double(value)
        return self._generate_sql(exp.Ln(this=exp.var(argument)))

    def format_boolean(self, value: bool) -> str:
        return str(value).upper() if self.has_boolean_literals else str(int(value))

    def format_time(self, kind: str, text: str) -> str:
        """Format a date, datetime or time-of-day literal from its ISO 8601 `text`."""
        if kind in self.time_literals:
            return self.time_literals[kind].format(f"'{text}'")
        type_name = {"date": "DATE", "datetime": "TIMESTAMP", "time": "TIME"}[kind]
        return self._generate_sql(exp.cast(exp.Literal.string(text), type_name))

    @property
    def double_type(self) -> str:
        return self._generate_sql(exp.DataType.build("DOUBLE"))

    def format_column_reader(self, kind: str, column: str, **details: int) -> str:
        """Return the expression that reads a column of this `kind`, with NULL for every missing value."""
        if kind in self.readers:
            return self.readers[kind].format(column, **details)
        placeholder = "the_column"  # so that a user's name is never parsed
        expression = sqlglot.parse_one(_PORTABLE_READERS[kind].format(placeholder, **details), read="duckdb")
        return self._generate_sql(expression).replace(placeholder, column)


def _reject_nul(text: str) -> None:
    if "\0" in text:
        raise TheoryError(f"SQL names and strings must not contain the character NUL; got {text!r}")


def format_sqlite_number(value: float) -> str:
    """Return an expression that SQLite evaluates to exactly `value`; for nearly all short decimals, the usual literal.

    SQLite does not always round a decimal to the nearest double. Version 3.40 parses 0.002877 one ULP off, so a row on
    that threshold would match another rule. Its arithmetic is exact, so such a number becomes a quotient: (2877 / 1e6).
    """
    text = format_number(value)
    decimal = Decimal(text)
    _, digits, exponent = decimal.as_tuple()
    power = int(exponent)
    if len(digits) > _MAX_EXACT_DIGITS or abs(power) > _MAX_EXACT_POWER_OF_TEN:
        return _format_with_powers_of_two(value)
    rounding_error = abs(Fraction(text) - Fraction(value))
    if rounding_error < _MAX_SAFE_ULP_FRACTION * Fraction(math.ulp(value)):
        return text
    significand = int(Fraction(text) / Fraction(10) ** power)
    return f"({significand} {'/' if power < 0 else '*'} 1e{abs(power)})"


def _format_with_powers_of_two(value: float) -> str:
    """Format `value` as an integer multiplied or divided by powers of two, which involves no rounding."""
    numerator, denominator = value.as_integer_ratio()
    if denominator > 1:
        operator = "/"
        shift = denominator.bit_length() - 1
    else:
        operator = "*"
        shift = max(numerator.bit_length() - _MAX_SHIFT, 0)
        numerator >>= shift
    text = f"CAST({numerator} AS REAL)"
    while shift:
        step = min(shift, _MAX_SHIFT)
        text += f" {operator} {2**step}"
        shift -= step
    return f"({text})"


class SQLiteDialect(Dialect):
    # SQLite parses only the extended format of ISO 8601, with an offset such as +01:00. That is the first argument,
    # without the fraction, which SQLite would round up. The subquery rewrites the other forms: the offsets +0100 and
    # +01, the basic format 20240131T0930, and reduced precision. SQLite would take a short one, 2024, for a Julian day.
    _IN_UTC = """COALESCE(
      CASE WHEN LENGTH({0}) > 9 THEN DATETIME(SUBSTR({0}, 1, 19) || LTRIM(SUBSTR({0}, 20), '.0123456789')) END,
      CASE WHEN {0} <> '' THEN (SELECT DATETIME(
        CASE WHEN LENGTH(d) = 8 AND d NOT LIKE '%-%' THEN PRINTF('%.4s-%.2s-%.2s', d, SUBSTR(d, 5), SUBSTR(d, 7))
          ELSE SUBSTR(d || '-01-01', 1, 10) END || ' '
        || CASE WHEN c LIKE '%:%' THEN SUBSTR(c || ':00', 1, 8)
          ELSE PRINTF('%.2s:%.2s:%.2s', c || '00', SUBSTR(c || '0000', 3), SUBSTR(c || '000000', 5)) END
        || CASE LENGTH(z) WHEN 3 THEN z || ':00' WHEN 5 THEN SUBSTR(z, 1, 3) || ':' || SUBSTR(z, 4) ELSE z END)
      FROM (SELECT d, SUBSTR(r, 1, LENGTH(r) - LENGTH(LTRIM(r, '0123456789:.'))) c, TRIM(LTRIM(r, '0123456789:.')) z
      FROM (SELECT SUBSTR(s, 1, INSTR(s, ' ') - 1) d, SUBSTR(s, INSTR(s, ' ') + 1) r
      FROM (SELECT REPLACE(REPLACE({0}, 'T', ' '), '/', '-') || ' ' s)))) END)"""

    is_tested = True
    readers: ClassVar = {
        # A bare CAST would read '' and 'NaN' as 0.
        "number": "CASE WHEN {0} = CAST({0} AS NUMERIC) THEN CAST({0} AS REAL) END",
        "boolean": f"CASE {_BOOLEAN_TEXT_BRANCHES} END",
        "text": "{0} COLLATE BINARY",
        "date": f"DATE({_IN_UTC})",
        "datetime": _IN_UTC,
        # The hour is padded to two digits, and the fraction and the offset are dropped.
        "time": "TIME(CASE WHEN {0} LIKE '_:%' THEN '0' ELSE '' END "
        "|| SUBSTR({0}, 1, LENGTH({0}) - LENGTH(LTRIM({0}, '0123456789:'))))",
        "period": "NULLIF(SUBSTR({0}, 1, {length}), '')",
    }
    time_literals: ClassVar = dict.fromkeys(STANDARD_TIME_LITERALS, "{0}")
    has_boolean_literals = False
    has_double_literals = True
    has_typed_columns = False
    greatest = "MAX"
    least = "MIN"

    @override
    def normalize_identifier(self, name: str) -> str:
        return name.translate(_ASCII_LOWER_CASE)

    @override
    def format_number(self, value: float) -> str:
        return format_sqlite_number(value)


class DuckDBDialect(Dialect):
    # Through the epoch, a column with a zone is read in UTC, whatever the zone of the session.
    _IN_UTC = "MAKE_TIMESTAMP(EPOCH_US({0}))"

    is_tested = True
    readers: ClassVar = {
        "number": "NULLIF(CAST({0} AS DOUBLE), 'NaN')",
        "boolean": "CASE WHEN TRY_CAST({0} AS DOUBLE) IS DISTINCT FROM 'NaN' THEN CAST({0} AS BOOLEAN) END",
        "text": 'CAST({0} AS TEXT) COLLATE "binary"',
        "date": f"CAST({_IN_UTC} AS DATE)",
        "datetime": _IN_UTC,
        "time": "CAST({0} AS TIME)",
        "duration": "CAST(EPOCH_US({0}) AS DOUBLE) / {microseconds}",
        "period": "SUBSTR(CAST({0} AS TEXT), 1, {length})",
    }
    has_double_literals = True

    @override
    def normalize_identifier(self, name: str) -> str:
        return name.translate(_ASCII_LOWER_CASE)


class PostgreSQLDialect(Dialect):
    _IN_UTC = "TO_TIMESTAMP(FLOOR(EXTRACT(EPOCH FROM {0}))) AT TIME ZONE 'UTC'"  # as in DuckDB
    _MAX_IDENTIFIER_BYTES = 63  # the rest is truncated

    is_tested = True
    readers: ClassVar = {
        "number": "NULLIF(CAST({0} AS DOUBLE PRECISION), 'NaN')",
        # Of the numeric types, only INTEGER has a cast to BOOLEAN. Every type has one to TEXT. The common values skip
        # the regular expression, which is slow.
        "boolean": """CASE CAST({0} AS TEXT)
      WHEN 'true' THEN TRUE WHEN 'false' THEN FALSE WHEN '1' THEN TRUE WHEN '0' THEN FALSE WHEN 'NaN' THEN NULL
      ELSE CAST(REGEXP_REPLACE(CAST({0} AS TEXT), '[.]0+$', '') AS BOOLEAN) END""",
        "text": 'CAST({0} AS TEXT) COLLATE "C"',
        # A cast strips the padding of CHAR(n), which a client receives. CONCAT keeps it.
        "padded_text": 'CASE WHEN {0} IS NOT NULL THEN CONCAT({0}) END COLLATE "C"',
        "date": f"CAST({_IN_UTC} AS DATE)",
        "datetime": _IN_UTC,
        "time": "CAST({0} AS TIME)",
        "duration": "CAST(EXTRACT(EPOCH FROM {0}) * 1000000 AS DOUBLE PRECISION) / {microseconds}",
        "period": 'SUBSTR(CAST({0} AS TEXT), 1, {length}) COLLATE "C"',
    }
    checks_range = True

    @override
    def normalize_identifier(self, name: str) -> str:
        return name.encode()[: self._MAX_IDENTIFIER_BYTES].decode(errors="ignore")

    @override
    def _quote_string(self, value: str) -> str:
        literal = super()._quote_string(value)
        if "\\" not in value:
            return literal
        # In an ordinary literal, the meaning of a backslash depends on standard_conforming_strings.
        return "E" + literal.replace("\\", "\\\\")

    @override
    def format_number(self, value: float) -> str:
        return format_number(value)  # its decimals do convert to the nearest double


class MySQLDialect(Dialect):
    # A TIMESTAMP column is displayed in the session's time zone, and a DATETIME column is not. Only JSON_TYPE tells
    # them apart within a query.
    _IN_UTC = """CASE JSON_TYPE(JSON_EXTRACT(JSON_ARRAY({0}), '$[0]'))
      WHEN 'TIMESTAMP' THEN TIMESTAMP '1970-01-01 00:00:00' + INTERVAL FLOOR(UNIX_TIMESTAMP({0})) SECOND
      ELSE CAST({0} AS DATETIME(6)) END"""

    is_tested = True
    readers: ClassVar = {
        # Numeric types have the character set 'binary'. A bare CAST would read '' and 'NaN' as 0, and an ENUM as its
        # index.
        "number": "CASE WHEN CHARSET({0}) = 'binary' THEN CAST({0} AS DOUBLE)\n"
        "      WHEN CONVERT({0} USING utf8mb4) REGEXP '^ *[-+]?[.]?[0-9]' THEN CAST(CONCAT({0}) AS DOUBLE) END",
        "boolean": f"CASE WHEN CHARSET({{0}}) = 'binary' THEN {{0}} <> 0\n      {_BOOLEAN_TEXT_BRANCHES} END",
        # Unlike utf8mb4_bin, this collation does not ignore trailing spaces.
        "text": "CONVERT({0} USING utf8mb4) COLLATE utf8mb4_0900_bin",
        "date": f"DATE({_IN_UTC})",
        "datetime": _IN_UTC,
        "time": "CAST({0} AS TIME(6))",
        "period": "NULLIF(SUBSTRING(CONVERT({0} USING utf8mb4), 1, {length}), '') COLLATE utf8mb4_bin",
    }
    time_literals = STANDARD_TIME_LITERALS
    invalid_identifier = r"(?s)[\U00010000-\U0010ffff]| \Z|(?<=.{64}).+"
    has_double_literals = True
    checks_range = True

    @override
    def _quote_string(self, value: str) -> str:
        # The introducer makes the literal independent of the connection's character set. The meaning of a backslash
        # depends on sql_mode, so a value that would need one is written in hexadecimal.
        if "\\" in value or not value.isprintable():
            return f"_utf8mb4 X'{value.encode().hex()}'"
        return f"_utf8mb4{super()._quote_string(value)}"


class MariaDBDialect(MySQLDialect):
    sqlglot_name = "mysql"
    readers: ClassVar = MySQLDialect.readers | {
        "text": "CONVERT({0} USING utf8mb4) COLLATE utf8mb4_nopad_bin",
        "date": "DATE({0})",
        "datetime": "CAST({0} AS DATETIME(6))",
    }


class ClickHouseDialect(Dialect):
    is_tested = True
    readers: ClassVar = {
        "number": "CASE WHEN NOT isNaN(toFloat64({0})) THEN toFloat64({0}) END",
        "boolean": "toBool(nullIf(toString({0}), 'nan'))",
        "text": "toString({0})",
        # Date and DateTime start in 1970.
        "date": "toDate32({0}, 'UTC')",
        "datetime": "{0}",  # a cast to a lower precision would round towards 1970
        "time": "toTime64({0}, 9)",
        "period": "nullIf(substring(toString({0}), 1, {length}), '')",
    }
    time_literals: ClassVar = {
        "date": "toDate32({0})",
        "datetime": "toDateTime64({0}, 0, 'UTC')",
        "time": "toTime64({0}, 9)",
    }
    has_case_sensitive_identifiers = True
    has_double_literals = True

    @override
    def format_number(self, value: float) -> str:
        # A 64-bit integer and a double have no common type, which the branches of a CASE need.
        text = super().format_number(value)
        return text if "e" in text else f"{text}e0"


class SparkDialect(Dialect):
    # TIMESTAMP is an instant, and is displayed in the session's time zone. DATE and TIMESTAMP_NTZ have no zone.
    _IN_UTC = """CASE TYPEOF({0}) WHEN 'timestamp'
      THEN TIMESTAMP_NTZ '1970-01-01 00:00:00' + MAKE_DT_INTERVAL(0, 0, 0, UNIX_SECONDS(CAST({0} AS TIMESTAMP)))
      ELSE CAST({0} AS TIMESTAMP_NTZ) END"""

    is_tested = True
    readers: ClassVar = {
        "number": "NULLIF(CAST({0} AS DOUBLE), CAST('NaN' AS DOUBLE))",
        "boolean": "CASE WHEN CAST({0} AS STRING) <> 'NaN' THEN CAST({0} AS BOOLEAN) END",
        "text": "CAST(CAST({0} AS STRING) AS BINARY)",  # bytes have no collation
        "date": f"CAST({_IN_UTC} AS DATE)",
        "datetime": _IN_UTC,
    }
    time_literals: ClassVar = {"date": "DATE {0}", "datetime": "TIMESTAMP_NTZ {0}"}
    unsupported_kinds = NO_TIME_TYPE  # TIME is disabled by default
    category_template = "CAST({0} AS BINARY)"
    invalid_identifier = r"\$\{"
    has_double_literals = True

    @override
    def _quote_string(self, value: str) -> str:
        # Spark substitutes ${name} before it parses the query.
        return super()._quote_string(value).replace("${", r"\u0024{")


class TransactSQLDialect(Dialect):
    # The cast gives the offset +00:00 to a value that has none.
    _IN_UTC = "SWITCHOFFSET(CAST({0} AS DATETIMEOFFSET), '+00:00')"

    readers: ClassVar = {
        "number": "CAST({0} AS FLOAT)",  # which has no NaN
        "boolean": "CAST({0} AS BIT)",
        # Under every collation, = ignores trailing spaces. So both operands get a terminator.
        "text": "(CAST({0} AS NVARCHAR(MAX)) + N'|') COLLATE Latin1_General_BIN2",
        "date": f"CAST({_IN_UTC} AS DATE)",
        "datetime": f"CAST({_IN_UTC} AS DATETIME2)",
        "time": "CAST({0} AS TIME)",
    }
    time_literals: ClassVar = {"datetime": "CAST({0} AS DATETIME2)"}
    category_template = "{0} + N'|'"
    invalid_identifier = r"(?s)(?<=.{128}).+"
    has_boolean_literals = False
    has_double_literals = True
    checks_range = True

    @override
    def normalize_identifier(self, name: str) -> str:
        return name.lower().rstrip(" ")

    @override
    def _quote_string(self, value: str) -> str:
        # A backslash before a line break is a line continuation, so the literal is split between the two.
        return "N" + re.sub(r"\\(?=\r?\n)", r"\\' + N'", super()._quote_string(value))

    @override
    def format_number(self, value: float) -> str:
        if 0 < abs(value) < sys.float_info.min:
            self.reject_unsupported(f"the number {value!r}", "a subnormal literal is read as 0")
        return super().format_number(value)


class OracleDialect(Dialect):
    # 181 and 231 are the codes of the two timestamp types with a time zone. SYS_EXTRACT_UTC would take a value of
    # any other type to be in the session's zone.
    _IN_UTC = """CASE WHEN SUBSTR(DUMP({0}), 1, 7) IN ('Typ=181', 'Typ=231')
      THEN SYS_EXTRACT_UTC(CAST({0} AS TIMESTAMP(9) WITH TIME ZONE)) ELSE CAST({0} AS TIMESTAMP(9)) END"""

    # A binary sort key is independent of NLS_COMP and NLS_SORT, and is not blank-padded.
    category_template = "NLSSORT(TO_NCHAR({0}), 'NLS_SORT=BINARY')"
    readers: ClassVar = {
        "number": "NANVL(CAST({0} AS BINARY_DOUBLE), NULL)",
        "text": category_template,
        "date": f"TRUNC({_IN_UTC})",  # a DATE has a time of day
        "datetime": _IN_UTC,
    }
    time_literals = STANDARD_TIME_LITERALS  # a cast from text would depend on NLS_DATE_FORMAT
    unsupported_kinds = NO_TIME_TYPE
    invalid_identifier = '"'
    has_case_sensitive_identifiers = True
    has_boolean_literals = False

    @property
    @override
    def double_type(self) -> str:
        return "BINARY_DOUBLE"  # DOUBLE PRECISION is a decimal type

    @override
    def _quote_string(self, value: str) -> str:
        if not value:
            self.reject_unsupported("the category or class ''", "the database treats an empty string as NULL")
        return super()._quote_string(value)

    @override
    def format_number(self, value: float) -> str:
        text = format_number(value)
        if text.lstrip("-").isdigit():
            return text
        # Any other literal is a decimal NUMBER. The text has no decimal point, which NLS_NUMERIC_CHARACTERS may change.
        exponent = int(Decimal(text).as_tuple().exponent)
        return f"TO_BINARY_DOUBLE('{Fraction(text) / Fraction(10) ** exponent}e{exponent}')"


class BigQueryDialect(Dialect):
    readers: ClassVar = {
        "number": _NAN_TO_NULL.format(type="FLOAT64"),
        "boolean": "CAST({0} AS BOOL)",
        "text": "COLLATE(CAST({0} AS STRING), '')",  # the empty specification removes a collation
        "datetime": "CAST({0} AS DATETIME)",
    }
    time_literals: ClassVar = STANDARD_TIME_LITERALS | {"datetime": "DATETIME {0}"}
    has_double_literals = True
    checks_range = True


class SnowflakeDialect(Dialect):
    # CONVERT_TIMEZONE would take a value without a time zone to be in the session's zone.
    _IN_UTC = """CASE WHEN SYSTEM$TYPEOF({0}) RLIKE 'TIMESTAMP_L?TZ.*'
      THEN CAST(CONVERT_TIMEZONE('UTC', {0}) AS TIMESTAMP_NTZ) ELSE CAST({0} AS TIMESTAMP_NTZ) END"""

    readers: ClassVar = {
        "number": "NULLIF(CAST({0} AS DOUBLE), CAST('NaN' AS DOUBLE))",
        "boolean": "CAST({0} AS BOOLEAN)",
        "text": "COLLATE(CAST({0} AS VARCHAR), 'utf8')",
        "date": f"CAST({_IN_UTC} AS DATE)",
        "datetime": _IN_UTC,
    }
    # Without a format, these would depend on the session's DATE_INPUT_FORMAT and its siblings.
    time_literals: ClassVar = {
        "date": "TO_DATE({0}, 'YYYY-MM-DD')",
        "datetime": "TO_TIMESTAMP_NTZ({0}, 'YYYY-MM-DD HH24:MI:SS')",
        "time": "TO_TIME({0}, 'HH24:MI:SS')",
    }
    has_case_sensitive_identifiers = True


class RedshiftDialect(Dialect):
    # Only the text of a TIMESTAMPTZ has a sign after a colon.
    _IN_UTC = """CASE WHEN CAST({0} AS VARCHAR) ~ ':.*[-+]'
      THEN TIMEZONE('UTC', CAST({0} AS TIMESTAMPTZ)) ELSE CAST({0} AS TIMESTAMP) END"""

    readers: ClassVar = {
        "number": "NULLIF(CAST({0} AS DOUBLE PRECISION), CAST('NaN' AS DOUBLE PRECISION))",
        "boolean": "CAST({0} AS BOOLEAN)",
        # As in Transact-SQL, = ignores trailing spaces.
        "text": "COLLATE(CAST({0} AS VARCHAR(MAX)) || '|', 'case_sensitive')",
        "date": f"CAST({_IN_UTC} AS DATE)",
        "datetime": _IN_UTC,
    }
    category_template = "({0} || '|')"
    checks_range = True


class TrinoDialect(Dialect):
    # A bare TIMESTAMP has three fractional digits, and a cast to it rounds.
    _IN_UTC = """CASE WHEN TYPEOF({0}) LIKE '%with time zone'
      THEN CAST(CAST({0} AS TIMESTAMP(12) WITH TIME ZONE) AT TIME ZONE 'UTC' AS TIMESTAMP(12))
      ELSE CAST({0} AS TIMESTAMP(12)) END"""

    readers: ClassVar = {
        "number": _NAN_TO_NULL.format(type="DOUBLE"),
        "boolean": "CAST({0} AS BOOLEAN)",
        "text": "CAST({0} AS VARCHAR)",  # a comparison with a CHAR is blank-padded
        "date": f"CAST({_IN_UTC} AS DATE)",
        "datetime": _IN_UTC,
    }
    time_literals = STANDARD_TIME_LITERALS
    has_double_literals = True


class DatabricksDialect(SparkDialect):
    is_tested = False


class DialectWithoutTime(Dialect):
    """Portable SQL for a database whose columns cannot hold a time of day."""

    unsupported_kinds = NO_TIME_TYPE


class TeradataDialect(Dialect):
    unsupported_kinds: ClassVar = {"text": "the database ignores trailing spaces, and by default case"}
    has_boolean_literals = False


_NON_SQL_DIALECTS = ("", "dax", "prql", "solr", "tableau")
_ALIASES = {"postgresql": "postgres", "mssql": "tsql", "sqlserver": "tsql"}
_DIALECT_CLASSES: dict[str, type[Dialect]] = {
    **{dialect.value: Dialect for dialect in sqlglot.Dialects if dialect.value not in _NON_SQL_DIALECTS},
    "sqlite": SQLiteDialect,
    "duckdb": DuckDBDialect,
    "postgres": PostgreSQLDialect,
    "mysql": MySQLDialect,
    "mariadb": MariaDBDialect,
    "clickhouse": ClickHouseDialect,
    "spark": SparkDialect,
    "bigquery": BigQueryDialect,
    "databricks": DatabricksDialect,
    "oracle": OracleDialect,
    "redshift": RedshiftDialect,
    "snowflake": SnowflakeDialect,
    "teradata": TeradataDialect,
    **dict.fromkeys(("tsql", "fabric"), TransactSQLDialect),
    **dict.fromkeys(("trino", "athena", "dune"), TrinoDialect),
    **dict.fromkeys(("doris", "druid", "exasol", "hive", "spark2", "starrocks"), DialectWithoutTime),
}


def get_dialect(name: str) -> Dialect:
    """Return the dialect called `name`, ignoring case."""
    key = str(name).lower()
    key = _ALIASES.get(key, key)
    if key not in _DIALECT_CLASSES:
        raise ParameterError(f"dialect must be one of {', '.join(sorted(_DIALECT_CLASSES))}; got {name!r}")
    return _DIALECT_CLASSES[key](key)
