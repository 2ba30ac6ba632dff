"""A SQLite table as a source."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from pathlib import Path

from sureflow.errors import Diagnostic
from sureflow.io.metadata.definitions import TableDefinition
from sureflow.io.protocol import SourceSnapshot
from sureflow.io.snapshots.record_snapshot import Layout, RecordSnapshot
from sureflow.io.stores.sql.source import SqlReader
from sureflow.io.stores.sql.text import quoted
from sureflow.io.stores.sqlite import catalog, values
from sureflow.io.stores.sqlite.catalog import Relation
from sureflow.io.stores.sqlite.definitions import read_definition
from sureflow.io.stores.sqlite.session import Session
from sureflow.plan import types as t
from sureflow.plan.types import Field, Schema

_SIGN = 1 << 63
# Read as these, unequal values stay unequal. A moment has several spellings.
_KEEPS_KEYS = t.Integer | t.Float | t.Decimal | t.String | t.Binary | t.Date


class TableReader(SqlReader[Session, Relation]):
    def read_definition(self, session: Session, relation: Relation) -> TableDefinition:
        return read_definition(session.database, relation)

    def snapshot(self, work: Path) -> SourceSnapshot:
        with self.store.transaction(f"read `{self.name}`") as session:
            database, relation = session.database, self.find(session)
            table = self.table(session, relation)
            names, source = table.schema.names, quoted(self.name.name)
            rowid = catalog.rowid_name(database, self.name, [*relation.columns])
            # With the table's name, since SQLite takes a quoted name that it lacks for text.
            columns = ", ".join(f"{source}.{quoted(name)}" for name in names)
            rows = database.execute(
                f"SELECT {rowid}, {columns} FROM {source} ORDER BY 1"
                if rowid
                else f"SELECT row_number() OVER (), {columns} FROM {source}"
            )
            converters = {column.name: values.converter(column.type) for column in table.schema}
            word = "rowid" if rowid else "row"

            def place(key: str) -> str:
                return f"{self.name}, {word} {int(key, 16) - _SIGN}"

            records = (
                (f"{row[0] + _SIGN:016x}", dict(zip(names, row[1:], strict=True))) for row in rows
            )
            layout = Layout(
                table, converters, values.as_found, place, at_once=values.converted_at_once
            )
            snapshot = RecordSnapshot(layout, records, work)
            snapshot.counted = database.execute(f"SELECT count(*) FROM {source}").fetchone()[0]
            if catalog.is_contentless(database, self.name):
                message = f"the text of `{self.name}` is read as NULL, since only its index is kept"
                advice = "read the table that it was filled from"
                warning = Diagnostic("SF568", message, next_step=advice, severity="warning")
                snapshot.warnings = [warning]
        # VACUUM may renumber rows, so a run can go on only with the very same ones.
        snapshot.version = snapshot.content_digest()
        return snapshot

    def schema(self, session: Session, relation: Relation, wanted: Mapping[str, t.Type]) -> Schema:
        fields, database = [], session.database
        for name, column in relation.columns.items():
            census = cache(partial(catalog.census, database, quoted(self.name.name), name))
            type_ = values.column_type(column.declaration, wanted.get(name), census)
            if type_ == t.STRING:
                type_ = t.String(catalog.mark(database, self.name, name))
            fields.append(Field(name, type_, column.nullable))
        return t.within_days(Schema(tuple(fields)))

    def keys(self, relation: Relation, schema: Schema) -> Iterator[tuple[str, ...]]:
        exact = {field.name for field in schema if isinstance(field.type, _KEEPS_KEYS)}
        return (tuple(index.columns) for index in relation.unique if exact >= set(index.columns))
