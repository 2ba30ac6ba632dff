"""What a PostgreSQL database has, without sureflow's own tables and those of extensions."""

from sureflow.io.protocol import TableName
from sureflow.io.stores.postgres.catalog import with_heirs
from sureflow.io.stores.postgres.session import Session, literal

_OF_EXTENSIONS = "(SELECT classid, objid FROM pg_depend WHERE deptype = 'e')"
"""An OID is unique only in its catalog: `pg_upgrade` gives functions those of tables."""
_USERS_TABLE = f"""relkind IN ('r', 'p') AND NOT relispartition AND relname !~ '^_sureflow_'
    AND (c.tableoid, c.oid) NOT IN {_OF_EXTENSIONS}
    AND NOT (c.oid IN (SELECT inhrelid FROM pg_inherits)
        AND ('pg_namespace'::regclass, relnamespace) IN {_OF_EXTENSIONS})"""
"""An extension's schema may have the user's tables, but a child there is part of its parent."""


def tables(session: Session, schema: str | None) -> list[str]:
    """A partition is left out, since its rows are read with its parent."""
    found = session.rows(
        f"SELECT relname FROM pg_class c WHERE relnamespace = {_namespace(schema)}"
        f" AND {_USERS_TABLE} ORDER BY 1"
    )
    return [row["relname"] for row in found]


def partitions(session: Session, schema: str | None) -> dict[str, TableName]:
    found = session.rows(
        "SELECT c.relname AS name, root.relname AS root, nspname FROM pg_class c"
        " JOIN pg_class root ON root.oid = pg_partition_root(c.oid)"
        " LEFT JOIN pg_namespace n ON n.oid = nullif(root.relnamespace, c.relnamespace)"
        f" WHERE c.relnamespace = {_namespace(schema)} AND c.relispartition"
        " AND c.relkind IN ('r', 'p') ORDER BY 1"
    )
    return {row["name"]: TableName(row["root"], row["nspname"]) for row in found}


def child_tables(session: Session, oid: int) -> list[str]:
    """Return SQL for each of the user's tables that inherits from this one."""
    found = session.rows(
        f"SELECT oid::regclass AS name FROM pg_class c WHERE oid IN ({with_heirs(str(oid))})"
        f" AND oid <> {oid} AND {_USERS_TABLE}"
    )
    return [row["name"] for row in found]


def other_schemas(session: Session) -> list[str]:
    found = session.rows(
        "SELECT nspname FROM pg_namespace o"
        " WHERE nspname !~ '^(pg_|_sureflow$|information_schema$)'"
        " AND nspname IS DISTINCT FROM current_schema()"
        f" AND ((o.tableoid, o.oid) NOT IN {_OF_EXTENSIONS} OR EXISTS ("
        f"SELECT FROM pg_class c WHERE relnamespace = o.oid AND {_USERS_TABLE})) ORDER BY 1"
    )
    return [row["nspname"] for row in found]


def other_objects(session: Session, schema: str | None) -> list[str]:
    """An extension's tables may hold the user's rows, such as jobs, in a schema of its own."""
    own = _namespace(schema)
    found = session.rows(
        f"""SELECT pg_describe_object(catalog::regclass, oid, 0) AS what FROM (
            SELECT 'pg_class' AS catalog, oid FROM pg_class o WHERE relnamespace = {own} AND (
                relkind IN ('v', 'm', 'f') OR relkind = 'S' AND NOT EXISTS (SELECT FROM pg_depend
                    JOIN pg_attrdef d ON d.oid = objid AND classid = 'pg_attrdef'::regclass
                    WHERE refclassid = o.tableoid AND refobjid = o.oid
                        AND pg_get_expr(adbin, adrelid) ~ '^nextval[(]'))
            UNION ALL SELECT 'pg_proc', oid FROM pg_proc WHERE pronamespace = {own}
            UNION ALL SELECT 'pg_extension', oid FROM pg_extension WHERE extnamespace = {own}
            UNION ALL SELECT 'pg_statistic_ext', oid FROM pg_statistic_ext
                WHERE stxnamespace = {own}
            UNION ALL SELECT catalog, part.oid FROM (
                SELECT 'pg_trigger', oid, tgrelid FROM pg_trigger
                    WHERE NOT tgisinternal AND tgparentid = 0
                UNION ALL SELECT 'pg_policy', oid, polrelid FROM pg_policy
                UNION ALL SELECT 'pg_publication_rel', oid, prrelid FROM pg_publication_rel
                UNION ALL SELECT 'pg_rewrite', oid, ev_class FROM pg_rewrite WHERE ev_type <> '1'
            ) part (catalog, oid, of) JOIN pg_class c ON c.oid = of WHERE relnamespace = {own}
        ) o WHERE NOT EXISTS (SELECT FROM pg_depend
            WHERE classid = catalog::regclass AND objid = o.oid AND deptype IN ('e', 'i'))
        UNION ALL SELECT 'the owners and grants of the tables' WHERE EXISTS (SELECT FROM pg_class
            WHERE relnamespace = {own} AND relacl IS NOT NULL)
        UNION ALL SELECT DISTINCT 'the tables of ' || pg_describe_object(refclassid, refobjid, 0)
            FROM pg_depend JOIN pg_class c ON c.oid = objid AND classid = 'pg_class'::regclass
            WHERE deptype = 'e' AND relkind IN ('r', 'p')
                AND (relnamespace = {own} OR {schema is None})
        UNION ALL SELECT 'large objects' WHERE EXISTS (SELECT FROM pg_largeobject_metadata)
        ORDER BY 1"""
    )
    return [row["what"] for row in found]


def _namespace(schema: str | None) -> str:
    name = literal(schema) if schema else "current_schema()"
    return f"(SELECT oid FROM pg_namespace WHERE nspname = {name})"
