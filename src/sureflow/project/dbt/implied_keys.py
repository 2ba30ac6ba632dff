"""Keys that made-up rows need, though no test states them of the table that holds those rows.

They only steer the making of an example. No proof may rely on them.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sureflow.plan import relations as r
from sureflow.plan.expressions import columns_in
from sureflow.plan.rules import Unique
from sureflow.project.dbt.selections import branches
from sureflow.project.dbt.table_facts import TableFacts, TableInfo
from sureflow.prover import text


def of_copied_tables(known: TableFacts, models: Iterable[str]) -> dict[str, list[Unique]]:
    """By stored table, the keys that are tested on a model which keeps each of its rows."""
    found = defaultdict(list)
    for model in known.in_order(models):
        for rule, where in known.entries[model].assumed:
            if not isinstance(rule, Unique) or where:
                continue
            entry, key = known.entries[model], rule.columns
            while entry.plan and (rows := entry.selection) and not rows.conditions:
                if rows.scan.table not in known.entries:
                    break
                named = r.by_name(entry.plan.columns)
                read = (c.name for name in key for c in columns_in(rows.values[named[name]]))
                entry, key = known.entries[rows.scan.table], tuple(dict.fromkeys(read))
            if key and not entry.plan:
                found[entry.node.name].append(text.unique(key, or_null=True))
    return found


def of_incremental_table(entry: TableInfo) -> Iterator[Unique]:
    """Where a key is computed from other columns, as a surrogate key is, those are a key too."""
    keys = [rule.columns for rule in entry.rules if isinstance(rule, Unique)]
    for batch, key in itertools.product(entry.batches[:1], keys):
        yield from map(text.unique, _computed_from(batch, key))


def _computed_from(batch: r.Plan, key: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for _, exprs in branches(batch, batch.columns):
        read = {c.name: columns_in(expr) for c, expr in zip(batch.columns, exprs, strict=True)}
        others = ((name, of) for name, of in reversed(read.items()) if name not in key)
        copies = {of[0]: name for name, of in others if len(of) == 1}
        parts = dict.fromkeys(column for name in key for column in read[name])
        if parts and parts.keys() <= copies.keys():
            yield tuple(copies[column] for column in parts)
