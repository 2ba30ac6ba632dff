"""The boundary between the runner and the stores.

A store subclasses the classes here. It must write the abstract methods. Every other method has a
default that is correct for any store, and is overridden to be faster or to know more. What the
runner must know before it calls anything is in `StoreCapabilities`.
"""

from sureflow.io.protocol.sources import (
    BadRecord,
    Buckets,
    Cursor,
    HashedRows,
    Reader,
    SourceFile,
    SourceSnapshot,
    Store,
)
from sureflow.io.protocol.tables import (
    RECORD,
    BatchStreams,
    Json,
    KeyFilter,
    MetadataFacts,
    Mode,
    Rows,
    Split,
    TableName,
    TransientError,
    content_id_of,
)
from sureflow.io.protocol.targets import (
    Commit,
    DeadLetter,
    Dependency,
    Load,
    PartitionWrite,
    PublishTransaction,
    RefusedError,
    Staging,
    StoreCapabilities,
    TargetRows,
    TargetStore,
    TargetTable,
)

__all__ = [
    "RECORD",
    "BadRecord",
    "BatchStreams",
    "Buckets",
    "Commit",
    "Cursor",
    "DeadLetter",
    "Dependency",
    "HashedRows",
    "Json",
    "KeyFilter",
    "Load",
    "MetadataFacts",
    "Mode",
    "PartitionWrite",
    "PublishTransaction",
    "Reader",
    "RefusedError",
    "Rows",
    "SourceFile",
    "SourceSnapshot",
    "Split",
    "Staging",
    "Store",
    "StoreCapabilities",
    "TableName",
    "TargetRows",
    "TargetStore",
    "TargetTable",
    "TransientError",
    "content_id_of",
]
