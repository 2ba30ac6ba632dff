"""The records of text files, copied to this machine, with the file that each came from."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa

from sureflow.io.files.batches import first_mark, spell_mark
from sureflow.io.files.input_files import Part
from sureflow.io.protocol import BadRecord, SourceFile, Split
from sureflow.io.snapshots.local_snapshot import PLACE, LocalSnapshot
from sureflow.plan.fingerprint import digest
from sureflow.plan.rules import Table


class FilesSnapshot(LocalSnapshot):
    """The readable records come in the order of their files, and so do the bad ones."""

    def __init__(
        self,
        name: str,
        table: Table,
        records: Iterable[pa.RecordBatch | BadRecord],
        work: Path,
        parts: Sequence[Part],
        contents: Mapping[Path, bytes],
        unpack: Callable[[Part], bytes],
    ) -> None:
        """`contents` has the digest of each file, and `unpack` gives that of a packed part."""
        self._unpack, self._unpacked = unpack, dict[Part, str]()
        self._parts, self._contents, self._bad_counts = parts, contents, Counter[str]()
        super().__init__(name, table, self._counted(records), work, partial(spell_mark, parts))

    def files(self) -> list[SourceFile]:
        counts = np.zeros(len(self._parts), np.int64)
        for batch in self._spool.batches([PLACE]):
            counts += np.bincount(batch[PLACE].to_numpy() // first_mark(1), minlength=len(counts))
        found, good, bad = [], 0, 0
        for part, count in zip(self._parts, counts.tolist(), strict=True):
            split = {
                "good": [good, good := good + count],
                "bad": [bad, bad := bad + self._bad_counts[part.label]],
            }
            as_stored = partial(digest, self._contents[part.path], part.member, _folders(part))
            if part.is_packed:
                unpacked = partial(self._unpacked_digest, part)
                found.append(SourceFile(part.label, split, unpacked, as_stored()))
            else:
                found.append(SourceFile(part.label, split, as_stored))
        return found

    def _unpacked_digest(self, part: Part) -> str:
        """Packing adds a time, so the same export differs each time that it is packed."""
        if part not in self._unpacked:
            twins = Counter[object]()  # equal members of one archive are no second delivery
            for member in (each for each in self._parts if each.path == part.path):
                content, folders = self._unpack(member), _folders(member)
                self._unpacked[member] = digest(content, twins[content, *folders] or None, folders)
                twins[content, *folders] += 1
        return self._unpacked[part]

    def _split(self, split: Split | None) -> tuple[range, range]:
        if split and "good" in split:
            return range(*split["good"]), range(*split["bad"])
        return super()._split(split)

    def _counted(
        self, records: Iterable[pa.RecordBatch | BadRecord]
    ) -> Iterator[pa.RecordBatch | BadRecord]:
        for item in records:
            if isinstance(item, BadRecord):
                self._bad_counts[item.place.rpartition(":")[0]] += 1
            yield item


def _folders(part: Part) -> list[str]:
    """A folder such as `day=2026-01-01` gives a column, so it is a part of the content."""
    return [name for name in PurePosixPath(part.label).parent.parts if "=" in name]
