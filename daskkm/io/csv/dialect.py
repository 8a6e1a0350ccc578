"""DuckDB finds a file's dialect and types, and splits its rows. Guesses that would lose rows are refused."""

from __future__ import annotations

import codecs
import glob
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import duckdb
import pyarrow as pa

from daskkm.io.csv.cells import NULL_MARKS, without_spaces
from daskkm.io.csv.text import numbered_rows

_MOST_TITLE_LINES = 20
_SAMPLE_ROWS = 2048  # Later rows correct the types, so a larger sample would only cost time.
_BATCH_BYTES, _THREAD_BYTES = 2**21, 2**25
# Left to guess these from a sample, DuckDB keeps later quotes in cells, and drops rows that start with #.
_FIXED: dict[str, Any] = {"quote": '"', "comment": "", "compression": "none", "hive_partitioning": False}
_BUFFERS = {"buffer_size": 2**23, "max_line_size": 2**21}


@dataclass(frozen=True)
class Options:
    """What the user says of the files. See `daskkm.read_csv`."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8"
    date_format: str | None = None
    types: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.separator is not None and len(self.separator) != 1:
            raise ValueError(f"separator must be one character; got {self.separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ','; got {self.decimal!r}.")
        if wrong := [kind for kind in self.types.values() if kind not in ("number", "text")]:
            raise ValueError(f"types gives each column 'number' or 'text'; got {wrong[0]!r}.")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"There is no encoding named {self.encoding!r}.") from None


@dataclass(frozen=True)
class Dialect:
    separator: str
    escape: str
    decimal: str
    skip_rows: int
    header: bool
    types: dict[str, str]  # as DuckDB names them, by column
    date_format: str | None
    time_format: str | None
    batch_rows: int = 0
    is_spaced: bool = False  # whether a space follows each separator, and so is no part of a cell
    floats: frozenset[str] = frozenset()  # the columns that DuckDB converts as it splits, which is faster

    def rows(self, path: str) -> Iterator[tuple[int, list[str]]]:
        """The rows that DuckDB gives, each with its line."""
        rows = islice(numbered_rows(path, self.separator), self.skip_rows + self.header, None)
        return (row for row in rows if row[1] or len(self.types) == 1)


class NotFloats(ValueError):
    """A column of `Dialect.floats` holds something else too, such as NA."""


class OutOfRoom(MemoryError):
    """The rows are too wide for several threads to share DuckDB's limit."""


class Parser:
    """An in-memory DuckDB that loads no extension. Paths and names reach it only as parameters."""

    def __init__(self) -> None:
        self._database, self._is_stopped = _connect(threads=1), False

    def stop(self) -> None:
        """End the splits that other threads are running."""
        self._is_stopped = True

    def sniff(self, path: str, name: str, options: Options) -> Dialect:
        with _errors(path, name):
            found = self._sniff(path, options)
            if options.separator is None and not _is_plain_table(found):
                # Decimal commas outnumber the separators, and a ragged row hides the true one.
                for separator in ";\t,":
                    with suppress(duckdb.InvalidInputException):
                        other = self._sniff(path, replace(options, separator=separator))
                        if len(other.types) > 1 and (other.header or not other.skip_rows):
                            found = other
                            break
            if options.decimal is None and found.separator == ";":
                other = self._sniff(path, replace(options, separator=";", decimal=","))
                found = max(found, other, key=lambda one: list(one.types.values()).count("DOUBLE"))
        _check(found, path, name, options)
        head = [cells for _, cells in islice(found.rows(path), 64)]
        widest = max((len("".join(cells)) for cells in head), default=0)
        later_cells = [cell for cells in head for cell in cells[1:] if cell]
        return replace(
            found,
            batch_rows=max(1, _BATCH_BYTES // (widest + 4 * len(found.types))),
            is_spaced=bool(later_cells) and all(cell.startswith(" ") for cell in later_cells),
        )

    def split(self, path: str, name: str, dialect: Dialect, n_threads: int = 1) -> Iterator[pa.RecordBatch]:
        """The cells in order. Most come as text: DuckDB would round 1.5 in a column of integers."""
        kinds = ["DOUBLE" if column in dialect.floats else "VARCHAR" for column in dialect.types]
        arguments = _FIXED | _BUFFERS
        arguments |= {"delim": dialect.separator, "escape": dialect.escape, "auto_detect": False}
        arguments |= {"skip": dialect.skip_rows, "header": dialect.header}
        arguments |= {"columns": {f"c{i}": kind for i, kind in enumerate(kinds)}}
        # On several threads, DuckDB holds on to buffers that it has read until it reaches its limit.
        room = f"{n_threads * _THREAD_BYTES} bytes"
        cursor = self._database.cursor() if n_threads == 1 else _connect(threads=n_threads, memory_limit=room)
        with _errors(path, name), cursor:
            cursor.execute("SET max_streaming_buffer_size = '4MB'")
            for batch in _call(cursor, "read_csv", path, arguments).to_arrow_reader(dialect.batch_rows):
                if self._is_stopped:
                    raise CancelledError
                yield without_spaces(batch) if dialect.is_spaced else batch

    def _sniff(self, path: str, options: Options) -> Dialect:
        given = {"delim": options.separator, "header": options.header, "skip": options.skip_rows}
        given |= {"decimal_separator": options.decimal}
        arguments = _FIXED | _BUFFERS | {"nullstr": ["", *NULL_MARKS], "sample_size": _SAMPLE_ROWS}
        arguments |= {key: value for key, value in given.items() if value is not None}
        with self._database.cursor() as cursor:
            result = _call(cursor, "sniff_csv", path, arguments)
            found = dict(zip(result.columns, result.fetchall()[0], strict=True))
        return Dialect(
            found["Delimiter"],
            "\\" if found["Escape"] == "\\" else '"',
            options.decimal or ".",
            found["SkipRows"],
            found["HasHeader"],
            {column["name"]: column["type"] for column in found["Columns"]},
            found["DateFormat"],
            found["TimestampFormat"],
        )


def _connect(**settings: Any) -> duckdb.DuckDBPyConnection:
    off = ["autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements"]
    config: dict[str, Any] = dict.fromkeys([*off, "enable_external_file_cache"], False)
    config |= {"temp_directory": "", "read_ahead_depth": 0, **settings}
    return duckdb.connect(config=config)


def _call(cursor: duckdb.DuckDBPyConnection, function: str, path: str, arguments: Mapping[str, Any]) -> Any:
    named = ", ".join(f"{key} = ${key}" for key in arguments)
    return cursor.sql(f"FROM {function}($path, {named})", params={"path": glob.escape(path), **arguments})


def _is_plain_table(found: Dialect) -> bool:
    return found.header and len(found.types) > 1 and not re.search("[;\t]", "".join(found.types))


def _check(found: Dialect, path: str, name: str, options: Options) -> None:
    first_name, width = next(iter(found.types)), len(found.types)
    joined = width == 1 and options.separator is None and re.search("[,;\t]", first_name)
    if joined or (options.skip_rows is None and found.skip_rows and not _skips_a_title(found, path)):
        _refuse_ragged(path, name, joined[0] if joined else found.separator, options.skip_rows or 0)
    line, cells = next(islice(numbered_rows(path, found.separator), found.skip_rows, None), (1, []))
    filled = [cell for cell in cells if cell.strip()]
    if options.skip_rows is None and found.header and width > 1 and cells and filled in ([], cells[:1]):
        raise ValueError(
            f"Line {line} of {name} looks like a title or an empty row, not a header. "
            "Remove what is above the header, or pass daskkm.read_csv(path, skip_rows=...)."
        )
    numbers = [int(cell) for cell in filled if cell.isdecimal()]
    counts_up = numbers and numbers == list(range(numbers[0], numbers[0] + len(filled)))
    if options.header is None and not found.header and counts_up and (width > 1 or numbers == [0]):
        raise ValueError(
            f"Line {line} of {name} counts up from {numbers[0]}, so it may be a header or a row. "
            "Give the columns names, or pass daskkm.read_csv(path, header=True) or header=False."
        )


def _skips_a_title(found: Dialect, path: str) -> bool:
    """DuckDB also passes over rows of data, if a wider row comes after them."""
    if not found.header or found.skip_rows > _MOST_TITLE_LINES:
        return False
    skipped = [cells for _, cells in islice(numbered_rows(path, found.separator), found.skip_rows)]
    return [] in skipped[-1:] or all(not any(cells[1:]) or cells[0].startswith("#") for cells in skipped)


def _refuse_ragged(path: str, name: str, separator: str, skip_rows: int) -> None:
    rows = (row for row in islice(numbered_rows(path, separator), skip_rows, None) if row[1])
    first_line, first = next(rows, (1, []))
    for line, cells in rows:
        if len(cells) != len(first):
            raise ValueError(
                f"Line {line} of {name} has {len(cells)} cell(s), but line {first_line} has {len(first)}. "
                "Mend or remove it. To pass over a title, use daskkm.read_csv(path, skip_rows=...)."
            )
    if len(first) > 1:
        raise ValueError(
            f"The rows of {name} cannot be split into cells. Look for a quote that is not closed."
        )


@contextmanager
def _errors(path: str, name: str) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        text = str(error).replace(path, name)
        if "Out of Memory" in text:
            raise OutOfRoom(f"There is not enough memory to parse {name}.") from None
        if "Conversion Error" in text:
            raise NotFloats(f"{name} has a cell that is not a number.") from None
        with open(path, "rb") as file:
            head = file.read(_BATCH_BYTES)
        if "Invalid unicode" in text or "\ufffd" in head.decode(errors="replace")[:-1]:
            raise ValueError(
                f"{name} is not UTF-8 text. Save it as UTF-8, or name its encoding, as in "
                "daskkm.read_csv(path, encoding='cp1252') or 'utf-16'."
            ) from None
        if 0 < head.count(b"\r\n") < head.count(b"\n") and "sniffing" in text:
            raise ValueError(f"{name} mixes Windows and Unix line ends. Save it with one kind.") from None
        if "sniffing" in text:
            _refuse_ragged(path, name, ",", 0)
        text = re.sub(r"(Original Line: .{80}).+", r"\1...", text)
        cause = " ".join(re.split("Possible |The search space|\n\n", text)[0].split())
        raise ValueError(f"Cannot read {name} as CSV: {cause[:500]}") from None
