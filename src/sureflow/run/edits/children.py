"""The rows that an upsert leaves in a child table, although their record no longer gives them."""

from collections.abc import Iterator

from sureflow.errors import Diagnostic
from sureflow.io.protocol import Staging, TargetTable
from sureflow.io.stores.sql.text import quoted, quoted_list, same_key
from sureflow.plan.display import show_records
from sureflow.plan.expressions import columns_in
from sureflow.plan.relations import Unnest
from sureflow.plan.traversal import bottom_up
from sureflow.plan.types import STRING
from sureflow.run.edits.table_edit import ReadTable, StoredTable
from sureflow.run.target import FlowTarget


def stale_children(target: FlowTarget, read: ReadTable, staging: Staging) -> Iterator[Diagnostic]:
    for index, parent, links in _links(target):
        child, owner = StoredTable(target, index, read), target.mappings[parent].table
        if child.present is None or not set(links.values()) <= set(child.present.schema.names):
            continue
        key, columns = child.table.key, list(links.values())
        renamed = ", ".join(f"{quoted(its)} AS {quoted(own)}" for its, own in links.items())
        session = target.env.session().including({"parents": staging.rows(owner)})
        parents = session.spool(session.query(f"SELECT {renamed} FROM parents", "parents"))
        tables = {
            "parents": parents,
            "old": child.near(columns, parents),
            "new": staging.rows(child.table),
        }
        session = session.including(tables)
        sql = f"""SELECT {quoted_list(list(dict.fromkeys([*columns, *key])))}
            FROM old SEMI JOIN parents ON {same_key("old", "parents", columns)}
            ANTI JOIN new ON {same_key("old", "new", key)}"""
        if found := session.examples(session.query(sql, *tables)):
            yield Diagnostic(
                "SF618",
                f"`{child.table.name}` keeps rows from earlier versions of records"
                f" that were written again{'' if parent == index else f' to `{owner.name}`'}",
                cause=show_records(found),
                next_step="an upsert removes no row; delete them, or replace the tables",
                severity="warning",
            )


def _links(target: FlowTarget) -> Iterator[tuple[int, int, dict[str, str]]]:
    """Yield each unnested table, its parent, and its own name for each of the parent's keys.

    A table with no parent stands in for it, with the part of its key that the record gives.
    """
    mappings = dict(enumerate(target.mappings))
    children = [
        index
        for index, mapping in mappings.items()
        if any(isinstance(node, Unnest) for node in bottom_up(mapping.output.plan))
    ]
    for index in children:
        child = mappings[index]
        names = {expr: child.stored_name(n) for n, expr in child.output.expressions.items()}
        for position, parent in mappings.items():
            links = {
                parent.stored_name(name): own
                for name in parent.output.key
                if (own := names.get(parent.output.expressions[name]))
                and _is_text(child.table, own) == _is_text(parent.table, parent.stored_name(name))
            }
            if position not in children and links and len(links) == len(parent.output.key):
                yield index, position, links
                break
        else:
            nodes = bottom_up(child.output.plan)
            items = {node.element for node in nodes if isinstance(node, Unnest)}
            reads = {name: columns_in(child.output.expressions[name]) for name in child.output.key}
            shared = [child.stored_name(n) for n, read in reads.items() if items.isdisjoint(read)]
            if any(read and items.isdisjoint(read) for read in reads.values()):
                yield index, index, {name: name for name in shared}


def _is_text(table: TargetTable, column: str) -> bool:
    return table.schema[column].type == STRING
