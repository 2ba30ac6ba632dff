"""Each kind of sqlglot expression, with its reader and the arguments which that reader heeds."""

from sqlglot import exp

from sureflow.errors import BindError
from sureflow.frontends import limits
from sureflow.frontends.builders import NULL
from sureflow.frontends.sql import (
    casts,
    columns,
    containers,
    functions,
    lenient,
    literals,
    names,
    predicates,
)
from sureflow.frontends.sql.measures import is_aggregate, measure_call
from sureflow.frontends.sql.opaque import opaque
from sureflow.frontends.sql.parser import Node, called, chain, has_doubled_quote
from sureflow.frontends.sql.scope import Context, Reader
from sureflow.plan import logic
from sureflow.plan import types as t
from sureflow.plan.expressions import Call, Expr, Literal
from sureflow.semantics import calls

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
    if cx.binder.lenient:
        return lenient.value(node, cx, _read)
    return cx.dialect.retyped(node, _read(node, cx), cx)


def _corrected(node: Node, cx: Context) -> Expr | None:
    return None if cx.binder.lenient else cx.dialect.corrected(node, cx)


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
    if isinstance(node, exp.Func) and not cx.dialect.native:
        is_listed = cx.binder.lenient and is_aggregate(called(node, cx.source), cx)
        if is_listed or isinstance(node, exp.AggFunc):
            return measure_call(node, cx)
    if isinstance(node, _OPAQUE) and not isinstance(node, _REFUSED):
        return cx.binder.sizes.check(opaque(node, cx))
    what = "`*` here" if isinstance(node, exp.Star) else f"`{cx.source.written(node)[:60]}`"
    raise cx.source.unsupported("COLLATE" if isinstance(node, exp.Collate) else what, node)


def _name(node: Node, cx: Context) -> Expr:
    if lenient.is_keyword_value(node, cx):
        what = f"`{node.name}`, which is a value of the session,"
        raise cx.source.unsupported(what, node, "for a column, put the name in quotes")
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
        symbol = "//" if cx.dialect.native and name == "int_divide" else called(step, cx.source)
        if found := build.meaning(symbol, [value, operand]):
            value = found
        elif cx.dialect.native:
            value = build.call(name, value, operand)
        else:
            value = _corrected(step, cx) or opaque(step, cx)
        cx.bound[id(step)] = value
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
    if found := literals.negated(value) or cx.at(node).meaning("-", [value]):
        return found
    return cx.at(node).call("negate", value) if cx.dialect.native else opaque(node, cx)


def _concatenate(node: Node, cx: Context) -> Expr:
    build, parts = cx.at(node), [cx.bind(part) for part in chain(node)]
    if cx.dialect.native:
        return build.concat(parts)
    return build.meaning("||", parts) or opaque(node, cx)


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


def _subscript(node: Node, cx: Context) -> Expr:
    if len(node.expressions) != 1:
        raise cx.source.error("SF101", "a subscript takes one index", node)
    if isinstance(index := node.expressions[0], exp.Slice) or not cx.dialect.native:
        return opaque(node, cx)
    value, key, build = cx.bind(node.this), cx.bind(index), cx.at(node)
    if isinstance(value.type, t.Struct) and isinstance(key, Literal) and isinstance(key.value, str):
        return names.field_of(value, key.value, node, cx)
    if containers.is_key_of(key, value, node, cx):
        return containers.looked_up(value, key, node, cx)
    if isinstance(value.type, t.List):
        return build.call("list_extract", value, key)
    return opaque(node, cx)


def _list(node: Node, cx: Context) -> Expr:
    items = node.expressions
    if len(items) == 1 and isinstance(items[0], exp.Comprehension):
        return opaque(node, cx)
    if any(isinstance(item, exp.Select | exp.SetOperation) for item in items):
        raise cx.source.unsupported("ARRAY(subquery)", node, "write (SELECT list(x) FROM ...)")
    values = [cx.bind(item) for item in items]
    if cx.binder.lenient and not cx.dialect.native:
        # An engine may take a list of lists for one list of several dimensions.
        if not values or any(isinstance(value.type, t.List | t.Struct) for value in values):
            return opaque(node, cx)
        values = list(cx.at(node).unify(values))
    return cx.at(node).call("list_value", *values)


def _map(node: Node, cx: Context) -> Expr:
    return containers.map_value(node, cx) if cx.dialect.native else opaque(node, cx)


def _placeholder(node: Node, cx: Context) -> Expr:
    picked: tuple[str, Expr] | None = node.meta.get(columns.PICKED)
    return picked[1] if picked else literals.parameter(node, cx)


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
    name = called(node, cx.source)
    return build.meaning(name, [calls.literal(part), value]) or opaque(node, cx)


def _with_keywords(name: str, *keys: str) -> Reader:
    """For `substring(a FROM b FOR c)` and the like, whose arguments the parser names."""

    def read(node: Node, cx: Context) -> Expr:
        args = [cx.bind(node.args[key]) for key in keys if node.args.get(key)]
        side = {"LEADING": "l", "TRAILING": "r"}.get(node.text("position"), "")
        if (
            not cx.dialect.native
            and (name, len(args)) == ("substring", 2)
            and not node.args.get("start")
        ):
            return opaque(node, cx)
        return functions.apply(side + name, args, node, cx)

    return read


def _clock(name: str, type_: t.Type) -> Reader:
    def read(node: Node, cx: Context) -> Expr:
        build = cx.at(node)
        # Some engines take the word for a column, if there is one of that name.
        if node.this or (cx.binder.lenient and name in cx.scope.index):
            return opaque(node, cx)
        if cx.dialect.native:
            return build.cast(build.call("now"), type_)
        return build.meaning(name, []) or opaque(node, cx)

    return read


def _adjacent_strings(node: Node, cx: Context) -> Expr:
    if not all(part.is_string for part in node.expressions):
        return opaque(node, cx)
    if has_doubled_quote(node):
        what = "a doubled quote, which this engine's versions read differently,"
        raise cx.source.unsupported(what, node, "write a backslash before the quote")
    return calls.literal("".join(part.name for part in node.expressions))


def _coalesce(node: Node, cx: Context) -> Expr:
    args = [cx.bind(arg) for arg in (node.this, *node.expressions)]
    return functions.apply("coalesce", args, node, cx)


def _escaped_string(node: Node, cx: Context) -> Expr:
    if node.args.get("is_bytes") or not cx.dialect.escaped_strings:
        return opaque(node, cx)
    if "\v" in node.name and not cx.dialect.native:
        return opaque(node, cx)  # Older PostgreSQL reads `\v` as `v`.
    return calls.literal(node.name)


def _national_string(node: Node, cx: Context) -> Expr:
    """`n'a '` may be a char(n), whose trailing spaces are padding."""
    is_padded = node.name.endswith(" ") and not cx.dialect.native
    return opaque(node, cx) if is_padded else calls.literal(node.name)


_TWO = ("expression",)
_MANY = ("expressions",)
_READERS: dict[type, tuple[Reader, tuple[str, ...]]] = {
    exp.Column: (_name, ("table", "db", "catalog", "shadow")),
    exp.Dot: (_name, _TWO),
    exp.Identifier: (_name, ("quoted",)),
    exp.Paren: (lambda node, cx: cx.bind(node.this), ()),
    exp.Literal: (literals.literal, ("is_string",)),
    exp.RawString: (lambda node, cx: calls.literal(node.name), ()),
    exp.National: (_national_string, ()),
    exp.ByteString: (_escaped_string, ("is_bytes",)),
    exp.Concat: (_adjacent_strings, ("expressions", "coalesce", "safe")),
    exp.Null: (lambda node, cx: NULL, ()),
    exp.Boolean: (lambda node, cx: Literal(bool(node.this), t.BOOLEAN), ()),
    exp.Interval: (literals.interval, ("unit", "fraction_in_string")),
    exp.Placeholder: (_placeholder, ("jdbc",)),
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
    exp.Cast: (casts.cast, ("to", "format")),
    exp.TryCast: (casts.cast, ("to", "format", "safe", "requires_string", "null_on_text_overflow")),
    exp.Bracket: (_subscript, ("expressions", "offset", "source_offset", "safe", "json_access")),
    exp.Array: (_list, ("expressions", "bracket_notation", "struct_name_inheritance")),
    exp.Struct: (functions.struct, _MANY),
    exp.Map: (_map, ("keys", "values")),
    exp.ToMap: (_map, ()),
    exp.PositionalColumn: (names.by_position, ()),
    exp.Tuple: (_row, _MANY),
    exp.Extract: (_extract, ("expression", "date_part", "zero_based_dow", "uses_session_timezone")),
    exp.Substring: (
        _with_keywords("substring", "this", "start", "length"),
        ("start", "length", "zero_start"),
    ),
    exp.Trim: (_with_keywords("trim", "this", "expression"), ("expression", "position")),
    exp.CurrentDate: (_clock("current_date", t.DATE), ()),
    exp.CurrentTimestamp: (_clock("current_timestamp", t.TIMESTAMPTZ), ()),
    exp.Localtimestamp: (_clock("localtimestamp", t.TIMESTAMP), ()),
    exp.Anonymous: (functions.function_call, _MANY),
    exp.Window: (measure_call, ("partition_by", "order", "spec", "alias", "over")),
    exp.Filter: (measure_call, _TWO),
    exp.WithinGroup: (measure_call, _TWO),
    exp.IgnoreNulls: (measure_call, ()),
    exp.RespectNulls: (measure_call, ()),
}
