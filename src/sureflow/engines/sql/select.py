"""One SELECT, while its clauses are being put together."""

from collections.abc import Mapping
from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class Select:
    items: Mapping[str, str]
    """The SQL of each output, by its name."""
    source: str
    where: tuple[str, ...] = ()
    group_by: tuple[str, ...] | None = None
    distinct: bool = False
    order: tuple[tuple[str, str], ...] = ()
    """The outputs that give the rows their order, each with its direction."""
    limit: str = ""
    depth: int = 0

    @staticmethod
    def over(names: "Mapping[str, object] | list[str]", source: str, depth: int = 0) -> "Select":
        return Select({name: name for name in names}, source, depth=depth)

    def text(self, *, ordered: bool = False) -> str:
        """The order is rendered only where it counts: under a limit, or if `ordered`."""
        items = [name if sql == name else f"{sql} AS {name}" for name, sql in self.items.items()]
        keys = [f"{name} {direction}" for name, direction in self.order]
        clauses = {
            "SELECT DISTINCT" if self.distinct else "SELECT": ", ".join(items) or "1 AS one",
            "FROM": self.source,
            "WHERE": " AND ".join(self.where),
            "GROUP BY": ", ".join(self.group_by or ()),
            "ORDER BY": ", ".join(keys) if ordered or self.limit else "",
        }
        lines = [f"{keyword} {body}" for keyword, body in clauses.items() if body]
        return "\n".join([*lines, self.limit] if self.limit else lines)

    @property
    def is_open(self) -> bool:
        """Whether a filter or a projection can still join it."""
        closed = self.group_by is not None or self.distinct or self.limit
        return not closed and all(name == sql for name, sql in self.items.items())

    def unordered(self) -> "Select":
        return replace(self, order=()) if self.order and not self.limit else self
