"""A copy's new table in PostgreSQL. Its rows go in first, and its keys and indexes after them."""

from sureflow.errors import Diagnostic
from sureflow.io.metadata.definitions import ColumnDefinition, ForeignKey
from sureflow.io.protocol import RefusedError
from sureflow.io.stores.postgres.commit_log import creating_alone
from sureflow.io.stores.postgres.definitions import NativeColumn, type_statements
from sureflow.io.stores.postgres.indexes import unrestored
from sureflow.io.stores.postgres.session import Session, literal
from sureflow.io.stores.sql.definitions import TableBuilder
from sureflow.io.stores.sql.text import quoted, quoted_list
from sureflow.plan import types as t


class PostgresTableBuilder(TableBuilder[Session]):
    def make_types(self) -> set[str]:
        """Make the source's own types. Return the columns whose type can't be had here."""
        lacking = set()
        for name, column in self.definition.columns.items() if self.is_native else ():
            if column.native is None or column.native.type.plain:
                continue
            oid = f"to_regtype({literal(column.native.type.sql)})::oid::int8"
            wanted = column.native.type_definitions
            if self.session.value(oid) is None:
                creating_alone(self.session)
                for statement in wanted:
                    self.session.attempt(statement)  # one of its parts may be there already
            found = self.session.value(oid)
            if found is None or (wanted and self._definition_of(found) != wanted):
                why = ", since the target has another of that name" if found else ""
                self.leave_out(f"the type of `{name}`, {column.native.type.sql}{why}")
                lacking.add(name)
        return lacking

    def _definition_of(self, type_oid: int) -> list[str]:
        self.session.run("SAVEPOINT path; SET LOCAL search_path = pg_catalog")  # as at the source
        statements = type_statements(self.session, type_oid)
        self.session.run("ROLLBACK TO path; RELEASE path")
        return statements

    def complete(self) -> None:
        """Add all but the foreign keys to the table, which has its rows."""
        alter, columns = f"ALTER TABLE {self.quoted_name}", self.definition.columns
        filled = (name for name, column in columns.items() if not column.nullable)
        if changes := ", ".join(f"ALTER {quoted(name)} SET NOT NULL" for name in filled):
            self._add("its NOT NULLs", f"{alter} {changes}")
        for field in self.table.schema:
            self._complete_column(field, columns[field.name], f"{alter} ALTER {quoted(field.name)}")
        if self.primary_key:
            self._add(
                "its primary key", f"{alter} ADD PRIMARY KEY ({quoted_list(self.primary_key)})"
            )
        for index in self.definition.indexes:
            listed = quoted_list(index.columns)
            # Elsewhere an index's name is unique only in its table, so the server chooses one.
            names = [quoted(index.name), ""] if index.name and self.is_native else [""]
            statements = (
                f"{alter} ADD {name and 'CONSTRAINT'} {name} UNIQUE ({listed})"
                if index.unique
                else f"CREATE INDEX {name} ON {self.quoted_name} ({listed})"
                for name in names
            )
            self._add(f"the index on ({', '.join(index.columns)})", *statements)
        for what, statement in self.definition.native_parts:
            usable = [statement] if statement and self.is_native else []
            self._add(what, *(each.replace("{table}", self.quoted_name, 1) for each in usable))
        self.add_comments()

    def add_foreign_keys(self) -> None:
        for key in self.definition.foreign_keys:
            name = f"CONSTRAINT {quoted(key.name)} " if key.name else ""
            statement = f"ALTER TABLE {self.quoted_name} ADD {name}{self.foreign_key(key)}"
            try:
                self._add(str(key), statement)
            except RefusedError as error:
                if key.enforced:
                    raise
                self._add_for_new_rows(key, statement, error)

    def _add_for_new_rows(self, key: ForeignKey, statement: str, error: RefusedError) -> None:
        self.session.run(f"{statement} NOT VALID")
        warning = Diagnostic(
            "SF569",
            f"rows of `{self.table.name}` break its {key}, which is added as NOT VALID",
            cause=error.diagnostic.cause,
            next_step="fix those rows and validate the key, or copy with dead letters",
            severity="warning",
        )
        self.staging.warnings = [*self.staging.warnings, warning]

    def _complete_column(self, field: t.Field, column: ColumnDefinition, alter: str) -> None:
        native = column.native if self.is_native else None
        if native and native.collation:
            collated = f"{alter} TYPE {native.type.sql} COLLATE {native.collation}"
            self._add(f"the collation of `{field.name}`", collated)
        if column.next_id is not None:
            self._add_sequence(field, alter, native)
        elif native and column.default and "nextval(" not in column.default:
            what = f"the default of `{field.name}`, {column.default}"
            self._add(what, f"{alter} SET DEFAULT {column.default}")
        elif default := self.default(field, column):
            self._add(f"the default of `{field.name}`", f"{alter} SET DEFAULT {default}")

    def _add_sequence(self, field: t.Field, alter: str, native: NativeColumn | None) -> None:
        """Only a plain integer can be an identity. Another number gets a sequence of its own."""
        session, name = self.session, quoted(field.name)
        options = native.sequence if native else "INCREMENT 1"
        when = "ALWAYS" if native and native.always_identity else "BY DEFAULT"
        if session.attempt(f"{alter} ADD GENERATED {when} AS IDENTITY ({options})"):
            own = f"{quoted(self.name.schema or '')}.{quoted(f'{self.name.name}_{field.name}_seq')}"
            self._add(
                f"the sequence of `{field.name}`",
                f"CREATE SEQUENCE {own} {options} OWNED BY {self.quoted_name}.{name};"
                f" {alter} SET DEFAULT nextval({literal(own)})",
            )

    def _add(self, what: str, *choices: str) -> None:
        """Run the first statement that the server takes. Rows that break it stop the load."""
        error = None
        for statement in choices:
            if (error := self.session.attempt(statement)) is None:
                return
            if isinstance(error, RefusedError):
                raise unrestored(statement, error)
        self.leave_out(f"{what}: {error.diagnostic.cause}" if error else what)
