"""The names under which types, expressions, plans and rules are stored and digested.

These names are in users' lake commits and run state, so they never change, whatever Python calls
the class or the field. A new class or field needs an entry here, and a new field needs a default.
"""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, fields
from functools import cache
from typing import Any

from sureflow.errors import Place
from sureflow.plan import expressions as e
from sureflow.plan import relations as r
from sureflow.plan import rules
from sureflow.plan import types as t

# Each tag has its class, and its stored fields in the order in which they are digested.
#   `stored=attribute`  Python has another name for the field.
#   `~name`             It is stored but not digested: it does not change what is computed.
#   `-name`             It is neither stored nor digested.
TAGS: Mapping[str, tuple[type, str]] = {
    "diagnostic.Place": (Place, "file line column excerpt marked"),
    # A mark belongs to the store that was read. Plans and rules already contain its meaning.
    "types.Null": (t.Null, ""),
    "types.Boolean": (t.Boolean, ""),
    "types.Integer": (t.Integer, "bits signed"),
    "types.Decimal": (t.Decimal, "precision scale -mark"),
    "types.Float": (t.Float, "bits"),
    "types.String": (t.String, "-mark"),
    "types.Binary": (t.Binary, ""),
    "types.Date": (t.Date, ""),
    "types.Time": (t.Time, ""),
    "types.Timestamp": (t.Timestamp, "zoned"),
    "types.Interval": (t.Interval, ""),
    "types.Uuid": (t.Uuid, ""),
    "types.Json": (t.Json, ""),
    "types.List": (t.List, "element -is_map"),
    "types.Struct": (t.Struct, "fields"),
    "types.Map": (t.Map, "key value"),
    "types.Field": (t.Field, "name type nullable ~days"),
    "types.Schema": (t.Schema, "fields"),
    "expressions.Column": (e.Column, "id name type"),
    "expressions.Literal": (e.Literal, "value type flexible"),
    "expressions.Call": (e.Call, "function args type ~place"),
    "expressions.Cast": (e.Cast, "operand type exact ~place"),
    "expressions.Case": (e.Case, "branches otherwise type"),
    "expressions.InList": (e.InList, "operand values type"),
    "expressions.Try": (e.Try, "operand"),
    "expressions.Raises": (e.Raises, "operand type"),
    "expressions.Opaque": (e.Opaque, "name template args type ~place pure known ~untested"),
    "expressions.Known": (e.Known, "strict raises keeps_sign agrees_with within ~sees_form"),
    "expressions.SortKey": (e.SortKey, "expr descending nulls_first"),
    "expressions.Measure": (
        e.Measure,
        "function args type distinct filter order_by ignore_nulls opaque ~place",
    ),
    "expressions.Frame": (e.Frame, "unit start end template args"),
    "expressions.Over": (e.Over, "measure partition_by order_by frame"),
    "relations.Scan": (r.Scan, "table schema columns"),
    "relations.Values": (r.Values, "columns rows"),
    "relations.Alias": (r.Alias, "source columns name"),
    "relations.Filter": (r.Filter, "columns source condition ~place rejects"),
    "relations.Project": (r.Project, "columns source items"),
    "relations.Join": (r.Join, "columns kind left right condition lateral ~place"),
    "relations.Apply": (r.Apply, "columns source kind subquery output operand comparison ~place"),
    "relations.Aggregate": (r.Aggregate, "columns source keys measures"),
    "relations.Window": (r.Window, "columns source items"),
    "relations.Unnest": (r.Unnest, "columns source items element position keep_empty"),
    "relations.Distinct": (r.Distinct, "columns source"),
    "relations.UnionAll": (r.UnionAll, "sources columns"),
    "relations.Recursive": (r.Recursive, "columns start step outputs loop distinct number ~place"),
    "relations.Previous": (r.Previous, "loop columns"),
    "relations.Sort": (r.Sort, "columns source keys"),
    "relations.Limit": (r.Limit, "columns source count offset ~place"),
    "rules.Condition": (rules.Condition, "~label ~place expr or_null approx"),
    "rules.Unique": (rules.Unique, "~label ~place columns or_null"),
    "rules.References": (rules.References, "~label ~place columns table parent_columns"),
    "rules.MaxRows": (rules.MaxRows, "~label ~place count"),
    "rules.MinRows": (rules.MinRows, "~label ~place count"),
    "rules.SameRowsAs": (rules.SameRowsAs, "~label ~place table"),
    "rules.SameRows": (rules.SameRows, "~label ~place table columns other_columns"),
    "rules.Conserves": (rules.Conserves, "~label ~place column table source_column"),
    "rules.Fresh": (rules.Fresh, "~label ~place column age"),
    "rules.Table": (rules.Table, "schema rules"),
}
_TAG_OF = {kind: tag for tag, (kind, _) in TAGS.items()}


@dataclass(frozen=True, slots=True)
class StoredField:
    name: str
    attribute: str
    is_digested: bool
    default: Any = MISSING


def tag_of(kind: type) -> str:
    """An engine's own subclass is never stored, but must not digest like its base class."""
    if kind in _TAG_OF:
        return _TAG_OF[kind]
    if kind.__base__ in _TAG_OF:
        return f"{_TAG_OF[kind.__base__]}/{kind.__name__}"
    raise TypeError(f"{kind.__name__} needs an entry in plan/codec.py")


@cache
def stored_fields(kind: type, listed: str | None = None) -> tuple[StoredField, ...]:
    """The stored fields of a class, from `listed` or else from its entry in `TAGS`.

    Raises unless every field is listed: a digest that missed one would call two plans equal.
    """
    defaults = {field.name: field.default for field in fields(kind)}
    found, attributes = [], set()
    for entry in (TAGS[tag_of(kind).partition("/")[0]][1] if listed is None else listed).split():
        name, _, attribute = entry.lstrip("~-").partition("=")
        attributes.add(attribute := attribute or name)
        if not entry.startswith("-"):
            found.append(StoredField(name, attribute, entry[0] != "~", defaults.get(attribute)))
    if differing := sorted(attributes ^ set(defaults)):
        raise TypeError(f"the stored fields of {kind.__name__} (see plan/codec.py): {differing}")
    return tuple(found)


def digested_values(record: Any, listed: str | None = None) -> Iterator[tuple[str, Any]]:
    """The digested fields that differ from their defaults, so a new field changes no old digest."""
    kind: type = type(record)
    for field in stored_fields(kind, listed):
        value = getattr(record, field.attribute)
        if field.is_digested and (type(value) is not type(field.default) or value != field.default):
            yield field.name, value
