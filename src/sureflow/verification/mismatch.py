"""Naming the rows in which a table differs from what was written, by `diff`."""

import uuid
from collections.abc import Sequence
from functools import partial

from sureflow.engines.protocol import Dataset
from sureflow.io.rows.spool import ArrowFiles, arrow_writer
from sureflow.io.stores.sql.text import quoted, quoted_list
from sureflow.plan.types import STRING, Field, Schema
from sureflow.verification.diff.datasets import diff_datasets
from sureflow.verification.diff.sides import NAMES
from sureflow.verification.results import Mismatch, Records
from sureflow.verification.session import QuerySession
from sureflow.verification.tables import HASH, hashed


def name_mismatch(
    data: QuerySession, stored: Dataset, key: Sequence[str], hash_log: Dataset
) -> Mismatch:
    """The log has only each row's key and hash, so no column can be named."""
    stored, logged = hashed(data, stored), hash_log.schema
    data.folder.mkdir(parents=True, exist_ok=True)
    path = (data.folder / f"{uuid.uuid4().hex}.arrow").absolute()
    found = diff_datasets(
        data, [hash_log, stored], key=key, columns=logged.names, writer=partial(arrow_writer, path)
    )
    fields = (Field(f"{side}.{field.name}", field.type) for field in logged for side in NAMES)
    differing = ArrowFiles(Schema((Field("difference", STRING), *fields)), (path,))
    data = data.including({"stored": stored, "differing": differing})

    def first(sql: str) -> Records:
        in_order = f"{sql} ORDER BY {quoted_list(key)}" if key else sql
        return data.examples(data.query(in_order, "stored", "differing"))

    def keys(difference: str, side: str) -> Records:
        named = ", ".join(f"{quoted(f'{side}.{name}')} AS {quoted(name)}" for name in key)
        sql = f"SELECT DISTINCT {named} FROM differing WHERE difference = '{difference}'"
        return first(sql) if key else []

    unwritten = f'{HASH.name} IN (SELECT "right.{HASH.name}" FROM differing)'
    return Mismatch(
        found.only_left,
        found.only_right,
        found.changed,
        keys("only_left", "left"),
        keys("only_right", "right"),
        keys("changed", "right"),
        first(f"SELECT {quoted_list(stored.schema.names[:-1])} FROM stored WHERE {unwritten}"),
    )
