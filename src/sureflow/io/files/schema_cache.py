"""What one reading of all records found, and where that is kept for the next command."""

import base64
import hashlib
import json
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import pyarrow as pa

from sureflow.errors import Diagnostic, Place
from sureflow.io.fs.atomic_files import write_json
from sureflow.plan.arrow import arrow_schema, plan_schema
from sureflow.plan.types import Schema

_FORMAT = "sureflow-file-survey/8"
"""It changes with any rule of detection or inference."""


@dataclass(frozen=True, slots=True)
class Survey:
    schema: Schema
    spellings: list[str]
    """How each column of the files spells its numbers or dates. Those of folders have none."""
    notes: list[str]
    warnings: list[Diagnostic]
    has_records: bool
    digest: str = ""
    """Of the files that were read."""


def store_survey(path: Path, key: str, survey: Survey) -> None:
    schema = base64.b64encode(arrow_schema(survey.schema).serialize()).decode()
    warnings = [astuple(warning) for warning in survey.warnings]
    body = [schema, survey.spellings, survey.notes, warnings, survey.has_records, survey.digest]
    with suppress(OSError):
        write_json(
            path, {"format": _FORMAT, "seal": _seal(key, body), "survey": body}, durable=False
        )


def load_survey(path: Path, key: str, declared: Schema) -> Survey | None:
    """None unless the file is whole, and was written for this key."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != _FORMAT or stored["seal"] != _seal(key, stored["survey"]):
            return None
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return None
    encoded, spellings, notes, warnings, has_records, digest = stored["survey"]
    schema = plan_schema(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded))), path.name)
    # Arrow does not tell every type apart: an int128 comes back as a decimal.
    types = {field.name: field.type for field in declared}
    fields = tuple(replace(field, type=types.get(field.name, field.type)) for field in schema)
    warnings = [Diagnostic(code, text, Place(*at[:2]), *rest) for code, text, at, *rest in warnings]
    return Survey(Schema(fields), spellings, notes, warnings, has_records, digest)


def _seal(key: str, body: object) -> str:
    return hashlib.sha256(json.dumps([key, body]).encode()).hexdigest()
