"""Which columns a result depends on."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from sureflow.plan import relations as r
from sureflow.plan.expressions import Column, Over, columns_in, parts_of
from sureflow.plan.logic import TRUE
from sureflow.plan.traversal import bottom_up, expressions, inputs


class Reads:
    """For each column, those that it is computed from."""

    def __init__(self, plan: r.Plan) -> None:
        self.sources: dict[Column, list[Column]] = defaultdict(list)
        self.deciding: list[Column] = []
        """Columns that decide which rows there are."""
        self.steering: list[Column] = []
        """Columns that decide which rows a measure or a subquery sees."""
        self.sorting: list[Column] = []
        """Columns that order rows, and so decide which a limit keeps."""
        self.stored: dict[Column, tuple[str, str]] = {}
        for node in bottom_up(plan):
            self._add(node)

    def _add(self, node: r.Plan) -> None:
        match node:
            case r.Scan():
                self.stored |= {
                    c: (node.table, f.name) for c, f in zip(node.columns, node.schema, strict=True)
                }
            case r.Alias() | r.UnionAll():
                for source in inputs(node):
                    for column, original in zip(node.columns, source.columns, strict=True):
                        self.sources[column].append(original)
            case r.Previous():
                for column in node.columns:
                    self.sources[column].append(node.loop)
            case r.Recursive():
                # Through the next round, any column may decide any other, and when the rounds end.
                given = [*node.start.columns, *node.step.columns]
                self.deciding += given
                for column in (node.loop, *node.columns):
                    self.sources[column] += given
            case r.Project():
                for column, expr in node.items:
                    self.sources[column] += columns_in(expr)
            case r.Aggregate() | r.Window():
                self.deciding += node.keys if isinstance(node, r.Aggregate) else ()
                for column, item in node.measures if isinstance(node, r.Aggregate) else node.items:
                    self.sources[column] += (c for expr in parts_of(item) for c in columns_in(expr))
                    over = item if isinstance(item, Over) else Over(item)
                    call = over.measure
                    offset = call.args[1:2] if call.function in ("lag", "lead") else ()
                    rest = parts_of(replace(over, measure=replace(call, args=offset)))
                    self.steering += (c for expr in rest for c in columns_in(expr))
            case r.Unnest():
                self.sources[node.element] += columns_in(node.items)
                self.deciding += columns_in(node.items)
            case r.Distinct():
                self.deciding += node.columns
            case r.Apply():
                self.sources[node.output] += node.subquery.columns if node.kind != "exists" else ()
                self.sources[node.output] += columns_in(node.operand or TRUE)
                self.steering += self.sources[node.output] if node.kind == "any" else ()
            case r.Sort():
                self.sorting += (c for key in node.keys for c in columns_in(key.expr))
            case r.Limit():
                self.deciding += self.sorting
            case _:
                self.deciding += (c for expr in expressions(node) for c in columns_in(expr))

    def behind(self, columns: Iterable[Column]) -> dict[Column, None]:
        reached = dict.fromkeys(columns)
        pending = list(reached)
        for column in pending:
            more = [source for source in self.sources.get(column, ()) if source not in reached]
            reached.update(dict.fromkeys(more))
            pending += more
        return reached

    def stored_behind(self, columns: Iterable[Column]) -> list[tuple[str, str]]:
        return list(dict.fromkeys(self.stored[c] for c in self.behind(columns) if c in self.stored))
