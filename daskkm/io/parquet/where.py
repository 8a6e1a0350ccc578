"""A small SQL-like language for filters. It is parsed into tuples and never evaluated as code."""

from __future__ import annotations

import math
import re
from datetime import date, datetime, time
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple, NoReturn

Clauses = list[list[tuple[str, str, Any]]]

_TOKEN = re.compile(
    r"""(?P<time>\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?)?)
      | (?P<clock>\d\d:\d\d(?::\d\d(?:\.\d+)?)?)
      | (?P<number>[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?(?!\w))
      | (?P<word>\w[\w.]*)
      | (?P<quoted>'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`)
      | (?P<symbol><=|>=|==|!=|<>|\S)""",
    re.VERBOSE,
)
_COMPARISONS = {"=": "==", "==": "==", "!=": "!=", "<>": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_MAX_CLAUSES = 1000
_NANOSECONDS = re.compile(r"\.\d{6}0*[1-9]")


class _Token(NamedTuple):
    kind: str | None
    text: str

    @property
    def unquoted(self) -> str:
        quote = self.text[0]
        return self.text[1:-1].replace(quote * 2, quote) if self.kind == "quoted" else self.text


def parse_where(*texts: str) -> Clauses:
    """Turn text such as `fare > 0 and (zone in (1, 2) or tip is null)` into filters. All texts must hold."""
    return reduce(_both, map(_parse, texts))


def _both(clauses: Clauses, others: Clauses) -> Clauses:
    if len(clauses) * len(others) > _MAX_CLAUSES:
        raise ValueError("The filter has too many combinations of 'or'. Use 'in (...)' for lists.")
    return [left + right for left in clauses for right in others]


def _parse(text: str) -> Clauses:
    parser = _Parser(text)
    try:
        clauses = parser.any_of()
    except RecursionError:
        parser.fail("fewer parentheses")
    if parser.next.kind != "end":
        parser.fail("'and', 'or' or the end")
    return clauses


def _number(text: str) -> int | float | Decimal:
    """A decimal where a float would lose digits."""
    nearest = float(text)
    if not math.isfinite(nearest):
        return nearest
    if text.lstrip("+-").isdigit():
        return int(Decimal(text))
    return Decimal(text) if nearest and Decimal(text) != Decimal(repr(nearest)) else nearest


class _Parser:
    """Recursive descent. Each rule returns its part as an "or" of "and"s."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = (_Token(match.lastgroup, match[0]) for match in _TOKEN.finditer(text))
        self.next = next(self.tokens, _Token("end", ""))

    def any_of(self) -> Clauses:
        clauses = self.all_of()
        while self.accept("or"):
            clauses += self.all_of()
        return clauses

    def all_of(self) -> Clauses:
        clauses = self.term()
        while self.accept("and"):
            clauses = _both(clauses, self.term())
        return clauses

    def term(self) -> Clauses:
        if self.accept("("):
            clauses = self.any_of()
            self.expect(")")
            return clauses
        if self.next.kind not in ("word", "quoted"):
            self.fail("a column name")
        column = self.take().unquoted
        if self.accept("is"):
            operator = "is not" if self.accept("not") else "is"
            self.expect("null")
            return [[(column, operator, None)]]
        if self.accept("not"):
            self.expect("in")
            return [[(column, "not in", self.values())]]
        if self.accept("in"):
            return [[(column, "in", self.values())]]
        if self.next.text not in _COMPARISONS:
            self.fail("a comparison, 'in', 'not in' or 'is null'")
        return [[(column, _COMPARISONS[self.take().text], self.value())]]

    def values(self) -> list[Any]:
        closing = "]" if self.next.text == "[" else ")"
        self.expect("[" if closing == "]" else "(")
        values = [self.value()]
        while self.accept(","):
            values.append(self.value())
        self.expect(closing)
        return values

    def value(self) -> Any:
        kind, text = self.next
        if kind == "quoted":
            return self.take().unquoted
        if kind == "number":
            value: Any = _number(text)
        elif kind in ("time", "clock"):
            meaning: Any = time if kind == "clock" else date if len(text) == len("2000-01-01") else datetime
            try:
                value = meaning.fromisoformat(text)
            except ValueError:
                self.fail("a date or time that exists")
            if _NANOSECONDS.search(text):  # Python's times would drop them.
                value = text
        elif text.lower() in ("true", "false"):
            value = text.lower() == "true"
        else:
            self.fail("a number, a date, true, false or text in quotes")
        self.take()
        return value

    def take(self) -> _Token:
        token, self.next = self.next, next(self.tokens, _Token("end", ""))
        return token

    def accept(self, text: str) -> bool:
        if found := self.next.text.lower() == text:
            self.take()
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            self.fail(repr(text))

    def fail(self, wanted: str) -> NoReturn:
        found = "the end" if self.next.kind == "end" else repr(self.next.text)
        raise ValueError(f"Cannot read the filter {self.text!r}: expected {wanted}, but found {found}.")
