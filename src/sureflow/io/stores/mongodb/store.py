"""The connection to a MongoDB database, and its collections as sources."""

import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import parse_qs, unquote

import bson
import numpy as np
import pymongo
from bson import ObjectId
from bson.errors import BSONError
from bson.raw_bson import RawBSONDocument
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import ConfigurationError, ConnectionFailure, OperationFailure, PyMongoError

from sureflow.checksum import row_hashes
from sureflow.errors import StoreError
from sureflow.errors.diagnostic import Diagnostic, suggest
from sureflow.io.fs.atomic_files import file_errors
from sureflow.io.protocol import BadRecord, Reader, SourceSnapshot, Store, TableName, TransientError
from sureflow.io.rows import matching
from sureflow.io.snapshots.cast_reader import CastReader, match_declared
from sureflow.io.snapshots.record_snapshot import Layout, RecordSnapshot
from sureflow.io.stores.mongodb.shapes import Shape, as_found, extended_json, mimics_extended_json
from sureflow.io.stores.server_urls import malformed_url, server_label
from sureflow.plan import types as t
from sureflow.plan.rules import Table, Unique
from sureflow.plan.types import Field, Schema
from sureflow.redaction import redact

Document: TypeAlias = dict[str, Any]

_DEFAULTS = {"serverSelectionTimeoutMS": 5000, "appname": "sureflow"}
_DECODING = {"uuidRepresentation": "standard", "datetime_conversion": "DATETIME_MS"}
_SNAPSHOT_GONE = (239, 246)
_UNAUTHORIZED = 13
_SIGN = 1 << 63


class MongoStore(Store):
    """`options` are those of a MongoDB URL, such as `authSource`."""

    kind = "mongodb"

    def __init__(self, url: str, options: Mapping[str, Any] | None = None) -> None:
        self.label = server_label(url)
        in_url = {name.lower() for name in [*parse_qs(url.partition("?")[2]), *(options or ())]}
        defaults = {name: value for name, value in _DEFAULTS.items() if name.lower() not in in_url}
        self._url, self._options = url, {**defaults, **(options or {}), **_DECODING}
        self._path = url.partition("://")[2].partition("?")[0].partition("/")[2]
        self._client: pymongo.MongoClient[Document] | None = None
        self._mutex = threading.Lock()
        self._reached = False

    def reader(self, table: TableName) -> Reader:
        return _CollectionReader(self, table)

    def table_names(self, schema: str | None) -> list[str]:
        with self._database(TableName("*", schema)) as database:
            names = (each["name"] for each in _listed(database) if each["type"] != "view")
            return sorted(name for name in names if not name.startswith("system."))

    def current_schema(self) -> str | None:
        return unquote(self._path) or None

    def may_hide_tables(self, schema: str | None) -> bool:
        with self._database(TableName("*", schema)) as database:
            try:
                database.list_collection_names()
            except OperationFailure as error:
                if error.code != _UNAUTHORIZED:
                    raise
                return True
        return False

    def other_objects(self, schema: str | None) -> list[str]:
        with self._database(TableName("*", schema)) as database:
            kinds = {each["name"]: each["type"] for each in _listed(database)}
        views = sorted(f"view {name}" for name, kind in kinds.items() if kind == "view")
        functions = ["the functions in system.js"] * ("system.js" in kinds)
        return [*views, *functions, "the collections' indexes and validators"]

    def close(self) -> None:
        with self._mutex:
            if self._client is not None:
                self._client.close()
            self._client = None

    @contextmanager
    def collection(self, name: TableName) -> Iterator[Collection[Document]]:
        with self._database(name) as database:
            known = [found["name"] for found in _listed(database)]
            self._reached = True
            if name.name not in known:
                raise StoreError(
                    f"{self.label} has no collection `{name}`",
                    code="SF504",
                    next_step=suggest(name.name, known),
                )
            yield database[name.name]

    @contextmanager
    def _database(self, name: TableName) -> Iterator[Database[Document]]:
        try:
            with self._mutex:
                client = self._client = self._connect() if self._client is None else self._client
            yield client.get_database(name.schema)
        except (PyMongoError, BSONError) as error:
            raise self._ours(error, name) from None

    def _connect(self) -> "pymongo.MongoClient[Document]":
        # An `@` after the first `/` is the end of a password that has a `/` in it.
        with suppress(PyMongoError, ValueError, TypeError, Warning), warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)  # of an option that would be ignored
            if "@" not in self._path:
                with file_errors(f"read the certificates for {self.label}"):
                    return pymongo.MongoClient(self._url, connect=False, **self._options)
        raise malformed_url(self._url, "mongodb://USER@HOST:PORT/DATABASE")

    def _ours(self, error: Exception, name: TableName) -> StoreError:
        message = f"could not read `{name}` from MongoDB at {self.label}"
        cause = redact(str(error).partition(" (configured timeouts")[0])
        if isinstance(error, ConnectionFailure) and self._reached:
            next_step = "see that the server is up, then run `sureflow resume`"
            return TransientError(message, cause=cause, next_step=next_step)
        next_step = "check the host, port, database, user and password of the connection"
        if isinstance(error, ConfigurationError) and "default database" in cause:
            next_step = "end the URL with `/DATABASE`, or write `connection.database.collection`"
        return StoreError(message, code="SF571", cause=cause, next_step=next_step)


@dataclass(slots=True)
class _CollectionReader(Reader):
    store: MongoStore
    name: TableName
    declared: Schema = field(default_factory=lambda: Schema(()))
    _layout: Layout | None = None
    """The layout that `describe` last found. The plan was proved for its types."""
    _absent: list[str] = field(default_factory=list)

    def declaring(self, declared: Schema) -> Reader:
        reader = replace(self, declared=declared, _layout=None)
        return CastReader(str(self.name), reader, declared)

    def describe(self) -> Table:
        self._layout = self._infer()
        return self._layout.table

    def snapshot(self, work: Path) -> SourceSnapshot:
        snapshot = self._copied(self._layout or self._infer(), work)
        absent = (f"no document has the declared field `{name}`" for name in self._absent)
        snapshot.notes = [*snapshot.notes, *(absent if snapshot.count() else ())]
        return snapshot

    def _copied(self, layout: Layout, work: Path) -> RecordSnapshot:
        with self.store.collection(self.name) as collection:
            client = collection.database.client
            hello = client.admin.command("hello")
            if "setName" in hello or hello.get("msg") == "isdbgrid":
                try:
                    with client.start_session(snapshot=True) as session:
                        return _copy(collection, session, layout, work)
                except ConfigurationError:  # a server before 5.0
                    pass
                except OperationFailure as error:
                    if error.code not in _SNAPSHOT_GONE:
                        raise
            snapshot = _copy(collection, None, layout, work)
        snapshot.notes = [
            f"MongoDB gave no snapshot of `{self.name}`. It was copied in one pass, which may"
            " or may not have seen what was written meanwhile."
        ]
        return snapshot

    def _infer(self) -> Layout:
        root = Shape(fields={"_id": Shape()})
        with self.store.collection(self.name) as collection:
            for stored in _undecoded(collection).find():
                root.see_fields(bson.decode(stored.raw, collection.codec_options))
            keyed = _has_unique_ids(collection)
        present = {name.casefold() for name in root.fields}
        self._absent = [name for name in self.declared.names if name.casefold() not in present]
        root.fields |= {name: Shape() for name in self._absent}
        declared = match_declared(str(self.name), list(root.fields), self.declared)
        typed = {
            name: shape.typed(declared[name].type if name in declared else None)
            for name, shape in root.fields.items()
        }
        keyed = keyed and typed["_id"][0] in (t.STRING, t.INT64, t.UUID)
        fields = (Field(n, type_, n != "_id" or not keyed) for n, (type_, _) in typed.items())
        keys = (Unique(("_id",), label="unique(_id)"),) if keyed else ()
        table = Table(Schema(tuple(fields)), keys)
        converters = {name: convert for name, (_, convert) in typed.items()}
        return Layout(
            table,
            converters,
            as_found,
            lambda key: f"{self.name}, _id {_spell(key)}",
            lambda column: dict(root.fields[column].kinds_by_path()),
        )


def _listed(database: Database[Document]) -> list[Mapping[str, Any]]:
    """List names and kinds only, which a user who may only `find` is allowed to."""
    return list(database.list_collections(nameOnly=True, authorizedCollections=True))


def _kind(collection: Collection[Document]) -> str | None:
    found = (each for each in _listed(collection.database) if each["name"] == collection.name)
    return next((str(each["type"]) for each in found), None)


def _has_unique_ids(collection: Collection[Document]) -> bool:
    """A view may repeat an `_id`, and so may the shards of a collection."""
    return not collection.database.client.is_mongos and _kind(collection) == "collection"


def _undecoded(collection: Collection[Document]) -> Collection[RawBSONDocument]:
    """A cursor that decodes would also take a document with `$ref` and `$id` for a reference."""
    options = collection.codec_options.with_options(document_class=RawBSONDocument)
    return collection.with_options(options)


def _copy(
    collection: Collection[Document], session: ClientSession | None, layout: Layout, work: Path
) -> RecordSnapshot:
    before = collection.count_documents({}, session=session)
    # By the index on `_id`, a document that is updated meanwhile is still met once.
    order = [("_id", 1)] if _kind(collection) != "view" else None
    options, changed, mimics = collection.codec_options, 0, 0
    with_json = [field.name for field in layout.table.schema if t.JSON in t.parts(field.type)]

    def decoded(stored: RawBSONDocument) -> tuple[str, Document]:
        nonlocal changed, mimics
        document = bson.decode(stored.raw, options)
        again = bson.encode(document, codec_options=options)
        # The bytes may move, since encoding puts `_id` and a reference's fields first.
        changed += again != stored.raw and sorted(again) != sorted(stored.raw)
        mimics += any(mimics_extended_json(document.get(name)) for name in with_json)
        return _key(document.get("_id")), document

    with _undecoded(collection).find(sort=order, session=session, allow_disk_use=True) as found:
        snapshot = RecordSnapshot(layout, map(decoded, found), work)
    found_warnings = []
    if changed:
        message = f"the driver changes a value in {changed:,} document(s) of `{collection.name}`"
        cause = (
            "it keeps only the last of a repeated field, drops a regular expression's unknown"
            " flags, and reads undefined as NULL, a symbol as text and a DBPointer as a DBRef"
        )
        advice = "rewrite those documents, if that loses anything"
        found_warnings.append(Diagnostic("SF574", message, None, cause, advice, "warning"))
    if mimics:
        message = f"{mimics:,} document(s) of `{collection.name}` hold extended JSON as fields"
        cause = "read as JSON, a field such as `$oid` or `$date` looks like a value of that type"
        advice = "store those values with their own types, or rename the fields"
        found_warnings.append(Diagnostic("SF574", message, None, cause, advice, "warning"))
    if _has_unique_ids(collection) and (repeated := _repeated_ids(snapshot)):
        message = f"{repeated:,} `_id`(s) of `{collection.name}` repeat once they are read"
        cause = "MongoDB tells them apart by the order of their fields, or a null from no field"
        advice = "give those documents other ids"
        found_warnings.append(Diagnostic("SF574", message, None, cause, advice, "warning"))
    snapshot.warnings = found_warnings
    # With no snapshot, a count says something only of a collection that stood still.
    if session or collection.count_documents({}) == before:
        snapshot.counted = before
    return snapshot


def _repeated_ids(snapshot: RecordSnapshot) -> int:
    """Only an `_id` that is a document can lose what tells it apart."""
    if not isinstance(snapshot.table.schema["_id"].type, t.Struct | t.Json):
        return 0
    batches = (item for item in snapshot.read(None, ["_id"]) if not isinstance(item, BadRecord))
    hashes = [row_hashes(batch) for batch in batches]
    return matching.repeated(np.concatenate(hashes, axis=1)) if hashes else 0


def _key(identity: Any) -> str:
    """Turn an `_id` into text that, for the usual kinds, sorts as the server does."""
    if isinstance(identity, int) and not isinstance(identity, bool):
        return f"1{identity + _SIGN:016x}"
    if isinstance(identity, str):
        return f"2{identity}"
    return f"3{identity}" if isinstance(identity, ObjectId) else f"4{extended_json(identity)}"


def _spell(key: str) -> str:
    return str(int(key[1:], 16) - _SIGN) if key[0] == "1" else key[1:]
