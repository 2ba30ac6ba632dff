"""Column names, struct fields and stars."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from sureflow.errors import BindError
from sureflow.errors.diagnostic import suggest
from sureflow.frontends.builders import veiled
from sureflow.frontends.sql.containers import is_map, looked_up
from sureflow.frontends.sql.parser import Node
from sureflow.frontends.sql.scope import Context, Outer, Scope
from sureflow.frontends.unknowns import OTHER_COLUMNS, UNKNOWN, is_unmodelled
from sureflow.plan import types as t
from sureflow.plan.expressions import Column, Expr, Opaque, columns_in
from sureflow.semantics import calls


def dotted(node: Node) -> list[str] | None:
    """The parts of `a.b.c`, if that is all that `node` is."""
    if isinstance(node, exp.Identifier):
        return [node.name]
    if isinstance(node, exp.Column) and all(isinstance(p, exp.Identifier) for p in node.parts):
        return [part.name for part in node.parts]
    if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        start = dotted(node.this)
        return start and [*start, node.expression.name]
    return None


def resolve(parts: Sequence[str], node: Node, cx: Context) -> Expr:
    """The nearest meaning: a column, then an alias of the SELECT list, then an outer column."""
    alias = cx.aliases.get(parts[0].lower())
    is_field = not (cx.dialect.native or cx.scope.qualified(parts[0]))
    if alias and cx.alias_first and (len(parts) == 1 or is_field):
        found = cx.scope.index.get(parts[0].lower(), [])
        if len(found) > 1 or (found and cx.alias_first(node, found[0])):
            return _field_at(alias(), parts[1:], node, cx)
    scope = cx.scope
    crossed: list[Outer] = []
    while True:
        if found_here := _in_scope(parts, scope, node, cx, has_alias=alias is not None):
            value, fields = found_here
            if cx.dialect.case_sensitive_names and len(parts) == 1:
                _refuse_outer_twin(value, scope, node, cx)
            is_bare = len(fields) == len(parts) - 1
            if is_bare and any(parts[0].lower() in outer.aliases for outer in crossed[:-1]):
                raise _alias_or_outer_column(node, cx)
            for outer in crossed:
                outer.reads.extend(columns_in(value))
        elif alias:
            is_outer = any(parts[0].lower() in outer.scope.index for outer in scope.outers())
            # As a whole key of GROUP BY, it means the alias in every engine.
            if is_outer and not (cx.dialect.native or isinstance(node.parent, exp.Group)):
                raise _alias_or_outer_column(node, cx)
            value, fields = alias(), parts[1:]
        elif scope.outer:
            crossed.append(scope.outer)
            scope = scope.outer.scope
            continue
        else:
            raise _unknown(parts, node, cx)
        return _field_at(value, fields, node, cx)


def _field_at(value: Expr, path: Sequence[str], node: Node, cx: Context) -> Expr:
    for name in path:
        value = field_of(value, name, node, cx)
    return value


def _alias_or_outer_column(node: Node, cx: Context) -> BindError:
    """Which of the two is meant depends on the engine and the clause."""
    what = "a name that is both an alias and a column of an outer query"
    return cx.source.unsupported(what, node, "choose another alias")


def _refuse_outer_twin(found: Expr, scope: Scope, node: Node, cx: Context) -> None:
    """Where names have a case, a subquery's `"A"` does not hide the `a` of the query around it."""
    if isinstance(found, Column):
        around = (c for o in scope.outers() for c in o.scope.index.get(found.name.lower(), []))
        if any(column.name != found.name for column in around):
            what = "a name that differs from an outer query's only in case"
            raise cx.source.unsupported(what, node, "write the table's name before it")


def by_position(node: Node, cx: Context) -> Expr:
    """DuckDB's `#2`, the second column of FROM."""
    columns = [column for relation in cx.scope.relations for column in relation.columns]
    is_plain = tuple(columns) == cx.scope.columns and OTHER_COLUMNS not in cx.scope.index
    if not (cx.dialect.native and is_plain and node.this.is_int):
        raise cx.source.unsupported("a column's number here", node, "write the column's name")
    if not 1 <= (position := int(node.name[:20])) <= len(columns):
        raise cx.source.error("SF103", f"there is no column number {node.name}", node)
    return columns[position - 1]


def _in_scope(
    parts: Sequence[str], scope: Scope, node: Node, cx: Context, has_alias: bool
) -> tuple[Expr, Sequence[str]] | None:
    for cut in range(len(parts) - 1, 0, -1):
        relations = scope.qualified(".".join(parts[:cut]))
        if found := [c for r in relations for c in r.index.get(parts[cut].lower(), [])]:
            return the_only(found, parts[cut], scope, node, cx), parts[cut + 1 :]
    if found := scope.index.get(parts[0].lower(), []):
        if len(parts) == 1 or any(_has_fields(column.type) for column in found):
            return the_only(found, parts[0], scope, node, cx), parts[1:]
    elif len(parts) == 1 and not has_alias and len(relations := scope.qualified(parts[0])) == 1:
        row = cx.at(node).struct((column.name, column) for column in relations[0].columns)
        # Where an outer join pads a row, DuckDB has a struct of NULLs, and others have NULL.
        if not cx.dialect.rows_are_values and not cx.binder.lenient:
            raise cx.source.unsupported("a table's row as a value", node, "name one of its columns")
        return row if cx.dialect.native else veiled(row, "row"), ()
    return None


def _has_fields(type_: t.Type) -> bool:
    return isinstance(type_, t.Struct | t.Json) or is_map(type_)


def the_only(found: list[Column], name: str, scope: Scope, node: Node, cx: Context) -> Column:
    if len(found) == 1:
        return found[0]
    owners = [next((r for r in scope.relations if c in r.columns), None) for c in found]
    exact = [column for column in found if column.name == name]
    if len(exact) == 1 and len(set(owners)) == 1:
        return exact[0]
    choices = " or ".join(f"`{owner.name}.{name}`" for owner in owners if owner and owner.name)
    advice = f"write {choices}" if choices else "give the tables aliases, and name one"
    raise cx.source.error("SF104", f"`{name}` is ambiguous", node, advice)


def _scopes(scope: Scope) -> Iterator[Scope]:
    yield scope
    while scope.outer:
        scope = scope.outer.scope
        yield scope


def _unknown(parts: Sequence[str], node: Node, cx: Context) -> BindError:
    scopes = list(_scopes(cx.scope))
    names = [column.name for scope in scopes for column in scope.columns]
    relations = [relation for scope in scopes for relation in scope.relations if relation.name]
    if len(parts) == 1:
        name = parts[0]
        owner = next((r for r in relations if name.lower() in r.index), None)
        advice = suggest(name, [*names, *cx.aliases])
        if owner:
            advice = f"did you mean `{owner.name}.{name}`?"
        elif cx.source.written(node).startswith('"'):
            advice += " (text takes single quotes)"
        return cx.source.error("SF103", f"there is no column `{name}`", node, advice)
    for cut in range(len(parts) - 1, 0, -1):
        qualifier = ".".join(parts[:cut])
        for relation in (r for scope in scopes for r in scope.qualified(qualifier)):
            advice = suggest(parts[cut], (column.name for column in relation.columns))
            message = f"`{qualifier}` has no column `{parts[cut]}`"
            return cx.source.error("SF103", message, node, advice)
    structs = [c.name for scope in scopes for c in scope.columns if isinstance(c.type, t.Struct)]
    advice = suggest(parts[0], [*(relation.name for relation in relations), *structs])
    return cx.source.error("SF102", f"there is no table or struct `{parts[0]}` here", node, advice)


def field_of(value: Expr, name: str, node: Node, cx: Context) -> Expr:
    if is_unmodelled(value.type):
        return Opaque("field", name.lower(), (value,), UNKNOWN, cx.source.place(node))
    if cx.dialect.native and is_map(value.type):
        return looked_up(value, calls.literal(name), node, cx)
    if value.type == t.JSON:
        key = name.replace("\\", "\\\\").replace('"', '\\"')
        return cx.at(node).call("json_extract", value, calls.literal(f'$."{key}"'))
    if not isinstance(value.type, t.Struct):
        message = f"a value of type {value.type} has no field `{name}`"
        raise cx.source.error("SF133", message, node, "only a struct or JSON has fields")
    names = [field for field, _ in value.type.fields]
    spelled = name if name in names else next((n for n in names if n.lower() == name.lower()), None)
    if spelled is None:
        message = f"the struct has no field `{name}`"
        raise cx.source.error("SF103", message, node, suggest(name, names))
    return cx.at(node).call("struct_field", value, calls.literal(spelled))


def fields_of(value: Expr, node: Node, cx: Context) -> list[tuple[str, Expr]]:
    if not isinstance(value.type, t.Struct) or is_unmodelled(value.type):
        raise cx.source.error("SF133", f"a value of type {value.type} has no fields", node)
    return [(name, field_of(value, name, node, cx)) for name, _ in value.type.fields]


def is_star(node: Node) -> bool:
    last = node.expression if isinstance(node, exp.Dot) else node.this
    return isinstance(node, exp.Star) or (
        isinstance(node, exp.Column | exp.Dot) and isinstance(last, exp.Star)
    )


def expand_star(node: Node, cx: Context) -> list[tuple[str, Expr]]:
    star = node.expression if isinstance(node, exp.Dot) else node.this or node
    cx.source.only(star, "except_", "replace", "rename")
    items = _starred(node, cx)
    positions: dict[str, list[int]] = {}
    for position, (name, _) in enumerate(items):
        positions.setdefault(name.lower(), []).append(position)

    def matching(reference: Node) -> list[int]:
        parts = dotted(reference)
        if parts is None:
            raise cx.source.unsupported("anything but a column's name here", reference)
        found = positions.get(parts[-1].lower(), [])
        if len(parts) > 1:
            if node is star and _is_merged(parts[-1], cx.scope):
                what = "a table's name before a column of USING here"
                raise cx.source.unsupported(what, reference, f"write `{parts[-1]}` alone")
            meant = resolve(parts, reference, cx)
            found = [position for position in found if items[position][1] == meant]
        if not found:
            advice = suggest(parts[-1], (name for name, _ in items))
            raise cx.source.error("SF103", f"`*` has no column `{parts[-1]}`", reference, advice)
        return found

    excluded = {p for reference in star.args.get("except_") or [] for p in matching(reference)}
    result = dict(enumerate(items))
    for change in (*(star.args.get("replace") or []), *(star.args.get("rename") or [])):
        if not isinstance(change, exp.Alias):
            raise cx.source.error("SF101", "this needs `AS name`", change)
        if change.arg_key == "replace":
            first, *others = matching(change.args["alias"])
            if others:
                raise cx.source.error("SF104", f"`{change.alias}` is ambiguous", change)
            result[first] = (change.alias, cx.bind(change.this))
        else:
            result |= {p: (change.alias, result[p][1]) for p in matching(change.this)}
    return [item for position, item in result.items() if position not in excluded]


def _is_merged(name: str, scope: Scope) -> bool:
    """Whether USING has made one column of several with this name."""
    own = (c for relation in scope.relations for c in relation.index.get(name.lower(), []))
    return any(column not in scope.columns for column in own)


def _starred(node: Node, cx: Context) -> list[tuple[str, Expr]]:
    if isinstance(node, exp.Dot):
        return fields_of(cx.bind(node.this), node, cx)
    if isinstance(node, exp.Star):
        if not cx.scope.relations:
            raise cx.source.error("SF103", "`*` needs a FROM clause", node, "name a table")
        return [(column.name, column) for column in cx.scope.columns]
    parts = [part.name for part in node.parts[:-1]]
    if relations := cx.scope.qualified(".".join(parts)):
        return [(column.name, column) for relation in relations for column in relation.columns]
    if len(parts) == 1 and parts[0].lower() not in cx.scope.index:
        for outer in cx.scope.outers():
            if relations := outer.scope.qualified(parts[0]):
                columns = [column for relation in relations for column in relation.columns]
                cx.note_reads(columns, until=outer.scope.outer)
                return [(column.name, column) for column in columns]
        raise _unknown([*parts, "*"], node, cx)
    return fields_of(resolve(parts, node, cx), node, cx)
