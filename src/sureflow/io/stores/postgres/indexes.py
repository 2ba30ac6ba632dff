"""Indexes and constraints that are dropped for a load, and restored in the same transaction."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sureflow.errors import SureflowError
from sureflow.io.protocol import RefusedError
from sureflow.io.stores.postgres.catalog import Relation, column_names, with_heirs
from sureflow.io.stores.postgres.constraints import ENFORCED
from sureflow.io.stores.postgres.session import Session, literal
from sureflow.io.stores.sql.text import quoted, quoted_list


@dataclass(frozen=True, slots=True)
class Definition:
    what: str
    """The object, as COMMENT ON names it."""
    drop: str
    create: str
    comment: str | None


class Definitions:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._dropped: list[Definition] = []
        self._orphans: list[tuple[str, str, set[str]]] = []
        """For each dropped NOT VALID key: its definition, a query for its orphans, and those."""

    def drop_references_to(self, table: Relation, emptied: Collection[Relation]) -> None:
        """Drop the foreign keys to a table, so that emptying it changes no row of another.

        Only the key of a table that is emptied too may stay, if this user can't drop it.
        """
        into = f"contype = 'f' AND confrelid IN ({_with_heirs([table])})"
        outside = f"{into} AND conrelid NOT IN ({_with_heirs(emptied)})"
        self._note_orphans(outside)
        for definition in self._constraints(outside):
            self._session.run(definition.drop)
            self._dropped.append(definition)
        self._drop_if_allowed(self._constraints(f"{into} AND convalidated"))
        # What is left refers to a partitioned table, of which this one is a part.
        for row in self._session.rows(
            "SELECT conrelid::regclass AS child, pg_get_constraintdef(oid) AS definition"
            f" FROM pg_constraint WHERE {outside} AND confdeltype NOT IN ('a', 'r')"
        ):
            refused = RefusedError(
                f"removing rows of `{table.name}` would delete or change rows of `{row['child']}`",
                code="SF566",
                cause=row["definition"],
                next_step="load the whole partitioned table, or upsert with no deletes",
            )
            refused.definition = row["definition"]
            raise refused

    def drop_forward_references(self, tables: Sequence[Relation]) -> None:
        """Drop the keys that close a cycle: those to a table that is filled later."""
        for position, table in enumerate(tables[:-1]):
            own, later = _with_heirs([table]), _with_heirs(tables[position + 1 :])
            forward = f"conrelid IN ({own}) AND confrelid IN ({later}) AND NOT condeferrable"
            self._note_orphans(forward)
            self._drop_if_allowed(self._constraints(forward))

    def drop_foreign_keys(self, table: Relation) -> None:
        """Drop the foreign keys from and to a table. A NOT VALID one stays, and checks new rows."""
        own = f"{table.oid} IN (conrelid, confrelid)"
        self._drop_if_allowed(self._constraints(f"contype = 'f' AND convalidated AND {own}"))

    def drop_indexes(self, table: Relation) -> None:
        """Drop the indexes that their definition fully restores, and that nothing depends on."""
        simple = (
            "SELECT indexrelid FROM pg_index JOIN pg_class c ON c.oid = indexrelid"
            f" WHERE indrelid = {table.oid} AND indisvalid AND reltablespace = 0"
            " AND NOT (indisreplident OR indisclustered OR relispartition)"
            " AND NOT EXISTS (SELECT FROM pg_attribute"
            " WHERE attrelid = c.oid AND attstattarget >= 0)"
        )
        found = self._session.rows(
            f"""SELECT 'INDEX ' || indexrelid::regclass AS what,
                'DROP INDEX ' || indexrelid::regclass AS drop,
                pg_get_indexdef(indexrelid) AS create,
                obj_description(indexrelid, 'pg_class') AS comment
            FROM ({simple}) simple WHERE NOT EXISTS (SELECT FROM pg_constraint
                WHERE conindid = indexrelid AND contype <> 'f')"""
        )
        self._drop_if_allowed([Definition(**row) for row in found])
        plain = f"{simple} AND reloptions IS NULL AND obj_description(c.oid, 'pg_class') IS NULL"
        # Logical replication needs the primary key for every delete and update.
        kinds = f"(contype IN ('u', 'x') OR contype = 'p' AND NOT {is_published(table)})"
        self._drop_if_allowed(self._constraints(f"{kinds} AND conindid IN ({plain})"))

    def restore(self) -> None:
        """Restore in reverse order, so that a foreign key finds the key that it refers to."""
        for definition in reversed(self._dropped):
            try:
                self._session.run(definition.create)
            except RefusedError as error:
                raise unrestored(definition.create, error) from None
            if definition.comment is not None:
                self._session.run(f"COMMENT ON {definition.what} IS {literal(definition.comment)}")
        for text, query, before in self._orphans:
            for key in sorted(set(self._session.value(query)) - before):
                raise unrestored(text, RefusedError("", cause=f"{key} would have no parent"))

    def _note_orphans(self, where: str) -> None:
        """Restoring a NOT VALID key checks no row, so its orphans are compared instead."""
        for key in self._session.rows(
            f"""SELECT conrelid::regclass AS child, confrelid::regclass AS parent,
                {column_names("conrelid", "conkey")} AS own, pg_get_constraintdef(oid) AS text,
                {column_names("confrelid", "confkey")} AS theirs
            FROM pg_constraint k WHERE conparentid = 0 AND NOT convalidated AND {ENFORCED}
                AND {where}"""
        ):
            own = ", ".join(f"child.{quoted(name)}" for name in key["own"])
            theirs = ", ".join(f"parent.{quoted(name)}" for name in key["theirs"])
            query = (
                f"ARRAY(SELECT DISTINCT ROW({own})::text FROM {key['child']} child"
                f" WHERE num_nulls({own}) = 0 AND NOT EXISTS"
                f" (SELECT FROM {key['parent']} parent WHERE ({theirs}) = ({own})))"
            )
            text = f"{key['child']} {key['text']}"
            self._orphans.append((text, query, set(self._session.value(query))))

    def _constraints(self, where: str) -> list[Definition]:
        found = self._session.rows(
            f"""SELECT format('CONSTRAINT %I ON %s', conname, conrelid::regclass) AS what,
                format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) AS drop,
                format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname,
                    pg_get_constraintdef(oid)) AS create,
                obj_description(oid, 'pg_constraint') AS comment
            FROM pg_constraint WHERE conparentid = 0 AND {where} ORDER BY oid DESC"""
        )
        return [Definition(**row) for row in found]

    def _drop_if_allowed(self, definitions: list[Definition]) -> None:
        self._dropped += [each for each in definitions if not self._session.attempt(each.drop)]


def would_cascade(session: Session, table: Relation, where: str) -> bool:
    """Whether a foreign key may delete or change other rows, if those `where` are deleted."""
    for key in session.rows(
        f"""SELECT conrelid::regclass AS child, confrelid::regclass AS parent,
            {column_names("conrelid", "conkey")} AS own,
            {column_names("confrelid", "confkey")} AS theirs,
            (SELECT bool_and(has_table_privilege(id, 'SELECT') AND NOT row_security_active(id))
                FROM unnest(ARRAY[conrelid, confrelid]) id) AS is_visible
        FROM pg_constraint
        WHERE confrelid IN ({_with_heirs([table])}) AND confdeltype NOT IN ('a', 'r')"""
    ):
        parents = f"SELECT {quoted_list(key['theirs'])} FROM {key['parent']} WHERE {where}"
        children = f"SELECT FROM {key['child']} WHERE ({quoted_list(key['own'])}) IN ({parents})"
        if not key["is_visible"] or session.value(f"EXISTS ({children})"):
            return True
    return False


def unrestored(definition: str, error: SureflowError) -> RefusedError:
    refused = RefusedError(
        f"the loaded rows break `{definition}`",
        code="SF566",
        cause=error.diagnostic.cause,
        next_step="fix the rows or the constraint, and run again",
    )
    refused.definition = definition
    return refused


def is_published(table: Relation) -> str:
    """Return SQL that says whether logical replication sends the table's changes."""
    return (
        "EXISTS (SELECT FROM pg_publication_tables, to_regclass(format('%I.%I', schemaname,"
        f" tablename)) sent WHERE sent = {table.oid}::oid"
        f" OR sent IN (SELECT pg_partition_ancestors({table.oid}::oid)))"
    )


def _with_heirs(tables: Collection[Relation]) -> str:
    return with_heirs(", ".join(str(table.oid) for table in tables))
