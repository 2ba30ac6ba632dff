"""Reading what a copy of a PostgreSQL table carries, and listing what it does not."""

from collections.abc import Iterator
from dataclasses import dataclass

from sureflow.io.metadata.definitions import ColumnDefinition, ForeignKey, Index, TableDefinition
from sureflow.io.protocol import Json, TableName
from sureflow.io.stores.postgres import catalog
from sureflow.io.stores.postgres.catalog import INDEX_KEY, Relation, column_names
from sureflow.io.stores.postgres.session import Session
from sureflow.io.stores.postgres.types import PgType
from sureflow.io.stores.sql.definitions import is_constant
from sureflow.io.stores.sql.text import STANDARD, quoted

SEQUENCES_OF_COLUMN = """
    SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON objid = d.oid
    WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass
        AND adrelid = attrelid AND adnum = attnum
    UNION SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass
        AND refobjid = attrelid AND refobjsubid = attnum"""
_HIGHEST = {"int2": 2**15 - 1, "int4": 2**31 - 1, "int8": 2**63 - 1}
_ACTIONS = {"a": "NO ACTION", "r": "RESTRICT", "c": "CASCADE", "n": "SET NULL", "d": "SET DEFAULT"}
_SETTINGS = """relrowsecurity AS "its row security", relpersistence = 'u' AS "that it is UNLOGGED",
    relreplident <> 'd' AS "its replica identity", reltablespace <> 0 AS "its tablespace",
    reloptions IS NOT NULL AS "its storage parameters",
    (SELECT amname <> 'heap' FROM pg_am WHERE oid = relam) AS "its access method",
    EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid) AS "that it has a parent table",
    EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisclustered) AS "its CLUSTER index",
    EXISTS (SELECT FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid WHERE attrelid = c.oid
        AND (attstorage <> typstorage OR attstattarget > 0 OR attoptions IS NOT NULL
            OR to_jsonb(a) ->> 'attcompression' <> ''))
        AS "the storage or statistics settings of its columns"
"""


@dataclass(frozen=True, slots=True)
class NativeColumn:
    type: PgType
    type_definitions: list[str]
    """The statements that make the enums, domains and composite types that it needs."""
    collation: str | None
    sequence: str
    """The options of the sequence by which it numbers new rows, if it does."""
    always_identity: bool


def read_definition(session: Session, name: TableName) -> TableDefinition:
    session.run("SET LOCAL search_path = pg_catalog")  # so that all other names are qualified
    table = catalog.find(session, name)
    assert table is not None
    primary_key: tuple[str, ...] = ()
    indexes, parts = [], list(_other_parts(session, table))
    for row in _indexes(session, table):
        if row["indisprimary"] and row["plain"]:
            primary_key = tuple(row["columns"])
        elif row["plain"]:
            indexes.append(Index(row["relname"], tuple(row["columns"]), row["indisunique"]))
        elif not row["backs_constraint"]:
            kind, method = "UNIQUE " * row["indisunique"], row["text"].partition(" USING ")[2]
            create = f"CREATE {kind}INDEX {quoted(row['relname'])} ON {{table}} USING {method}"
            parts.append((f"index {row['relname']}", create))
        else:
            create = f"ALTER TABLE {{table}} ADD {row['backs_constraint']}"
            parts.append((f"constraint {row['relname']}", create))
    columns = dict(_columns(session, table, parts))
    lost = list(_lost_zeros(session, table))
    keys = list(_foreign_keys(session, table, parts))
    comment = session.value(f"obj_description({table.oid}, 'pg_class')")
    return TableDefinition(
        name, "postgresql", columns, primary_key, indexes, keys, comment, parts, lost
    )


def _lost_zeros(session: Session, table: Relation) -> Iterator[str]:
    for name, column in table.columns.items():
        padded = f"SELECT FROM {table.sql} WHERE scale({quoted(name)}) > min_scale({quoted(name)})"
        is_loose = column.type.base_sql == "numeric" and column.readable
        if is_loose and session.value(f"EXISTS ({padded})"):
            yield f"how many trailing zeros each value of `{name}` has"


def _columns(
    session: Session, table: Relation, parts: list[tuple[str, str | None]]
) -> Iterator[tuple[str, ColumnDefinition]]:
    for row in session.rows(
        f"""SELECT attname, atttypid::int8, col_description(attrelid, attnum) AS comment,
            pg_get_expr(adbin, adrelid) AS default, nullif(attcollation, typcollation)::regcollation
                AS collation, seqrelid::regclass AS sequence, seqincrement, seqmin, seqmax,
            seqcycle, typtype = 'd' AS is_domain, EXISTS (SELECT FROM pg_constraint
                WHERE contypid = atttypid AND NOT convalidated) AS has_unchecked_domain,
            has_sequence_privilege(seqrelid, 'SELECT') AS visible,
            (SELECT count(*) > 1 FROM pg_depend JOIN pg_attrdef o ON o.oid = objid
                JOIN pg_class c ON c.oid = o.adrelid WHERE classid = 'pg_attrdef'::regclass
                AND refclassid = 'pg_class'::regclass AND refobjid = seqrelid
                AND NOT relispartition) AS shared
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
            LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
            LEFT JOIN pg_sequence ON seqrelid IN ({SEQUENCES_OF_COLUMN})
        WHERE attrelid = {table.oid} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
    ):
        name, default = row["attname"], row["default"]
        column, next_id, sequence, native_only = table.columns[name], None, "", []
        if column.generated:
            parts.append((f"the expression that generates `{name}`", None))
            default = None
        elif row["sequence"] and (default or "nextval(").startswith("nextval("):
            default, next_id, step = None, 1, row["seqincrement"]
            if row["visible"]:
                next_id = session.value(
                    f"SELECT last_value::numeric + {step} * is_called::int FROM {row['sequence']}"
                )
            else:
                parts.append((f"the position of {row['sequence']}, which is not readable", None))
            if row["shared"]:
                parts.append((f"that `{name}` shares {row['sequence']} with other columns", None))
            sequence = _sequence_options(row, column.type, next_id)
            if step != 1 or row["seqcycle"] or row["seqmax"] not in _HIGHEST.values():
                native_only.append(f"the step, bounds or cycle of the sequence of `{name}`")
        pg = column.type
        if row["is_domain"]:
            native_only.append(f"the checks, NOT NULL and default of the domain {pg.sql}")
        if row["has_unchecked_domain"]:
            parts.append((f"the NOT VALID checks of the domain {pg.sql}", None))
        length = pg.modifier - 4 if pg.name in ("varchar", "bpchar") and pg.modifier > 0 else None
        types = (
            []
            if pg.plain or (length and not pg.checks)
            else type_statements(session, row["atttypid"])
        )
        native = NativeColumn(pg, types, row["collation"], sequence, column.always_identity)
        own = (column.nullable, length, default, row["comment"], next_id)
        yield name, ColumnDefinition(*own, native, native_only, _stored(session, default, pg))


def _stored(session: Session, default: str | None, column: PgType) -> str | None:
    """Unlike a cast to text, `format` keeps the padding of a char(n). Money prints as no number."""
    widened = "::float8" * (column.base_sql == "real")
    text = f"format('%s', CAST({default} AS {column.base_sql}){widened})"
    if not is_constant(default) or column.base_sql == "money" or session.attempt(f"SELECT {text}"):
        return None
    return STANDARD.literal(session.value(text))


def _sequence_options(sequence: Json, column: PgType, next_id: int) -> str:
    """An identity's bounds must lie within its column's type."""
    highest = _HIGHEST.get(column.name or "", _HIGHEST["int8"])
    low, high = max(sequence["seqmin"], -highest - 1), min(sequence["seqmax"], highest)
    start, cycle = min(max(next_id, low), high), " CYCLE" * sequence["seqcycle"]
    return (
        f"INCREMENT {sequence['seqincrement']} MINVALUE {low} MAXVALUE {high} START {start}{cycle}"
    )


def type_statements(session: Session, oid: int) -> list[str]:
    """Return the statements that make a type of the user's, after those of its parts."""
    found = session.rows(
        f"""SELECT format('CREATE SCHEMA IF NOT EXISTS %s', typnamespace::regnamespace) AS schema,
            CASE typtype WHEN 'e' THEN format('CREATE TYPE %s AS ENUM (%s)', t.oid::regtype,
                (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder)
                    FROM pg_enum WHERE enumtypid = t.oid))
            WHEN 'd' THEN concat_ws(' ', 'CREATE DOMAIN', t.oid::regtype, 'AS',
                format_type(typbasetype, typtypmod), 'COLLATE ' || nullif(typcollation,
                    (SELECT typcollation FROM pg_type WHERE oid = t.typbasetype))::regcollation,
                'DEFAULT ' || pg_get_expr(typdefaultbin, 0),
                CASE WHEN typnotnull THEN 'NOT NULL' END,
                (SELECT string_agg(pg_get_constraintdef(oid), ' ') FROM pg_constraint
                    WHERE contypid = t.oid AND contype = 'c' AND convalidated))
            WHEN 'c' THEN format('CREATE TYPE %s AS (%s)', t.oid::regtype,
                (SELECT string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)),
                    ', ' ORDER BY attnum) FROM pg_attribute
                    WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped))
            END AS create, (ARRAY[typbasetype, typelem] || ARRAY(SELECT atttypid FROM pg_attribute
                WHERE attrelid = typrelid AND attnum > 0))::int8[] AS parts
        FROM pg_type t WHERE t.oid = {oid} AND typnamespace <> 'pg_catalog'::regnamespace"""
    )
    if not found:
        return []
    earlier = [
        text for part in found[0]["parts"] if part for text in type_statements(session, part)
    ]
    return [*earlier, *((found[0]["schema"], found[0]["create"]) if found[0]["create"] else ())]


def _indexes(session: Session, table: Relation) -> list[Json]:
    """An index is plain if a list of columns says all about it."""
    return session.rows(
        f"""SELECT relname, indisprimary, indisunique, columns, pg_get_indexdef(indexrelid) AS text,
            pg_get_constraintdef(k.oid) AS backs_constraint, indimmediate AND NOT indisexclusion
                AND substring(pg_get_indexdef(indexrelid) FROM ' USING (.*)') = format('btree (%s)',
                (SELECT string_agg(quote_ident(name), ', ') FROM unnest(columns) name)) AS plain
        FROM pg_index JOIN pg_class c ON c.oid = indexrelid LEFT JOIN pg_constraint k
                ON conindid = indexrelid AND contype IN ('p', 'u', 'x'),
            LATERAL (SELECT {column_names("indrelid", INDEX_KEY)} AS columns) keyed
        WHERE indrelid = {table.oid} AND indisvalid AND (NOT indisunique OR {table.enforced})
        ORDER BY relname"""
    )


def _foreign_keys(
    session: Session, table: Relation, parts: list[tuple[str, str | None]]
) -> Iterator[ForeignKey]:
    """A key's triggers can be disabled, and then it is not enforced."""
    for row in session.rows(
        f"""SELECT conname, relname, nspname, confdeltype, confupdtype, condeferrable, condeferred,
            confmatchtype = 'f' AND cardinality(conkey) > 1 AS matches_fully,
            {column_names("conrelid", "conkey")} AS own, to_jsonb(k) -> 'conperiod' AS period,
            {column_names("confrelid", "confkey")} AS theirs,
            to_jsonb(k) ->> 'confdelsetcols' AS some_columns, convalidated
                AND NOT row_security_active(confrelid) AND NOT EXISTS (SELECT FROM pg_trigger
                    JOIN pg_constraint o ON o.oid = tgconstraint
                    WHERE k.oid IN (o.oid, o.conparentid) AND tgenabled IN ('D', 'R')) AS enforced
        FROM pg_constraint k JOIN pg_class c ON c.oid = confrelid
            JOIN pg_namespace n ON n.oid = relnamespace
        WHERE conrelid = {table.oid} AND contype = 'f' AND conparentid = 0 ORDER BY conname"""
    ):
        if row["period"] or row["some_columns"]:
            parts.append((f"foreign key {row['conname']}", None))
            continue
        if row["matches_fully"]:
            parts.append((f"the MATCH FULL of foreign key {row['conname']}", None))
        deferred = "DEFERRABLE INITIALLY DEFERRED" if row["condeferred"] else "DEFERRABLE"
        yield ForeignKey(
            row["conname"],
            tuple(row["own"]),
            TableName(row["relname"], row["nspname"]),
            tuple(row["theirs"]),
            _ACTIONS[row["confdeltype"]],
            _ACTIONS[row["confupdtype"]],
            deferred if row["condeferrable"] else "",
            row["enforced"] and table.enforced,
        )


def _other_parts(session: Session, table: Relation) -> Iterator[tuple[str, str | None]]:
    for row in session.rows(f"SELECT {_SETTINGS} FROM pg_class c WHERE oid = {table.oid}"):
        yield from ((what, None) for what, is_set in row.items() if is_set)
    if table.kind == "p":
        yield "its partitions, and their own keys and indexes", None
    elif not table.enforced:
        yield "its keys and NOT NULLs, which not all of its child or foreign tables enforce", None
    for row in session.rows(
        "SELECT conname, pg_get_constraintdef(oid) AS text FROM pg_constraint"
        f" WHERE conrelid = {table.oid} AND contype = 'c' ORDER BY conname"
    ):
        name = row["conname"]
        yield f"check {name}", f"ALTER TABLE {{table}} ADD CONSTRAINT {quoted(name)} {row['text']}"
