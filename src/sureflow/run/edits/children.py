"""The rows that an upsert leaves in a child table, although their record no longer gives them."""

from collections.abc import Callable, Iterator

from sureflow.engines.protocol import Dataset
from sureflow.errors import Diagnostic
from sureflow.graph.formulas import shared_by_items
from sureflow.graph.model import views_of
from sureflow.io.protocol import TargetTable
from sureflow.io.stores.sql.text import quoted, quoted_list, same_key
from sureflow.plan.display import show_records
from sureflow.plan.expressions import Cast, Expr
from sureflow.plan.relations import Unnest
from sureflow.plan.traversal import bottom_up, inline
from sureflow.plan.types import STRING, Integer
from sureflow.run.edits.table_edit import ReadTable, StoredTable
from sureflow.run.target import FlowTarget


def stale_children(
    target: FlowTarget,
    read: ReadTable,
    rows: Callable[[int], Dataset],
    deletes: Dataset | None,
    owners: Callable[[int], Dataset] | None = None,
) -> Iterator[Diagnostic]:
    """`rows` gives the records' rows by table, and `owners` those of the records to look at."""
    settings = target.flow.settings
    if settings.mode != "upsert" or settings.delete_missing:
        return
    for index, parent, links in _links(target):
        child, owner = StoredTable(target, index, read), target.mappings[parent].table
        if child.present is None or not set(links.values()) <= set(child.present.schema.names):
            continue
        key, columns = target.entity_key(index), list(links.values())
        renamed = ", ".join(f"{quoted(its)} AS {quoted(own)}" for its, own in links.items())
        match = same_key("old", "parents", columns)
        if settings.history:
            start, end = map(quoted, child.table.schema.names[-2:])
            renamed += f", {start}"
            match += f" AND old.{end} IS NULL AND old.{start} <= parents.{start}"
        session = target.env.session().including({"parents": (owners or rows)(parent)})
        parents = session.spool(session.query(f"SELECT {renamed} FROM parents", "parents"))
        tables = {"parents": parents, "old": child.near(columns, parents), "new": rows(index)}
        sql = f"""SELECT {quoted_list(list(dict.fromkeys([*columns, *key])))}
            FROM old SEMI JOIN parents ON {match}
            ANTI JOIN new ON {same_key("old", "new", key)}"""
        if deletes:
            tables["deletes"] = deletes
            sql += f" ANTI JOIN deletes ON {same_key('old', 'deletes', key)}"
        session = session.including(tables)
        if found := session.examples(session.query(sql, *tables)):
            yield Diagnostic(
                "SF618",
                f"`{child.table.name}` keeps rows from earlier versions of records"
                f"{'' if parent == index else f' of `{owner.name}`'}",
                cause=show_records(found),
                next_step="an upsert removes no row; delete them, or replace the tables",
                severity="warning",
            )


def _links(target: FlowTarget) -> Iterator[tuple[int, int, dict[str, str]]]:
    """Yield each unnested table, its parent, and its own name for each of the parent's keys.

    A table with no parent stands in for it, with the part of its key that the record gives.
    """
    mappings, views = dict(enumerate(target.mappings)), views_of(target.env.graph.flows)
    children = [
        index
        for index, mapping in mappings.items()
        if any(isinstance(node, Unnest) for node in bottom_up(mapping.output.plan))
    ]
    for index, child in mappings.items():
        names = {_uncast(e): child.stored_name(n) for n, e in child.output.expressions.items()}
        for position, parent in mappings.items() if index in children else ():
            links = {
                parent.stored_name(name): own
                for name in parent.output.key
                if (own := names.get(_uncast(parent.output.expressions[name])))
                and _is_text(child.table, own) == _is_text(parent.table, parent.stored_name(name))
            }
            if position not in children and links and len(links) == len(parent.output.key):
                yield index, position, links
                break
        else:
            plan, key = inline(target.flow.plan_of(child.output), views), target.entity_key(index)
            stored = child.table.schema.names
            if shared := shared_by_items(plan, [stored.index(name) for name in key]):
                yield index, index, {stored[n]: stored[n] for n in shared}


def _uncast(expr: Expr) -> Expr:
    """An integer is the same key at any width."""
    if isinstance(expr, Cast) and all(isinstance(e.type, Integer) for e in (expr, expr.operand)):
        return expr.operand
    return expr


def _is_text(table: TargetTable, column: str) -> bool:
    return table.schema[column].type == STRING
