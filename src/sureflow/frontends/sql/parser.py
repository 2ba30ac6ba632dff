"""sqlglot's parser, made to keep calls as they were written and to note where each node stands."""

import bisect
import functools
import itertools
import re
from collections.abc import Callable
from typing import Any, TypeAlias

from sqlglot import exp
from sqlglot.errors import ParseError
from sqlglot.tokenizer_core import Token, TokenType

from sureflow.errors import BindError, Place
from sureflow.errors.diagnostic import UserText
from sureflow.frontends import limits
from sureflow.frontends.sql.dialects.dialect import Dialect
from sureflow.frontends.sql.duckdb_syntax import with_duckdb_clauses
from sureflow.frontends.sql.operators import (
    over_a_sum,
    with_duckdb_levels,
    with_unclear_levels_refused,
)

Node: TypeAlias = Any
"""A node of sqlglot's tree, whose arguments have no static types."""
Text: TypeAlias = str | UserText

_SPAN = "sureflow_span"
_PLUS = "sureflow_plus"
_DOUBLED_QUOTE = "sureflow_doubled_quote"
_OWN_SYNTAX = {"CAST", "TRY_CAST", "EXTRACT", "POSITION", "SUBSTRING", "TRIM", "OVERLAY"}
_OWN_CALLS = {"grouping", "cardinality", "int", "float", "text", "unnest", "explode"}
_KEYWORD_CALLS = {"cast", "try_cast", "extract", "date_part", "substring", "trim", "like", "ilike"}
"""sqlglot's own nodes for these have readers."""
_TAKES_LAMBDA = re.compile(r"((list|array)_)?(transform|apply|filter|reduce)|columns", re.I)
_UNREADABLE = re.compile("[\0\ud800-\udfff]")
_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE)
_STEPS_FOR_EACH_TOKEN = 40
_SPANNED = (
    *("unary", "function_call", "expression", "types", "select", "table", "table_parts", "join"),
    *("where", "having", "qualify", "group", "named_window", "table_sample", "pivot"),
)
_CLAUSES_OF_A_CALL = exp.Window | exp.Filter | exp.WithinGroup | exp.IgnoreNulls | exp.RespectNulls
_SYMBOLS = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Neg: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.IntDiv: "div",
    exp.Mod: "%",
    exp.Pow: "^",
    exp.DPipe: "||",
    exp.BitwiseAnd: "&",
    exp.BitwiseOr: "|",
    exp.JSONExtract: "->",
    exp.JSONExtractScalar: "->>",
    exp.AtTimeZone: "at time zone",
    exp.TryCast: "cast",
}
_CLAUSES = {
    "sample": "SAMPLE",
    "pivots": "PIVOT",
    "key_expressions": "USING KEY",
    "into": "SELECT INTO",
    "locks": "FOR UPDATE",
    "connect": "CONNECT BY",
    "when": "time travel",
    "version": "time travel",
    "match": "MATCH_RECOGNIZE",
}


class Source:
    """One piece of the user's text: its tree, and errors that point into it."""

    def __init__(self, text: Text, dialect: Dialect, *, translated: bool = True) -> None:
        """Unless it is to be `translated` to DuckDB, every call is kept as it was written."""
        self.text = UserText(text) if isinstance(text, str) else text
        self.dialect, self._translated = dialect, translated
        self.fixed_place: Place | None = None
        """Set for text that we wrote, to the place of what it stands for."""
        content = self.text.content
        if len(content) > limits.MAX_CHARACTERS:
            raise limits.too_large("characters", limits.MAX_CHARACTERS, self.text.place())
        if bad := _UNREADABLE.search(content):
            raise self._syntax_error("it holds a character that is not text", *bad.span())
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", content))]

    def statement(self) -> Node:
        return self._parse(lambda parser: parser._parse_query_statement())

    def expression(self, tokens: list[Token] | None = None) -> Node:
        return self._parse(lambda parser: parser._parse_disjunction(), tokens)

    def written(self, node: Node) -> str:
        start, end = _span(node)
        return self.text.content[start:end]

    def place(self, node: Node) -> Place:
        if self.fixed_place:
            return self.fixed_place
        # Through the start of one line alone, so that a place costs the same in a long text.
        start, end = _span(node)
        text, line = self.text, bisect.bisect_right(self._line_starts, start) - 1
        first = max(self._line_starts[line], start - 200)
        column = (text.indent + 1 if line else text.column) + first - self._line_starts[line]
        piece = UserText(text.content[first : start + 200], text.file, text.line + line, column)
        return piece.place(start - first, end - first)

    def error(self, code: str, message: str, node: Node, next_step: str | None = None) -> BindError:
        return BindError(message, code=code, place=self.place(node), next_step=next_step)

    def unsupported(self, what: str, node: Node, next_step: str | None = None) -> BindError:
        advice = next_step or "write it another way; docs/sql.md lists what is read"
        return self.error("SF106", f"{what} is not supported", node, advice)

    def only(self, node: Node, *read: str) -> None:
        """Refuse `node` if it has an argument beside those that its reader looks at."""
        for key, value in node.args.items():
            if key not in read and value:
                part = value[0] if isinstance(value, list) else value
                what = _CLAUSES.get(key) or f"`{key.strip('_')}` in {node.key.upper()}"
                raise self.unsupported(what, part if isinstance(part, exp.Expr) else node)

    def _parse(self, rule: Callable[[Any], Node], tokens: list[Token] | None = None) -> Node:
        content, tokens = self.text.content, tokens or self.tokens()
        parser = _parser_class(self.dialect, self._translated)(dialect=self.dialect.grammar)
        parser.steps_left = _STEPS_FOR_EACH_TOKEN * len(tokens) + 20_000

        def whole(parser: Any) -> Node:
            tree = rule(parser)
            if tree is None or parser._curr:
                parser.raise_error("Unexpected token")
            return tree

        try:
            [tree] = parser._parse(whole, tokens, content)
            return tree
        except (RecursionError, MemoryError):
            raise
        except _TooSlow:
            place = self.text.place(parser._prev.start if parser._prev else 0)
            raise limits.too_large("readings of one token", _STEPS_FOR_EACH_TOKEN, place) from None
        except Exception as error:
            if isinstance(error.__cause__, RecursionError):
                raise error.__cause__ from None
            # On malformed text sqlglot's builders also raise IndexError, ValueError and the like.
            token, reason = parser._curr or tokens[-1], ""
            if isinstance(error, ParseError) and error.errors:
                reason = error.errors[0]["description"] or ""
            if not reason.startswith("Expect") or "<" in reason:
                reason = f"`{token.text[:40]}` is unexpected" if parser._curr else "it ends early"
            reason = reason[0].lower() + reason[1:]
            raise self._syntax_error(reason, token.start, token.end + 1) from None

    def tokens(self) -> list[Token]:
        tokenizer = self.dialect.grammar.tokenizer()
        try:
            tokens = tokenizer.tokenize(self.text.content)
        except Exception:
            start = tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
            rest = self.text.content[start:]
            start += len(rest) - len(rest.lstrip())
            raise self._syntax_error("a quote or comment is not closed", start, None) from None
        self._refuse_misread_comments(tokens)
        self._refuse_variables(tokens)
        while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
            tokens.pop()
        if not tokens:
            raise self._syntax_error("it is empty", 0, None)
        if len(tokens) > limits.MAX_TOKENS:
            raise limits.too_large("words and symbols", limits.MAX_TOKENS, self.text.place())
        depth = 0
        for token in tokens:
            token.comments = []
            depth += (token.token_type in _OPENING) - (token.token_type in _CLOSING)
            if depth > limits.MAX_NESTING:
                place = self.text.place(token.start, token.end + 1)
                raise limits.too_large("levels of nesting", limits.MAX_NESTING, place)
            if token.token_type == TokenType.SEMICOLON:
                raise self._syntax_error("it has several statements", token.start, token.end + 1)
            if token.token_type == TokenType.PIPE_GT:
                # sqlglot merges the steps as if they had no order, and drops a DISTINCT.
                raise self._syntax_error("pipe syntax is not supported", token.start, token.end + 1)
        return tokens

    def _refuse_misread_comments(self, tokens: list[Token]) -> None:
        """MySQL runs `/*! ... */`, and in Spark a backslash continues a line comment."""
        if not self.dialect.misread_comments:
            return
        pattern, content = re.compile(self.dialect.misread_comments), self.text.content
        starts = [0, *(token.end + 1 for token in tokens)]
        ends = [*(token.start for token in tokens), len(content)]
        for start, end in zip(starts, ends, strict=True):
            if found := pattern.search(content, start, end):
                reason = "the engine may run a part of this comment, or skip the text after it"
                raise self._syntax_error(reason, found.start(), found.end())

    def _refuse_variables(self, tokens: list[Token]) -> None:
        for token in tokens if self.dialect.substitutes_variables else ():
            if re.search(r"\$\{\S+\}", token.text):
                reason = "the engine replaces `${...}` with a variable's value"
                raise self._syntax_error(reason, token.start, token.end + 1)

    def _syntax_error(self, reason: str, start: int, end: int | None) -> BindError:
        return BindError(
            f"the text can't be read: {reason}",
            code="SF101",
            place=self.text.place(start, end),
            next_step=f"check the syntax, which is read as {self.dialect.name} SQL",
        )


class _TooSlow(Exception):
    """The parser backtracks, which some nested text makes exponential."""


def _span(node: Node) -> tuple[int, int]:
    """That of the node or else of its nearest ancestor that has one."""
    while node is not None:
        if span := node._meta and node._meta.get(_SPAN):
            return span  # type: ignore[no-any-return]
        node = node.parent
    return 0, 0


def _after_plus(parser: Any) -> Node:
    node = parser._parse_unary()
    if isinstance(inner := unwrapped(node), exp.Expr):
        inner.meta[_PLUS] = True
    return node


def has_plus(node: Node) -> bool:
    """Whether it was written after a `+` sign, which the parser drops."""
    return bool(unwrapped(node).meta.get(_PLUS))


def has_doubled_quote(node: Node) -> bool:
    """Whether it is `'a''b'` read as two texts, as in Spark 3. Later versions keep a quote."""
    return isinstance(node, exp.Concat) and bool(node.meta.get(_DOUBLED_QUOTE))


def _spanning(method: Callable[..., Node]) -> Callable[..., Node]:
    def parse(self: Any, *args: Any, **options: Any) -> Node:
        first = self._curr
        self.steps_left -= 1
        if self.steps_left < 0:
            raise _TooSlow
        node = method(self, *args, **options)
        if isinstance(node, exp.Expr) and first and self._curr is not first:
            node.meta[_SPAN] = (first.start, self._prev.end + 1)
        return node

    return parse


@functools.cache
def _parser_class(dialect: Dialect, translated: bool) -> Any:
    base: Any = dialect.grammar.parser_class
    if dialect.native:
        base = with_duckdb_clauses(with_duckdb_levels(base))
    elif not dialect.loose_concatenation:
        base = with_unclear_levels_refused(base)
    as_written = (dialect.computed_calls | dialect.parsed_as_written | _OWN_CALLS) - _KEYWORD_CALLS

    def kept(table: dict[str, Any], native_keeps: set[str]) -> dict[str, Any]:
        if dialect.native:
            return {name: rule for name, rule in table.items() if name in native_keeps}
        return {name: rule for name, rule in table.items() if name.lower() not in as_written}

    class Parser(base):  # type: ignore[misc]
        FUNCTIONS = kept(base.FUNCTIONS, set()) if translated else {}
        FUNCTION_PARSERS = kept(base.FUNCTION_PARSERS, _OWN_SYNTAX)
        if dialect.native:
            EXTRACT_FUNCTIONS: dict[str, Any] = {}
        UNARY_PARSERS = base.UNARY_PARSERS | {TokenType.PLUS: _after_plus}
        if dialect.loose_tilde:
            tilde = dialect.grammar.tokenize("~")[0].token_type
            UNARY_PARSERS = UNARY_PARSERS | {tilde: over_a_sum(exp.BitwiseNot)}

        def expression(self, node: Node, token: Any = None, comments: Any = None) -> Node:
            last = token or self._prev
            if last:
                left = node.args.get("this")
                if isinstance(node, exp.Anonymous) and node.expressions:
                    left = node.expressions[0]
                start = _span(left) if isinstance(left, exp.Expr) and left._meta else (0, 0)
                node.meta[_SPAN] = (start[0] if start[1] else last.start, last.end + 1)
            return super().expression(node, token)

        def note_span(self, node: Node, first: Token) -> Node:
            node.meta[_SPAN] = (first.start, self._prev.end + 1)
            return node

        def _parse_primary(self) -> Node:
            start, node = self._index, super()._parse_primary()
            if isinstance(node, exp.Concat):
                texts = self._tokens[start : self._index]
                if any(one.end + 1 == other.start for one, other in itertools.pairwise(texts)):
                    node.meta[_DOUBLED_QUOTE] = True
                    self.note_span(node, texts[0])
            return node

        def _parse_function_args(self, alias: bool = False) -> Any:
            # In `upper(j -> 'a')` the arrow reads JSON. Few functions take it for a lambda.
            before = self.LAMBDAS
            if dialect.native:
                takes_lambda = _TAKES_LAMBDA.fullmatch(self._tokens[self._index - 2].text)
                named_only = {TokenType.FARROW: base.LAMBDAS[TokenType.FARROW]}
                self.LAMBDAS: Any = base.LAMBDAS if takes_lambda else named_only
            try:
                return super()._parse_function_args(alias)
            finally:
                self.LAMBDAS = before

        def _parse_bracket(self, this: Node = None) -> Node:
            # sqlglot would read `array(a, b)[1]` and `t.array[1]` as the list `array[1]`.
            is_named = this is not None and this.name.upper() in self.ARRAY_CONSTRUCTORS
            if is_named and self._match(TokenType.L_BRACKET, advance=False):
                is_word = isinstance(this, exp.Column) and not this.table
                is_word = (is_word or isinstance(this, exp.Identifier)) and not any(
                    name.quoted for name in this.find_all(exp.Identifier)
                )
                this = this if is_word else self.expression(exp.Paren(this=this))
            return super()._parse_bracket(this)

        def _parse_in(self, this: Node, alias: bool = False) -> Node:
            # sqlglot would read `IN [a, b]` as `IN (a, b)`, which treats NULL in another way.
            if dialect.native and self._match(TokenType.L_BRACKET, advance=False):
                return self.expression(exp.In(this=this, field=self._parse_column()))
            return super()._parse_in(this, alias)

        def _parse_interval_span(self, this: Node, parse_function_unit: bool = True) -> Node:
            # In `interval '3' h`, the `h` names a column of three seconds.
            units = dialect.interval_units
            is_count = this.is_string and not re.search("[a-z]", this.name, re.I)
            is_quoted = self._curr.token_type == TokenType.IDENTIFIER
            if units and is_count and (is_quoted or not re.fullmatch(units, self._curr.text, re.I)):
                return self.expression(exp.Interval(this=this))
            return super()._parse_interval_span(this, parse_function_unit)

        def _parse_query_statement(self) -> Node:
            # sqlglot would keep any other statement as a raw command, and log it.
            kind = self._curr.token_type
            if kind in self.STATEMENT_PARSERS or kind in self.dialect.tokenizer_class.COMMANDS:
                self.raise_error("Expected a query, which starts with SELECT, WITH or FROM")
            return self._parse_statement()

        def _warn_unsupported(self) -> None:
            self.raise_error("Expected a query")

    for name in _SPANNED:
        setattr(Parser, f"_parse_{name}", _spanning(getattr(base, f"_parse_{name}")))
    return Parser


def called(node: Node, source: Source) -> str:
    """The name of a function as it was written, or else the symbol or kind of an operation."""
    while isinstance(node, _CLAUSES_OF_A_CALL):
        node = node.this
    if isinstance(node, exp.Anonymous):
        return str(node.name).lower()
    written = source.written(node)
    name = written.partition("(")[0].strip().lower()
    is_operator = isinstance(node, exp.Binary | exp.Cast | exp.AtTimeZone)
    is_operator &= not (isinstance(node, exp.Pow) and name in ("pow", "power"))
    if isinstance(node, exp.Func) and not is_operator and name.isidentifier():
        return name
    return _SYMBOLS.get(type(node), str(node.key))


def unwrapped(node: Node) -> Node:
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def chain(node: Node) -> list[Node]:
    """The operands of `a op b op c`, which the parser nests to the left, found with no stack."""
    operands, kind = [], type(node)
    while type(node) is kind:
        operands.append(node.expression)
        node = node.this
    return [node, *reversed(operands)]
