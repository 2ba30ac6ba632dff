"""Rules written as text: a SQL condition, or one of the named forms like `unique(a, b)`."""

import re
from collections.abc import Mapping
from dataclasses import replace

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from sureflow.errors import BindError
from sureflow.errors.diagnostic import nearest
from sureflow.frontends.sql import reading, row_context
from sureflow.frontends.sql.parser import Source, Text
from sureflow.frontends.stated_rules import Name, StatedRule, condition, wrong_rule
from sureflow.plan import types as t
from sureflow.plan.expressions import Expr, Literal
from sureflow.plan.relations import Columns, new_columns
from sureflow.plan.rules import Rule
from sureflow.plan.types import Period, Schema, Value
from sureflow.semantics import calls
from sureflow.semantics.calls import Semantics

_USAGE = {
    "unique": "unique(a, b)",
    "references": "references(a, table.b), or references((a, b), table.(c, d))",
    "max_rows": "max_rows(1000)",
    "min_rows": "min_rows(1)",
    "same_rows": "same_rows(table)",
    "same_rows_as": "same_rows_as(table)",
    "conserves": "conserves(a, table.b)",
    "fresh": "fresh(a, interval 6 hour)",
    "or_null": "or_null(a > 0)",
    "approx": "approx(a <= 100)",
}
_WRAPPERS = ("or_null", "approx")
_WORD = re.compile(r"[^\W\d]\w*")


def read_rule(
    text: Text, schema: Schema, semantics: Semantics, params: Mapping[str, Value]
) -> StatedRule | Rule:
    with reading(text) as source:
        reader = _Reader(source, semantics, params)
        return reader.rule(reader.tokens, new_columns(schema))


def table_in(text: Text) -> str | None:
    with reading(text) as source:
        reader = _Reader(source, "reference", {})
        tokens = reader.tokens
        while (form := reader.form(tokens)) and form[0] in _WRAPPERS and len(form[1]) == 1:
            tokens = form[1][0]
        if not form or form[0] not in ("references", "conserves", "same_rows", "same_rows_as"):
            return None
        rule = reader.rule(tokens, ())
    return rule.table.text if isinstance(rule, StatedRule) and rule.table else None


def read_age(text: str) -> Period:
    with reading(text if text.lower().startswith("interval") else f"interval {text}") as source:
        reader = _Reader(source, "reference", {})
        return reader.age(reader.tokens)


class _Reader:
    def __init__(self, source: Source, semantics: Semantics, params: Mapping[str, Value]) -> None:
        self.source, self.semantics, self.params = source, semantics, params
        self.tokens = source.tokens()
        self.kind = ""

    def form(self, tokens: list[Token]) -> tuple[str, list[list[Token]]] | None:
        """The name and the arguments, if `tokens` are one call of a named form."""
        name = tokens[0].text.lower() if tokens else ""
        if name not in _USAGE or tokens[0].token_type in (TokenType.STRING, TokenType.IDENTIFIER):
            return None
        arguments = _in_brackets(tokens[1:])
        return None if arguments is None else (name, arguments)

    def rule(self, tokens: list[Token], columns: Columns) -> StatedRule | Rule:
        start, end = tokens[0].start, tokens[-1].end + 1
        label, place = self.source.text.content[start:end], self.source.text.place(start, end)
        if (form := self.form(tokens)) is None:
            return condition(self._expression(tokens, columns), label, place)
        self.kind = form[0]
        rule = StatedRule(self.kind, label, place=place)
        match form:
            case _, arguments if not all(arguments):
                pass
            case "or_null" | "approx", [inner]:
                return replace(rule, argument=self.rule(inner, columns))
            case "unique", arguments:
                return replace(rule, columns=sum(map(self._names, arguments), ()))
            case "max_rows" | "min_rows", [count]:
                return replace(rule, argument=self._count(count))
            case "same_rows" | "same_rows_as", [table]:
                return replace(rule, table=self._table(table))
            case "fresh", [column, age]:
                return replace(rule, columns=self._names(column), argument=self.age(age))
            case "references" | "conserves", [own, other]:
                dots = [i for i, token in enumerate(other) if token.token_type == TokenType.DOT]
                if dots and 0 < dots[-1] < len(other) - 1:
                    parent, others = self._table(other[: dots[-1]]), other[dots[-1] + 1 :]
                    rule = replace(rule, table=parent, other_columns=self._names(others))
                    return replace(rule, columns=self._names(own))
        raise self._misuse(tokens)

    def age(self, tokens: list[Token]) -> Period:
        age = self._expression(tokens, ())
        if isinstance(age, Literal) and age.type == t.STRING:
            age = calls.cast(age, t.INTERVAL)
        if not isinstance(age, Literal) or not isinstance(age.value, Period):
            self.kind = "fresh"
            raise self._misuse(tokens)
        return age.value

    def _count(self, tokens: list[Token]) -> int:
        count = self._expression(tokens, ())
        numeric = isinstance(count.type, t.Integer | t.Float | t.Decimal)
        value = count.value if isinstance(count, Literal) and numeric else None
        if value is None or not 0 <= value < 1 << 127 or value != int(value):
            raise self._misuse(tokens)
        return int(value)

    def _expression(self, tokens: list[Token], columns: Columns) -> Expr:
        tree = self.source.expression(tokens)
        try:
            return row_context(self.source, columns, {}, self.semantics, self.params).bind(tree)
        except BindError as error:
            called = tree.find_all(exp.Anonymous) if error.code == "SF105" else ()
            for call in called:
                name, place = call.name.lower(), self.source.place(call)
                if name in _USAGE:
                    message = f"`{name}` is a rule, and can't be part of a condition"
                    raise wrong_rule(message, place, "state it as a rule of its own") from None
                if name in ("not_null", "notnull", "is_not_null"):
                    advice = "write `a is not null`"
                    raise wrong_rule(f"there is no rule `{name}`", place, advice) from None
                if call is tree and (close := nearest(name, _USAGE)):
                    advice = f"did you mean `{close}`?"
                    raise wrong_rule(f"there is no rule `{name}`", place, advice) from None
            raise

    def _names(self, tokens: list[Token]) -> tuple[Name, ...]:
        listed = _in_brackets(tokens) or [tokens]
        if any(len(name) != 1 for name in listed):
            raise self._misuse(tokens)
        return tuple(self._name(name[0]) for name in listed)

    def _table(self, tokens: list[Token]) -> Name:
        if len(tokens) % 2 == 0 or any(dot.token_type != TokenType.DOT for dot in tokens[1::2]):
            raise self._misuse(tokens)
        name = ".".join(self._name(token).text for token in tokens[::2])
        return Name(name, self.source.text.place(tokens[0].start, tokens[-1].end + 1))

    def _name(self, token: Token) -> Name:
        written = self.source.text.content[token.start : token.end + 1]
        if token.token_type != TokenType.IDENTIFIER and not _WORD.fullmatch(written):
            raise self._misuse([token])
        name = token.text if token.token_type == TokenType.IDENTIFIER else written
        return Name(name, self.source.text.place(token.start, token.end + 1))

    def _misuse(self, tokens: list[Token]) -> BindError:
        place = self.source.text.place(tokens[0].start, tokens[-1].end + 1)
        return wrong_rule(f"`{self.kind}` has wrong arguments", place, f"write {_USAGE[self.kind]}")


def _in_brackets(tokens: list[Token]) -> list[list[Token]] | None:
    """The parts between the commas, if `tokens` are one pair of brackets with what is inside."""
    if not tokens or tokens[0].token_type != TokenType.L_PAREN:
        return None
    parts: list[list[Token]] = [[]]
    depth = 0
    for token in tokens[1:-1]:
        kind = token.token_type
        depth += kind in (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE)
        depth -= kind in (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE)
        if depth < 0:
            return None
        if kind == TokenType.COMMA and not depth:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts if tokens[-1].token_type == TokenType.R_PAREN and not depth else None
