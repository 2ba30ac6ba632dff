"""Columns that stand in the names of folders, as in `year=2024/`, and not in the files."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc

from sureflow.errors import Place, SchemaError
from sureflow.io.files import numbers
from sureflow.io.files.batches import first_mark
from sureflow.io.files.cells import Findings
from sureflow.io.files.headers import name_key
from sureflow.io.files.inference import Evidence
from sureflow.io.files.options import FileOptions
from sureflow.io.files.scalars import Scalar, read_scalars
from sureflow.io.protocol import BadRecord
from sureflow.io.snapshots.local_snapshot import PLACE
from sureflow.io.stores.parquet.partitions import folder_texts
from sureflow.plan import types as t
from sureflow.plan.arrow import arrow_type

_PLAIN_NUMBER = re.compile(r"-?[\w.]+([eE][+-]\d+)?")


class Folders:
    """What the folders above each file say. Of a source's keys, only `date_format` applies."""

    def __init__(
        self, source: str, labels: Sequence[str], options: FileOptions, declared: t.Schema
    ) -> None:
        self._options = FileOptions(decimal=".", date_format=options.date_format)
        self._source, self._labels = source, labels
        self._declared = {name_key(field.name): field for field in declared}
        self._names: dict[str, str] = {}
        self._texts: list[dict[str, str | None]] = []
        for texts in (folder_texts(PurePosixPath(label)) for label in labels):
            self._names = {name_key(name): name for name in texts} | self._names
            self._texts.append({name_key(name): text for name, text in texts.items()})

    @property
    def keys(self) -> Collection[str]:
        return self._names.keys()

    def checking(
        self, in_files: Collection[str], items: Iterable[pa.RecordBatch | BadRecord]
    ) -> Iterator[pa.RecordBatch | BadRecord]:
        """Refuse a file that leaves one of the files' own columns NULL where its folder has it."""
        filled = {name: set[int]() for name in in_files if name_key(name) in self._names}
        with_rows = set[int]()
        for item in items:
            if filled and not isinstance(item, BadRecord):
                files = pc.divide(item[PLACE], first_mark(1))
                with_rows.update(files.unique().to_pylist())
                for name, own in filled.items():
                    own.update(files.filter(item[name].is_valid()).unique().to_pylist())
            yield item
        for name, files in filled.items():
            if lacking := [i for i in with_rows - files if self._texts[i].get(name_key(name))]:
                cause = f"{self._labels[min(lacking)]} has a value for it only in a folder's name"
                raise files_differ(self._source, name, cause)

    def columns(self, in_files: Collection[str]) -> list[tuple[t.Field, pa.Array]]:
        """Each with a value for every file. A column that the files have is taken from them."""
        taken = set(map(name_key, in_files))
        keys = dict.fromkeys(key for texts in self._texts for key in texts)
        return [self._column(key) for key in keys if key not in taken]

    def _column(self, key: str) -> tuple[t.Field, pa.Array]:
        name, has = self._names[key], [key in texts for texts in self._texts]
        if not all(has):
            first, second = (self._labels[has.index(found)] for found in (True, False))
            raise files_differ(
                self._source, name, f"{first} has it in a folder's name, and {second} does not"
            )
        texts = pa.array([each[key] for each in self._texts], pa.string())
        field = self._declared.get(key)
        evidence = Evidence(self._options, field.type if field else None, numbers.COMMA)
        evidence.add(texts)
        type_, spelling, _ = evidence.settle(name, Place(self._labels[0]), set(), Findings())
        values, lost = texts, [not isinstance(type_, t.String)] * len(texts)
        if isinstance(type_, Scalar):
            values, mask = read_scalars(texts, type_, spelling, None)
            lost = mask.tolist()
        if field is None and _are_labels(texts, values, type_):
            return t.Field(name, t.STRING), texts
        field = field or t.Field(name, type_)
        for label, is_lost, value in zip(self._labels, lost, values, strict=True):
            if is_lost or not (field.nullable or value.is_valid):
                raise SchemaError(
                    f"`{name}` in the folder of {label} does not fit its declared type, {type_}"
                    + " not null" * (not field.nullable),
                    next_step="change its type under `columns`, or narrow the glob under `from`",
                )
        return field, values.cast(arrow_type(type_))


def _are_labels(texts: pa.Array, values: pa.Array, type_: t.Type) -> bool:
    """Programs name these folders: `1.1` and `1.10` are two versions, and `101,102` is two ids."""
    if len(texts.unique()) != len(values.unique()):
        return True
    plain = (_PLAIN_NUMBER.fullmatch(text) for text in texts.unique().to_pylist() if text)
    return isinstance(type_, t.Number) and not all(plain)


def files_differ(source: str, name: str, cause: str) -> SchemaError:
    return SchemaError(
        f"the files of `{source}` differ in the column `{name}`",
        code="SF513",
        cause=cause,
        next_step="narrow the glob under `from`, or read the files as separate sources",
    )
