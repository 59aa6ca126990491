"""Parse numbers in cells, with decimal marks, thousands separators, currency signs, percentages and units.

Only the units listed here are recognized, since most words after a number make a category: `3 stars`, `12 Main`.

Codes can be mistaken for other values: the postcode 02134 for a number, and Namibia's NA for a missing value. The table
reader keeps such columns as text. pandas does not, so a user's model may have been trained on either form.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from psyke_ext.errors import DataError

_UNIT_SYMBOLS = """
    nm µm mm cm dm m km mi yd mm² cm² m² km² ha cm³ m³ ml cl dl l µl gal cc µg mg g kg t oz
    ns µs ms m/s km/h mph mpg rpm bpm Hz kHz MHz GHz °C °F K ° Pa hPa kPa MPa bar mbar psi mmHg
    mV V kV mA mAh Ah W kW MW Wh kWh MWh hp J kJ cal kcal N kN Nm dB ppm ppb px kB KB MB GB TB Mbps Gbps
    mg/dl mg/l g/l g/dl mmol/l µmol/l kg/m² kg/m³ g/cm³ g/km µg/m³ USD EUR GBP CHF JPY CNY INR CAD AUD
"""
# Each line holds the spellings of one unit, and starts with its symbol.
_UNIT_SYNONYMS = """
    mm millimeter millimeters millimetre millimetres
    cm centimeter centimeters centimetre centimetres
    m meter meters metre metres
    km kms kilometer kilometers kilometre kilometres
    in inch inches
    ft foot feet
    mi mile miles
    sqft ft² ft2
    m² m2 sqm
    m³ m3
    kg/m² kg/m2
    km/h kph kmh
    l liter liters litre litres
    g gram grams
    kg kgs kilogram kilograms
    lb lbs
    µg ug mcg
    s sec secs second seconds
    min mins minute minutes
    h hr hrs hour hours
    days day
    weeks week
    months month
    years year yr yrs
"""
_UNIT_BY_SPELLING = {symbol: symbol for symbol in _UNIT_SYMBOLS.split()} | {
    spelling: line.split()[0] for line in _UNIT_SYNONYMS.splitlines() for spelling in line.split()
}
# Letter case is ignored except in one-letter symbols: 5 M and 5 G are not meters and grams.
_UNIT_BY_FOLDED_SPELLING = {
    spelling.casefold(): unit for spelling, unit in _UNIT_BY_SPELLING.items() if len(spelling) > 1
} | {"l": "l"}
_AMBIGUOUS_WITHOUT_SPACE = frozenset("stKNJVW")  # 80s, 401K and 12W are usually categories
_QUANTITY = re.compile(r"(?P<number>[-+−]?[.,]?\d(?:[\d.,'’\s]*\d)?)(?P<space>\s*)(?P<unit>[^\d\s.,][^\s.]{0,11})\.?")
_LAST_WORD = re.compile(r"[\s(\[]([^\s()\[\]]+)[)\]]?$")

DECIMAL_MARKS = (".", ",")
_SYMBOL_TRANSLATION = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "’": "'", **dict.fromkeys("$€£¥")})
_CAST_SAMPLE_SIZE = 100
_THOUSANDS_MARKS = {".": ", '", ",": ". '"}  # by decimal mark
_NUMBER_PATTERNS = {
    decimal: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{thousands}]\d{{3}})+)([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?", re.ASCII
    )
    for decimal, thousands in _THOUSANDS_MARKS.items()
}
_FLOAT_TRANSLATIONS = {
    decimal: str.maketrans(decimal, ".", thousands) for decimal, thousands in _THOUSANDS_MARKS.items()
}

NAMIBIA_CODE = "NA"
_ZERO_PADDED_PATTERN = re.compile(r"0[0-9]+")
_COUNTRY_CODE_PATTERN = re.compile(r"[A-Z]{2}")


def get_unit(spelling: str) -> str | None:
    """Return the symbol of the unit that `spelling` names, or None if it names no known unit."""
    return _UNIT_BY_SPELLING.get(spelling) or _UNIT_BY_FOLDED_SPELLING.get(spelling.casefold())


def split_unit(text: str) -> tuple[str, str]:
    """Split a cell into its number and its unit's symbol. Return `(text, "")` if it ends in no known unit."""
    match = _QUANTITY.fullmatch(text)
    if match is None or (not match["space"] and match["unit"] in _AMBIGUOUS_WITHOUT_SPACE):
        return text, ""
    unit = get_unit(match["unit"])
    return (match["number"], unit) if unit else (text, "")


def find_unit_in_name(column_name: str) -> str | None:
    """Return the unit at the end of a name such as `length_mm` or `length (mm)`."""
    match = _LAST_WORD.search(column_name.replace("_", " "))
    if match is None:
        return None
    # Without brackets, a letter or "min" has other meanings, as in sensor_t and temperature_min.
    is_ambiguous = len(match[1]) == 1 or match[1].lower() in ("min", "in", "day", "week", "month", "year")
    return None if is_ambiguous and not column_name.endswith((")", "]")) else get_unit(match[1])


def parse_number(text: str, decimal: str, percent: str | None = None) -> float | None:
    """Return the number in `text`, or None. A percentage is a number only if `percent` is "points" or "fraction"."""
    is_percentage = percent is not None and text.endswith("%")
    if is_percentage:
        text = text.removesuffix("%")
    text = text.translate(_SYMBOL_TRANSLATION).strip()
    if text.startswith("(") and text.endswith(")"):  # accounting notation for a negative number
        text = f"-{text[1:-1]}"
    if not _NUMBER_PATTERNS[decimal].fullmatch(text):
        return None
    number = float(text.translate(_FLOAT_TRANSLATIONS[decimal]))
    if is_percentage and percent == "fraction":
        return float(Decimal(repr(number)) / 100)  # in binary, 0.7 / 100 is less than 0.007
    return number


def is_number_like(text: str) -> bool:
    """Return whether `text` is a number with either decimal mark, or a percentage."""
    return any(parse_number(text, mark, "points") is not None for mark in DECIMAL_MARKS)


def is_quantity_like(text: str) -> bool:
    """Return whether `text` is a number, with or without a unit of measurement."""
    return is_number_like(split_unit(text)[0])


def detect_decimal_mark(cells: Iterable[str], separator: str) -> str:
    """Return the decimal mark of most unambiguous cells. Raise DataError if all are ambiguous, as 1,234 is."""
    mark_counts = Counter(dict.fromkeys(DECIMAL_MARKS, 0))
    ambiguous_cell = None
    for cell in dict.fromkeys(cells):
        if "," not in cell and "." not in cell:
            continue
        number_text, _ = split_unit(cell.strip())
        marks = [mark for mark in DECIMAL_MARKS if parse_number(number_text, mark, "points") is not None]
        if len(marks) == 1:
            mark_counts.update(marks)
        elif marks and ("," in cell or separator == ";"):  # elsewhere, 1.234 is a fraction by convention
            ambiguous_cell = cell
    if ambiguous_cell and not mark_counts.total():
        raise DataError(
            f"{ambiguous_cell.strip()} may be a fraction or have thousands; say which with --decimal . or ,"
        )
    return max(DECIMAL_MARKS, key=mark_counts.__getitem__)


def cast_numeric_column(cells: pa.ChunkedArray, decimal: str, missing: Iterable[str]) -> np.ndarray | None:
    """Cast `cells` to numbers with Arrow, which is fast. Return None unless each is a bare number or `missing`."""
    markers = list(missing)
    cells = pc.if_else(pc.is_in(cells, pa.array(markers, pa.string())), None, cells)
    if decimal == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    try:
        cells[:_CAST_SAMPLE_SIZE].cast(pa.float64())  # a cast that fails is slow, so most text is rejected here
        numbers = cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None

    sentinels = [parse_number(text, decimal) for text in markers]  # such as -999, which may be written -999.0
    is_missing = np.isin(numbers, [number for number in sentinels if number is not None])
    if is_missing.any():
        return np.where(is_missing, np.nan, numbers)
    if (numbers == np.floor(numbers)).all():
        for integer_type in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                return cells.cast(integer_type).to_numpy()
    return numbers


def has_leading_zeros(cells: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, f"^{_ZERO_PADDED_PATTERN.pattern}$")).as_py())


def are_zero_padded_codes(texts: Collection[str]) -> bool:
    """Return whether some `texts` have leading zeros, and none has the sign or fraction of a quantity."""
    if not any(map(_ZERO_PADDED_PATTERN.fullmatch, texts)):
        return False
    return not any(is_number_like(text) for text in texts if not text.isdigit())


def are_country_codes(texts: Collection[str]) -> bool:
    """Return whether `texts` holds NA and other pairs of uppercase letters, and nothing else."""
    return NAMIBIA_CODE in texts and len(texts) > 1 and all(map(_COUNTRY_CODE_PATTERN.fullmatch, texts))


def parse_like_pandas(column: pd.Series) -> pd.Series | None:
    """Return a code column as pandas parses it, with 2134 for 02134 and NaN for NA, or None for any other column."""
    texts = _get_distinct_texts(column)
    if are_country_codes(texts):
        return column.mask(column == NAMIBIA_CODE)
    if are_zero_padded_codes(texts) and all(text.isascii() and text.isdigit() for text in texts):
        return pd.to_numeric(column)
    return None


def parse_alternative_form(column: pd.Series) -> pd.Series | None:
    """Return the other form in which a model may take a text column: `parse_like_pandas`, or 187 for "187 mm"."""
    quantities = {text: split_unit(text.strip()) for text in _get_distinct_texts(column)}
    units = {unit for _, unit in quantities.values()}
    if len(units) != 1 or "" in units:
        return parse_like_pandas(column)
    try:
        decimal = detect_decimal_mark(quantities, separator=",")
    except DataError:  # "1,234 kg" stays text, unless --numeric has it parsed with the file's decimal mark
        return None
    numbers = {text: parse_number(number_text, decimal) for text, (number_text, _) in quantities.items()}
    return None if None in numbers.values() else column.map(numbers).astype(float)


def _get_distinct_texts(column: pd.Series) -> list[str]:
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return []
    return [str(value) for value in column.dropna().unique()]
