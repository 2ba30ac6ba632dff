"""One table of a load: where its rows are staged, and where they go."""

from dataclasses import dataclass

import pyarrow as pa

from sureflow.io.protocol import TableName
from sureflow.io.stores.postgres.catalog import Relation, StoredColumn
from sureflow.io.stores.postgres.types import PgType, sql_type, write_sql
from sureflow.io.stores.sql import publish
from sureflow.io.stores.sql.text import quoted
from sureflow.plan.arrow import arrow_type
from sureflow.plan.types import STRING


@dataclass(frozen=True)
class Destination(publish.Destination[Relation]):
    staged: TableName
    encoding: str

    @property
    def present(self) -> dict[str, StoredColumn]:
        """The written columns that the table has already."""
        return {name: found for name in self.table.schema.names if (found := self.stored(name))}

    @property
    def arrow(self) -> pa.Schema:
        return pa.schema([(field.name, arrow_type(field.type)) for field in self.table.schema])

    def staged_type(self, name: str) -> str:
        """Return the staging column's type, which takes the Arrow type's binary form unchanged."""
        type_, definition = self.table.schema[name].type, self.table.definition
        if definition and not self.existing and type_ == STRING:
            # The staging table becomes a copy's table, so it has the source's limit at once.
            pg, length = self._stored_type(name), definition.columns[name].max_length
            if length:
                return f"character{'' if pg and pg.name == 'bpchar' else ' varying'}({length})"
        return sql_type(type_, self._stored_type(name))

    def native_types(self) -> dict[str, PgType]:
        """For a copy's new table from PostgreSQL: the source's types."""
        found = self.table.definition
        columns = found.columns if found and found.origin == "postgresql" else {}
        return {name: column.native.type for name, column in columns.items() if column.native}

    def staged_columns(self) -> str:
        return ", ".join(f"{quoted(n)} {self.staged_type(n)}" for n in self.table.schema.names)

    def typed_columns(self) -> str:
        """Return a SELECT list that gives staged values the types of the table."""
        stored = self.present
        return ", ".join(
            f"{write_sql(quoted(name), stored[name].type) if name in stored else quoted(name)}"
            f" AS {quoted(name)}"
            for name in self.table.schema.names
        )

    def _stored_type(self, name: str) -> PgType | None:
        if self.existing is None:
            return self.native_types().get(name)
        column = self.stored(name)
        return column.type if column else None
