"""Each kind of sqlglot expression, with its reader and the arguments which that reader heeds."""

from sqlglot import exp

from sureflow.errors import BindError
from sureflow.frontends import limits
from sureflow.frontends.builders import NULL
from sureflow.frontends.sql import (
    foreign,
    functions,
    lenient,
    literals,
    names,
    postgres,
    predicates,
    type_names,
)
from sureflow.frontends.sql.measures import measure_call
from sureflow.frontends.sql.opaque import opaque
from sureflow.frontends.sql.parser import Node, chain
from sureflow.frontends.sql.scope import Context, Reader
from sureflow.plan import logic
from sureflow.plan import types as t
from sureflow.plan.expressions import Call, Expr, Literal, Try
from sureflow.semantics import calls
from sureflow.semantics.properties import may_raise

_ARITHMETIC = {
    exp.Add: "add",
    exp.Sub: "subtract",
    exp.Mul: "multiply",
    exp.Div: "divide",
    exp.IntDiv: "int_divide",
    exp.Mod: "modulo",
}
_OPAQUE = (
    exp.Func | exp.Binary | exp.BitwiseNot | exp.AtTimeZone | exp.FromTimeZone | exp.Comprehension
)
_REFUSED = exp.Collate | exp.PropertyEQ | exp.Kwarg | exp.Operator | exp.Explode | exp.Columns


def read_expression(node: Node, cx: Context) -> Expr:
    value = lenient.value(node, cx, _read) if cx.binder.lenient else _read(node, cx)
    return postgres.retyped(node, value, cx) if cx.dialect.name == "postgres" else value


def _corrected(node: Node, cx: Context) -> Expr | None:
    runs_postgres = cx.dialect.name == "postgres" and not cx.binder.lenient
    return postgres.computed(node, cx) if runs_postgres else None


def _read(node: Node, cx: Context) -> Expr:
    cx.binder.spend(1, node)
    if known := _READERS.get(type(node)):
        cx.source.only(node, "this", *known[1])
    if type(node) not in _ARITHMETIC and (corrected := _corrected(node, cx)):
        return cx.binder.sizes.check(corrected)
    if known:
        return cx.binder.sizes.check(known[0](node, cx))
    if node is None:
        raise BindError("an expression is missing", code="SF101", place=cx.source.text.place())
    if isinstance(node, exp.AggFunc) and not cx.dialect.native:
        return measure_call(node, cx)
    if isinstance(node, _OPAQUE) and not isinstance(node, _REFUSED):
        return cx.binder.sizes.check(opaque(node, cx))
    what = "`*` here" if isinstance(node, exp.Star) else f"`{cx.source.written(node)[:60]}`"
    raise cx.source.unsupported("COLLATE" if isinstance(node, exp.Collate) else what, node)


def _name(node: Node, cx: Context) -> Expr:
    if parts := names.dotted(node):
        return names.resolve(parts, node, cx)
    if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        return names.field_of(cx.bind(node.this), node.expression.name, node, cx)
    if names.is_star(node):
        raise cx.source.unsupported("`*` here", node)
    method = node.expression if isinstance(node, exp.Dot) else node.this
    if not cx.dialect.native or not isinstance(method, exp.Anonymous) or node.args.get("db"):
        raise cx.source.unsupported("a call after a dot", node, "write f(x) for x.f()")
    # `x.f(y)` is `f(x, y)`. The call borrows its operands, which keep their places.
    call = exp.Anonymous(this=method.name)
    receiver = node.this if isinstance(node, exp.Dot) else node.args["table"]
    call.args["expressions"], call.parent = [receiver, *method.expressions], node
    return cx.bind(call)


def _connective(node: Node, cx: Context) -> Expr:
    combined = (logic.all_of if isinstance(node, exp.And) else logic.any_of)(
        cx.condition(operand) for operand in chain(node)
    )
    if isinstance(combined, Call) and combined.function == node.key:
        return Call(node.key, combined.args, t.BOOLEAN, cx.source.place(node))
    return combined


def _arithmetic(node: Node, cx: Context) -> Expr:
    steps: list[Node] = []
    # A lenient reader must see each step, since any may be the one that it can't model.
    while type(node) in _ARITHMETIC and not (steps and cx.binder.lenient):
        steps.append(node)
        node = node.this
    if len(steps) > limits.MAX_DEPTH:
        what = "levels of operations in one expression"
        raise limits.too_large(what, limits.MAX_DEPTH, cx.source.place(steps[0]))
    value = cx.bind(node)
    for step in reversed(steps):
        name, operand, build = _ARITHMETIC[type(step)], cx.bind(step.expression), cx.at(step)
        if cx.dialect.native:
            value = build.call(name, value, operand)
        else:
            modelled = foreign.arithmetic(name, value, operand, build, cx.dialect)
            value = cx.bound[id(step)] = modelled or _corrected(step, cx) or opaque(step, cx)
    return value


def _native_operator(name: str) -> Reader:
    """For an operator whose meaning is known only in DuckDB's dialect."""

    def read(node: Node, cx: Context) -> Expr:
        if not cx.dialect.native:
            return opaque(node, cx)
        return cx.at(node).call(name, cx.bind(node.this), cx.bind(node.expression))

    return read


def _negate(node: Node, cx: Context) -> Expr:
    value = cx.bind(node.this)
    return literals.negated(value) or cx.at(node).call("negate", value)


def _concatenate(node: Node, cx: Context) -> Expr:
    build, parts = cx.at(node), [cx.bind(part) for part in chain(node)]
    if not cx.dialect.native:
        # PostgreSQL takes a NULL list for an empty one.
        has_list = any(isinstance(part.type, t.List) for part in parts)
        if has_list or (not cx.dialect.plain_text and cx.dialect.name != "sqlite"):
            return opaque(node, cx)
        parts = [
            part
            if foreign.prints_alike(part) or part.type == t.BINARY
            else lenient.printed(part, build.opaque_cast(part, t.STRING), cx)
            for part in parts
        ]
    return build.concat(parts)


def _case(node: Node, cx: Context) -> Expr:
    if isinstance(node, exp.If):
        tests, otherwise, subject = [node], node.args.get("false"), None
    else:
        tests, otherwise = node.args["ifs"], node.args.get("default")
        subject = cx.once(cx.bind(node.this)) if node.this else None
    branches = []
    for test in tests:
        if subject is None:
            condition = cx.condition(test.this)
        else:
            condition = predicates.compare("eq", subject, cx.bind(test.this), test.this, cx)
        branches.append((condition, cx.bind(test.args.get("true"))))
    return cx.at(node).case(branches, cx.bind(otherwise) if otherwise else NULL)


def _cast(node: Node, cx: Context) -> Expr:
    build, written = cx.at(node), node.args["to"]
    to, value = type_names.read_type(written, cx.source), cx.bind(node.this)
    is_moment = isinstance(to, t.Time | t.Timestamp) and not cx.binder.lenient
    if is_moment and any(digits < 6 for digits in type_names.parameters(written, cx.source)):
        advice = "leave the precision out, and use date_trunc"
        raise cx.source.unsupported("a cast that drops digits of a second", node, advice)
    trying = isinstance(node, exp.TryCast)
    if trying and (cx.dialect.casts_raise or cx.dialect.plain_text) and not cx.dialect.native:
        # sqlglot reads Spark's CAST as TRY_CAST, which it was before ANSI mode.
        trying = cx.source.written(node).upper().startswith(("TRY_", "SAFE_"))
    if not trying and not node.args.get("format"):
        if cx.dialect.native:
            return build.cast(value, to)
        sizes = type_names.parameters(written, cx.source) if to == t.STRING else []
        if sizes and written.is_type("varchar") and cx.dialect.name in ("postgres", "trino"):
            text = foreign.cast(value, to, build, cx.dialect) or build.opaque_cast(value, to)
            return build.call("left", text, calls.literal(sizes[0]))
        exact = type_names.is_exact(written, cx.source) or value.type == t.NULL
        # Snowflake raises where text is too long, and cuts nothing.
        exact |= cx.dialect.name == "snowflake" and to == t.STRING and bool(cx.binder.lenient)
        modelled = foreign.cast(value, to, build, cx.dialect) if exact else None
        keyword = "TRY_CAST" if isinstance(node, exp.TryCast) and not cx.dialect.casts_raise else ""
        value = foreign.rounded(value, to, build, cx.dialect)
        return modelled or build.opaque_cast(value, to, keyword or "CAST")
    if node.args.get("format"):
        return build.cast(opaque(node, cx), to)
    # `Try` would also swallow an error of the operand, and a nested cast fails element by element.
    if cx.dialect.native and not may_raise(value) and not isinstance(to, t.List | t.Struct):
        try:
            cast = calls.cast(value, to, place=build.place)
            return cast if isinstance(cast, Literal) or cast is value else Try(cast)
        except BindError:
            pass
    return build.opaque_cast(foreign.rounded(value, to, build, cx.dialect), to, "TRY_CAST")


def _subscript(node: Node, cx: Context) -> Expr:
    if len(node.expressions) != 1:
        raise cx.source.error("SF101", "a subscript takes one index", node)
    if isinstance(index := node.expressions[0], exp.Slice) or not cx.dialect.native:
        return opaque(node, cx)
    value, key, build = cx.bind(node.this), cx.bind(index), cx.at(node)
    if isinstance(value.type, t.Struct) and isinstance(key, Literal) and isinstance(key.value, str):
        return names.field_of(value, key.value, node, cx)
    if isinstance(value.type, t.List):
        return build.call("list_extract", value, key)
    return opaque(node, cx)


def _list(node: Node, cx: Context) -> Expr:
    items = node.expressions
    if len(items) == 1 and isinstance(items[0], exp.Comprehension):
        return opaque(node, cx)
    if any(isinstance(item, exp.Select | exp.SetOperation) for item in items):
        raise cx.source.unsupported("ARRAY(subquery)", node, "write (SELECT list(x) FROM ...)")
    return cx.at(node).call("list_value", *map(cx.bind, items))


def _row(node: Node, cx: Context) -> Expr:
    """A row has no type in a plan, so it stands only where it is counted or compared."""
    if not isinstance(node.parent, exp.Distinct) or not node.expressions:
        raise cx.source.unsupported("a row as a value", node, "write a struct: {'a': a, 'b': b}")
    return cx.at(node).struct((f"v{i}", cx.bind(item)) for i, item in enumerate(node.expressions))


def _extract(node: Node, cx: Context) -> Expr:
    if not isinstance(node.this, exp.Var | exp.Literal | exp.Identifier):
        return opaque(node, cx)
    part, value, build = node.name.lower(), cx.bind(node.expression), cx.at(node)
    if cx.dialect.native:
        return build.call("date_part", calls.literal(part), value)
    return foreign.date_part(part, value, build) or opaque(node, cx)


def _with_keywords(name: str, *keys: str) -> Reader:
    """For `substring(a FROM b FOR c)` and the like, whose arguments the parser names."""

    def read(node: Node, cx: Context) -> Expr:
        args = [cx.bind(node.args[key]) for key in keys if node.args.get(key)]
        side = {"LEADING": "l", "TRAILING": "r"}.get(node.text("position"), "")
        return functions.apply(side + name, args, node, cx)

    return read


def _clock(type_: t.Type) -> Reader:
    def read(node: Node, cx: Context) -> Expr:
        if node.this:
            return opaque(node, cx)
        return cx.at(node).cast(cx.at(node).call("now"), type_)

    return read


def _adjacent_strings(node: Node, cx: Context) -> Expr:
    if not all(part.is_string for part in node.expressions):
        return opaque(node, cx)
    return calls.literal("".join(part.name for part in node.expressions))


def _coalesce(node: Node, cx: Context) -> Expr:
    return cx.at(node).call("coalesce", *map(cx.bind, [node.this, *node.expressions]))


def _escaped_string(node: Node, cx: Context) -> Expr:
    if node.args.get("is_bytes") or cx.dialect.name not in ("duckdb", "postgres"):
        return opaque(node, cx)
    return calls.literal(node.name)


_TWO = ("expression",)
_MANY = ("expressions",)
_READERS: dict[type, tuple[Reader, tuple[str, ...]]] = {
    exp.Column: (_name, ("table", "db", "catalog", "shadow")),
    exp.Dot: (_name, _TWO),
    exp.Identifier: (_name, ("quoted",)),
    exp.Paren: (lambda node, cx: cx.bind(node.this), ()),
    exp.Literal: (literals.literal, ("is_string",)),
    exp.RawString: (lambda node, cx: calls.literal(node.name), ()),
    exp.National: (lambda node, cx: calls.literal(node.name), ()),
    exp.ByteString: (_escaped_string, ("is_bytes",)),
    exp.Concat: (_adjacent_strings, ("expressions", "coalesce", "safe")),
    exp.Null: (lambda node, cx: NULL, ()),
    exp.Boolean: (lambda node, cx: Literal(bool(node.this), t.BOOLEAN), ()),
    exp.Interval: (literals.interval, ("unit", "fraction_in_string")),
    exp.Placeholder: (literals.parameter, ("jdbc",)),
    exp.Parameter: (literals.parameter, ()),
    exp.And: (_connective, _TWO),
    exp.Or: (_connective, _TWO),
    exp.Not: (lambda node, cx: cx.at(node).call("not", cx.condition(node.this)), ()),
    **dict.fromkeys(_ARITHMETIC, (_arithmetic, ("expression", "typed", "safe"))),
    exp.Pow: (_native_operator("power"), _TWO),
    exp.BitwiseAnd: (_native_operator("bitwise_and"), _TWO),
    exp.BitwiseOr: (_native_operator("bitwise_or"), _TWO),
    exp.Neg: (_negate, ()),
    exp.DPipe: (_concatenate, ("expression", "safe")),
    **dict.fromkeys(predicates.COMPARISONS, (predicates.comparison, _TWO)),
    exp.NullSafeEQ: (predicates.not_distinct, _TWO),
    exp.NullSafeNEQ: (predicates.not_distinct, _TWO),
    exp.Is: (predicates.is_, ("expression", "negate")),
    exp.Between: (predicates.between, ("low", "high", "symmetric")),
    exp.In: (predicates.in_, ("expressions", "query", "unnest", "field")),
    exp.Like: (predicates.like, ("expression", "negate")),
    exp.ILike: (predicates.like, ("expression", "negate")),
    exp.Escape: (predicates.like, _TWO),
    exp.Exists: (predicates.exists, ()),
    exp.Subquery: (predicates.scalar_subquery, ("order", "limit", "offset")),
    exp.Case: (_case, ("ifs", "default")),
    exp.If: (_case, ("true", "false")),
    exp.Coalesce: (_coalesce, ("expressions", "is_nvl", "is_null")),
    exp.Cast: (_cast, ("to", "format")),
    exp.TryCast: (_cast, ("to", "format", "safe", "requires_string", "null_on_text_overflow")),
    exp.Bracket: (_subscript, ("expressions", "offset", "source_offset", "safe", "json_access")),
    exp.Array: (_list, ("expressions", "bracket_notation", "struct_name_inheritance")),
    exp.Struct: (functions.struct, _MANY),
    exp.Tuple: (_row, _MANY),
    exp.Extract: (_extract, ("expression", "date_part", "zero_based_dow", "uses_session_timezone")),
    exp.Substring: (
        _with_keywords("substring", "this", "start", "length"),
        ("start", "length", "zero_start"),
    ),
    exp.Trim: (_with_keywords("trim", "this", "expression"), ("expression", "position")),
    exp.CurrentDate: (_clock(t.DATE), ()),
    exp.CurrentTimestamp: (_clock(t.TIMESTAMPTZ), ()),
    exp.Localtimestamp: (_clock(t.TIMESTAMP), ()),
    exp.Anonymous: (functions.function_call, _MANY),
    exp.Window: (measure_call, ("partition_by", "order", "spec", "alias", "over")),
    exp.Filter: (measure_call, _TWO),
    exp.WithinGroup: (measure_call, _TWO),
    exp.IgnoreNulls: (measure_call, ()),
    exp.RespectNulls: (measure_call, ()),
}
