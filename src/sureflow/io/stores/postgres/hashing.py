"""Hashing a table's rows in the server, so that those which `diff` finds equal stay there."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from sureflow.io.protocol import BadRecord, Buckets, HashedRows
from sureflow.io.stores.postgres.catalog import Relation
from sureflow.io.stores.postgres.scan import Scan, in_utc
from sureflow.io.stores.postgres.snapshots import Snapshot
from sureflow.io.stores.postgres.types import read_sql, unfit_sql
from sureflow.io.stores.sql.text import quoted
from sureflow.plan import types as t
from sureflow.plan.types import Field, Schema

_GROUPED_BY_VALUE = (t.Integer | t.Decimal | t.Float | t.String | t.Binary | t.Boolean | t.Uuid) | (
    t.Date | t.Time | t.Timestamp
)
"""The types on which the server's equality is the checksum's. It takes a month for 30 days."""
_LONG_ROW_BYTES = 1024
"""A longer row is hashed by itself, so that a range stays far below the server's limit of 1 GB."""
_BY_INDEX = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off"


def hashed_rows(
    snapshot: Snapshot, table: Relation, schema: Schema, columns: Sequence[str], key: Sequence[str]
) -> HashedRows | None:
    """Return None where only this process can tell which values are readable, or equal keys."""
    has_plain_key = all(isinstance(schema[name].type, _GROUPED_BY_VALUE) for name in key)
    if Scan(table, schema, columns).parses or not has_plain_key:
        return None
    return _HashedRows(snapshot, table, schema, columns, key)


class _HashedRows(HashedRows):
    """Digests are 128 bits of the SHA-256 of the rows' binary form.

    That form gives each value's type, length and bytes, and marks NULL, so no two rows share it.
    It holds the values that a scan would fetch, so no setting or collation can hide a difference.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        table: Relation,
        schema: Schema,
        columns: Sequence[str],
        key: Sequence[str],
    ) -> None:
        self._snapshot, self._table, self._schema = snapshot, table, schema
        self._columns, self._key = schema.select(columns), schema.select(key)
        kinds = ("integer" if isinstance(f.type, t.Integer) else f.type for f in self._columns)
        self.form = f"postgres {', '.join(map(str, kinds))}"
        self.has_ranges = (
            len(key) == 1
            and tuple(key) in table.filled_keys
            and table.columns[key[0]].type.name in ("int2", "int4", "int8")
        )

    def ranges(self, rows: int) -> Buckets:
        key = quoted(self._key.names[0])
        numbered = f"SELECT {key} AS key, row_number() OVER (ORDER BY {key}) - 1 AS before"
        query = (
            f"SELECT key::int8 FROM ({numbered} FROM {self._table.sql}) numbered"
            f" WHERE before > 0 AND before % {rows} = 0"
        )
        with self._snapshot.reading(self._table.name) as session:
            bounds = sorted(k for batch in session.stream(query) for k in batch[0].to_pylist())
        return Buckets(len(bounds) + 1, bounds, rows)

    def digests(self, buckets: Buckets) -> Iterator[pa.RecordBatch]:
        stored = self._table.columns
        tests = (unfit_sql(quoted(f.name), stored[f.name].type, f.type) for f in self._schema)
        unfit = " OR ".join(filter(None, tests)) or "FALSE"
        with self._snapshot.reading(self._table.name) as session, in_utc(session, stored.values()):
            # A hash table of the buckets fits, where a sort of the rows would spill.
            session.run("SET LOCAL work_mem = '64MB'; SET LOCAL enable_sort = off")
            if buckets.bounds is None:
                yield from session.stream(self._sums_of_rows(buckets, unfit))
            else:
                session.run(_BY_INDEX)
                yield from session.stream(self._of_ranges(buckets.bounds, buckets.most_rows, unfit))

    def _sums_of_rows(self, buckets: Buckets, unfit: str) -> str:
        """The rows of a bucket come in any order, so their digests are added up."""
        sums = (f"(sum({half}) % {t.INT64.highest})::int8" for half in _halves("digest"))
        # OFFSET keeps the planner from computing the digest once for each half.
        return f"""
            SELECT bucket::int8, count(*), {", ".join(sums)}, count(*) FILTER (WHERE unfit)
            FROM (
                SELECT {self._bucket(buckets)} AS bucket, {unfit} AS unfit,
                    sha256({self._binary(self._columns)}) AS digest
                FROM {self._table.sql} OFFSET 0
            ) hashed GROUP BY bucket"""

    def _of_ranges(self, bounds: Sequence[int], most_rows: int, unfit: str) -> str:
        """The rows of a range come in order, so they are hashed together, in half the time."""
        key = f"stored.{quoted(self._key.names[0])}"
        firsts = _array([t.INT64.lowest, *bounds])
        lasts = _array([*(bound - 1 for bound in bounds), t.INT64.highest])
        # A row's form starts with a zero byte, so the 0xFF tells a digest from a row.
        short = (
            f"CASE WHEN length(form) > {_LONG_ROW_BYTES}"
            " THEN decode('ff', 'hex') || sha256(form) ELSE form END"
        )
        return f"""
            SELECT number - 1, records, {", ".join(_halves("digest"))}, unreadable
            FROM unnest({firsts}, {lasts}) WITH ORDINALITY ranges (first, last, number), LATERAL (
                SELECT count(*) AS records, count(*) FILTER (WHERE unfit) AS unreadable,
                    sha256(string_agg({short}, ''::bytea)) AS digest
                FROM (
                    SELECT {self._binary(self._columns)} AS form, {unfit} AS unfit
                    FROM {self._table.sql} stored
                    WHERE {key} BETWEEN ranges.first AND ranges.last
                    ORDER BY {key} LIMIT {most_rows + 1}
                ) ordered
            ) hashed WHERE records > 0"""

    def read(self, buckets: Buckets, wanted: Sequence[int]) -> Iterator[pa.RecordBatch | BadRecord]:
        bits = np.zeros(buckets.count, np.bool_)
        bits[wanted] = True
        bitmap = np.packbits(bits, bitorder="little").tobytes().hex()
        where = f"get_bit(decode('{bitmap}', 'hex'), {self._bucket(buckets)}) = 1"
        with self._snapshot.reading(self._table.name) as session:
            yield from Scan(self._table, self._schema, self._columns.names).read(session, where)

    def repeated_keys(self) -> int:
        key = ", ".join(
            f'{self._value(f)} COLLATE "C"' if isinstance(f.type, t.String) else self._value(f)
            for f in self._key
        )
        repeated = f"SELECT FROM {self._table.sql} GROUP BY {key} HAVING count(*) > 1"
        with self._snapshot.reading(self._table.name) as session:
            return int(session.value(f"SELECT count(*) FROM ({repeated}) repeated"))

    def _bucket(self, buckets: Buckets) -> str:
        """A weak hash will do: rows that meet in a bucket are only fetched together."""
        chosen = self._key if self._key.names else self._columns
        first, *others = chosen
        if buckets.bounds is not None:
            return f"width_bucket({self._value(first)}, {_array(buckets.bounds)})"
        if isinstance(first.type, t.Integer) and not others:
            hashed = f"hashint8(coalesce({self._value(first)}, 0))"
        else:
            hashed = f"""hashtext(encode({self._binary(chosen)}, 'hex') COLLATE "C")"""
        return f"({hashed} & {buckets.count - 1})"

    def _binary(self, fields: Schema) -> str:
        return f"record_send(ROW({', '.join(map(self._value, fields))}))"

    def _value(self, field: Field) -> str:
        name, stored = quoted(field.name), self._table.columns[field.name].type
        if isinstance(field.type, t.Integer):
            return f"{name}::int8"
        if isinstance(field.type, t.Decimal) and stored.decimal == field.type:
            return f"{name}::numeric"  # which is quicker than its text
        return f"({read_sql(name, stored, field.type)})"


def _halves(digest: str) -> list[str]:
    """Return SQL for the first and the second eight bytes of a digest, as integers."""
    return [f"('x' || encode(substr({digest}, {at}, 8), 'hex'))::bit(64)::int8" for at in (1, 9)]


def _array(numbers: Iterable[int]) -> str:
    return f"'{{{','.join(map(str, numbers))}}}'::int8[]"
