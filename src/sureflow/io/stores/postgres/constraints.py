"""The constraints that a PostgreSQL table holds new rows to."""

import re
from collections.abc import Iterator

from sureflow.io.protocol import Json, TableName
from sureflow.io.stores.postgres.catalog import INDEX_KEY, Relation, column_names, with_heirs
from sureflow.io.stores.postgres.session import Session
from sureflow.io.stores.sql.catalog import Constraint
from sureflow.io.stores.sql.text import quoted

ENFORCED = "coalesce(to_jsonb(k) ->> 'conenforced', 'true')::bool"
"""Whether the constraint `k` is enforced. Only PostgreSQL 18 has the column."""
_READ_BY_INDEX = (
    "indkey::int2[] || ARRAY(SELECT refobjsubid::int2 FROM pg_depend WHERE objid = indexrelid"
    " AND classid = 'pg_class'::regclass AND refobjid = indrelid)"
)


def constraints(session: Session, table: Relation) -> list[Constraint]:
    return [*_partitions(session, table), *_declared(session, table), *_indexes(session, table)]


def _partitions(session: Session, table: Relation) -> Iterator[Constraint]:
    """A row must belong to a partition that stores rows."""
    leaves = session.value(
        "SELECT CASE WHEN count(*) > 0 THEN coalesce(string_agg(coalesce("
        "pg_get_partition_constraintdef(relid), 'TRUE'), ' OR ') FILTER (WHERE isleaf), 'FALSE')"
        f" END FROM pg_partition_tree({table.oid}::oid)"
    )
    if leaves:
        text = "no partition takes the row"
        yield Constraint("check", text, _read_by(leaves, table), leaves, costly=True)


def _declared(session: Session, table: Relation) -> Iterator[Constraint]:
    """A foreign key is left out if this user can't see every row of its parent."""
    partitions = with_heirs(str(table.oid)) if table.kind == "p" else "NULL"
    for row in session.rows(
        f"""SELECT conname || ' ' || pg_get_constraintdef(k.oid) AS text, relname, nspname, contype,
            pg_get_expr(conbin, conrelid) AS test, {column_names("conrelid", "conkey")} AS own,
            {column_names("confrelid", "confkey")} AS theirs, to_jsonb(k) -> 'conperiod' AS period,
            CASE WHEN conrelid <> {table.oid} THEN pg_get_partition_constraintdef(conrelid) END
                AS scope
        FROM pg_constraint k LEFT JOIN pg_class c ON c.oid = confrelid
            LEFT JOIN pg_namespace n ON n.oid = relnamespace
        WHERE (conrelid = {table.oid} OR conrelid IN ({partitions}) AND coninhcount = 0)
            AND {ENFORCED} AND (contype = 'c' OR contype = 'n' AND NOT convalidated
                OR contype = 'f' AND conparentid = 0 AND has_table_privilege(c.oid, 'SELECT')
                AND NOT row_security_active(c.oid))
        ORDER BY contype, conname"""
    ):
        text, own, scope = row["text"], row["own"], row["scope"] or "TRUE"
        more: Json = {"also_reads": _read_by(scope, table), "costly": bool(row["scope"])}
        if row["contype"] == "f":
            parent, period = TableName(row["relname"], row["nspname"]), bool(row["period"])
            yield Constraint(
                "foreign_key", text, own, scope, parent, row["theirs"], period=period, **more
            )
        else:
            test = row["test"] or f"num_nulls({quoted(own[0])}) = 0"
            yield Constraint("check", text, own, f"NOT ({scope}) OR ({test})", **more)


def btree_indexes(session: Session, table: Relation) -> list[Constraint]:
    """Return the values of each B-tree, unique or not."""
    found = session.rows(
        f"""SELECT relname AS text, {column_names("indrelid", _READ_BY_INDEX)} AS columns,
            ARRAY(SELECT pg_get_indexdef(indexrelid, n, false)
                FROM generate_series(1, indnkeyatts) n) AS items,
            coalesce(pg_get_expr(indpred, indrelid), 'TRUE') AS condition
        FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = relam
        WHERE indrelid = {table.oid} AND amname = 'btree' AND indisready ORDER BY 1"""
    )
    return [Constraint("unique", **index) for index in found]


def _indexes(session: Session, table: Relation) -> Iterator[Constraint]:
    # With NULLS NOT DISTINCT each value is put in an array, where NULL equals NULL.
    for index in session.rows(
        f"""SELECT coalesce(conname || ' ' || pg_get_constraintdef(k.oid),
                pg_get_indexdef(indexrelid)) AS text,
            {column_names("indrelid", INDEX_KEY)} AS columns,
            ARRAY(SELECT format(CASE WHEN (to_jsonb(i) ->> 'indnullsnotdistinct')::bool
                    THEN 'ARRAY[%s]' ELSE '%s' END, pg_get_indexdef(indexrelid, n, false))
                FROM generate_series(1, indnkeyatts) n) AS items,
            coalesce(pg_get_expr(indpred, indrelid), 'TRUE') AS condition,
            {column_names("indrelid", _READ_BY_INDEX)} AS also_reads, indisexclusion AS costly,
            ARRAY(SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
                FROM unnest(conexclop) WITH ORDINALITY e (id, place)
                JOIN pg_operator o ON o.oid = id ORDER BY place) AS operators
        FROM pg_index i LEFT JOIN pg_constraint k
            ON conindid = indexrelid AND conrelid = indrelid AND conexclop IS NOT NULL
        WHERE indrelid = {table.oid} AND (indisunique OR indisexclusion) AND indisready
        ORDER BY 1"""
    ):
        yield Constraint("unique", **index)


def _read_by(condition: str, table: Relation) -> list[str]:
    names = set(re.findall(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|\w+""", condition))
    return [name for name in table.columns if names & {name, quoted(name)}]
