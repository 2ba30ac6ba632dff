"""What a package needs to add a store. The built-in stores, below this package, are not public."""

from typing import TYPE_CHECKING

from sureflow.lazy import lazy_names

if TYPE_CHECKING:
    from sureflow.io.fs.atomic_files import take_lock
    from sureflow.io.fs.staged_files import StagedFiles
    from sureflow.io.metadata.dead_letters import DEAD_LETTERS
    from sureflow.io.protocol import (
        BadRecord,
        Buckets,
        Commit,
        DeadLetter,
        HashedRows,
        Load,
        PartitionWrite,
        PublishTransaction,
        Reader,
        RefusedError,
        SourceSnapshot,
        Staging,
        Store,
        StoreCapabilities,
        TableName,
        TargetRows,
        TargetStore,
        TargetTable,
        TransientError,
    )
    from sureflow.io.registry import Connection, StoreType
    from sureflow.io.stores.memory import MemoryReader, MemoryRows
    from sureflow.plan.arrow import arrow_schema, plan_schema
    from sureflow.plan.rules import Table

__all__ = [
    "DEAD_LETTERS",
    "BadRecord",
    "Buckets",
    "Commit",
    "Connection",
    "DeadLetter",
    "HashedRows",
    "Load",
    "MemoryReader",
    "MemoryRows",
    "PartitionWrite",
    "PublishTransaction",
    "Reader",
    "RefusedError",
    "SourceSnapshot",
    "StagedFiles",
    "Staging",
    "Store",
    "StoreCapabilities",
    "StoreType",
    "Table",
    "TableName",
    "TargetRows",
    "TargetStore",
    "TargetTable",
    "TransientError",
    "arrow_schema",
    "plan_schema",
    "take_lock",
]

_HOMES = {
    "io.protocol": "BadRecord Buckets Commit DeadLetter HashedRows Load PartitionWrite"
    " PublishTransaction Reader RefusedError SourceSnapshot Staging Store StoreCapabilities"
    " TableName TargetRows TargetStore TargetTable TransientError",
    "io.registry": "Connection StoreType",
    "io.fs.atomic_files": "take_lock",
    "io.fs.staged_files": "StagedFiles",
    "io.metadata.dead_letters": "DEAD_LETTERS",
    "io.stores.memory": "MemoryReader MemoryRows",
    "plan.arrow": "arrow_schema plan_schema",
    "plan.rules": "Table",
}

__getattr__ = lazy_names(
    "sureflow", {name: home for home, names in _HOMES.items() for name in names.split()}
)
