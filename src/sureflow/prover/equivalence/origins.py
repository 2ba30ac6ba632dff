"""How each value is computed, for the functions that can tell equal values apart.

To an engine 1.0 equals 1.00, but a cast to text or a division shows which one it was given. Such a
function is not `pure`, and yet gives the same result for equal values that are computed alike.
"""

from dataclasses import replace
from itertools import count

from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Call,
    Column,
    Expr,
    Literal,
    Opaque,
    Over,
    map_operands,
    operands,
    parts_of,
)
from sureflow.plan.fingerprint import digest
from sureflow.plan.traversal import bottom_up, inputs, map_expressions, rewrite_plan

_ONE_FORM = t.Integer | t.Boolean | t.Date | t.Time | t.Uuid
"""Types whose equal values can't be told apart."""
_numbers = count()


class Origins:
    def __init__(self, plan: r.Plan) -> None:
        self._number = next(_numbers)
        self._known: dict[Column, str] = {}
        for node in bottom_up(plan):
            self._add(node)

    def of(self, expr: Expr) -> str:
        """Equal for two values only if they have the same form wherever they are equal."""
        if isinstance(expr.type, _ONE_FORM):
            return str(expr.type)
        match expr:
            case Column():
                return self._known.get(expr) or repr(expr)
            case Literal(type=t.Decimal(), flexible=False) if expr.value is not None:
                # It has taken its neighbour's type, so how it was written is no longer known.
                return f"a decimal of plan {self._number}"
            case Literal():
                return digest(repr(expr.value), str(expr.type))
            case Call(function=name) | Opaque(template=name):
                pass
            case _:
                name = type(expr).__name__
        return digest(name, str(expr.type), self.of_operands(expr))

    def of_operands(self, expr: Expr) -> object:
        # A whole number can set the scale, as in `round(x, 2)`. In Spark, a written one also has
        # fewer digits than its type.
        numbers = [
            (place, each.value, each.flexible)
            for place, each in enumerate(operands(expr))
            if isinstance(each, Literal) and type(each.value) is int
        ]
        return [self.of(each) for each in operands(expr)], numbers

    def _add(self, node: r.Plan) -> None:
        match node:
            case r.Scan():
                for column, name in zip(node.columns, node.schema.names, strict=True):
                    self._known[column] = digest(node.table, name)
            case r.Project():
                self._known |= {column: self.of(expr) for column, expr in node.items}
            case r.Alias() | r.UnionAll():
                for place, column in enumerate(node.columns):
                    found = sorted({self.of(source.columns[place]) for source in inputs(node)})
                    self._known[column] = digest(found) if found[1:] else found[0]
            case r.Aggregate() | r.Window():
                for column, item in node.measures if isinstance(node, r.Aggregate) else node.items:
                    name = (item.measure if isinstance(item, Over) else item).function
                    self._known[column] = digest(name, [self.of(each) for each in parts_of(item)])
            case r.Apply(kind="scalar"):
                self._known[node.output] = self.of(node.subquery.columns[0])


def with_steady_calls_marked(plan: r.Plan) -> r.Plan:
    """Make each such function of a dialect's table pure, under a name that has its origins."""
    origins = Origins(plan)

    def marked(expr: Expr) -> Expr:
        found = map_operands(expr, marked)
        if isinstance(found, Opaque) and found.known and found.known.sees_form:
            return replace(found, pure=digest(found.template, origins.of_operands(expr)))
        return found

    return rewrite_plan(plan, lambda node: map_expressions(node, marked))
