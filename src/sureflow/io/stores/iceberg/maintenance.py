"""Compacting an Iceberg table, and expiring its old snapshots."""

from sureflow.errors import AuditError
from sureflow.io.protocol import TableName
from sureflow.io.rows.changes import checksum_of
from sureflow.io.stores.iceberg.table import IcebergLocation
from sureflow.io.stores.iceberg.version import IcebergVersion, iceberg_errors
from sureflow.io.stores.lake.format import FILE_ROWS, LakeRows
from sureflow.io.stores.lake.rewriting import write_files


def maintain(table: IcebergLocation, keep_snapshots: int | None) -> None:
    if version := table.open():
        _compact(table, version)
    if keep_snapshots is not None and (version := table.open()):
        _expire(version, keep_snapshots)


def _compact(table: IcebergLocation, version: IcebergVersion) -> None:
    small = [f for f in version.files if f.rows is not None and f.rows < FILE_ROWS // 2]
    if len(small) <= len({str(file.native.file.partition) for file in small}):
        return
    schema, names = version.schema, version.schema.names
    draft, old = (
        table.draft(version, schema, version.partition_by),
        LakeRows(schema, version, small),
    )
    merged = write_files(draft, TableName(table.location), old.batches(names))
    # The next refresh takes this commit to have changed no row.
    if checksum_of(LakeRows(schema, draft, merged).batches(names)) != checksum_of(
        old.batches(names)
    ):
        raise AuditError(
            f"the compacted files of {table.location} are not what was written",
            code="SF703",
            next_step="it was not changed; find what alters rows on their way in",
        )
    draft.rearrange(merged, small)


def _expire(version: IcebergVersion, kept: int) -> None:
    metadata = version.metadata
    named = {ref.snapshot_id for ref in metadata.refs.values()}
    oldest_first = sorted(metadata.snapshots, key=lambda s: (s.sequence_number, s.timestamp_ms))
    if old := [s.snapshot_id for s in oldest_first[:-kept] if s.snapshot_id not in named]:
        with iceberg_errors("maintain", version.location):
            version.table.maintenance.expire_snapshots().by_ids(old).commit()
