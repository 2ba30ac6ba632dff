"""The keys that make a load remove rows or keep their history, and where they can be used."""

import re
from collections.abc import Mapping
from dataclasses import replace

from sureflow.graph.model import VALID_FROM, VALID_TO, Graph, Settings
from sureflow.plan import types as t
from sureflow.plan.rules import Condition, References, Rule, Unique, own_columns
from sureflow.project.document import Text, invalid
from sureflow.project.names import PlannedFlow


def with_load_mode(settings: Settings, planned: PlannedFlow) -> Settings:
    spec, name = planned.spec, planned.name
    deletes = spec.delete_when or spec.delete_missing

    def refuse(message: str, advice: str) -> Exception:
        return invalid(f"flow `{name}` {message}", name, advice, "SF344")

    if spec.replace_where and spec.mode != "replace":
        raise refuse(
            f"has `replace_where`, which `mode: {spec.mode}` doesn't take", "remove `mode`"
        )
    if deletes and spec.mode not in ("upsert", "history"):
        raise refuse("deletes rows by their key", "set `mode` to upsert or history")
    if (deletes or spec.mode == "history") and len(planned.tables) > 1:
        raise refuse(
            "has several tables, so no one key names a record", "use a flow for each table"
        )
    if (deletes or spec.mode == "history") and not planned.tables[0].spec.key:
        raise refuse("finds its stored rows by a `key`, and has none", "add one")
    if spec.delete_when and planned.tables[0].spec.unnest:
        raise refuse("has `delete_when` and `unnest`", "unnest in a view that this flow reads")
    if spec.max_deleted and not deletes:
        raise refuse("has `max_deleted`, and deletes nothing", "set `delete_missing: true`")
    if spec.max_deleted and not re.fullmatch(r"[0-9]+((\.[0-9]+)? ?%)?", spec.max_deleted):
        message = f"`max_deleted` can't be `{spec.max_deleted}`"
        raise invalid(message, spec.max_deleted, "write it like `100` or `5%`", "SF344")
    return replace(
        settings,
        mode="append" if spec.replace_where else settings.mode,
        history=spec.mode == "history",
        replace_where=spec.replace_where and " ".join(spec.replace_where.split()),
        delete_when=spec.delete_when and " ".join(spec.delete_when.split()),
        delete_missing=spec.delete_missing,
        max_deleted=spec.max_deleted and spec.max_deleted.replace(" ", ""),
    )


def _why_not_of_versions(rule: Rule, settings: Settings) -> str | None:
    """A history's rules are proved or checked on its records, before they become versions."""
    if isinstance(rule, Unique):
        return None
    if not isinstance(rule, Condition | References):
        return "a history writes no version for a record that changes nothing"
    if VALID_TO in own_columns(rule):
        return f"`{VALID_TO}` is set only as it publishes"
    if VALID_FROM in own_columns(rule) and settings.delete_missing:
        return f"a missing row that returns may get the run's time as its `{VALID_FROM}`"
    return None


def refuse_unsupported(graph: Graph, names: Mapping[str, Text]) -> None:
    for flow in (flow for flow in graph.flows if flow.settings.edits_stored_rows):
        store, at, settings = graph.targets[flow.connection or ""], names[flow.name], flow.settings
        can = store.capabilities
        if not (can.readable and can.deletes_rows and (can.restages or not settings.history)):
            message = (
                f"flow `{at}` changes stored rows, and a {store.kind} table only takes new ones"
            )
            raise invalid(message, at, "replace the whole table, or use another store", "SF344")
        if settings.delete_missing and settings.tracks_files:
            message = f"flow `{at}` would delete the rows of each file that leaves its folder"
            advice = "use `delete_when`, or read one whole export without `track`"
            raise invalid(message, at, advice, "SF344")
        for rule in flow.outputs[0].ensures if settings.history else ():
            if why := _why_not_of_versions(rule, settings):
                message = f"flow `{at}` ensures `{rule}`, and {why}"
                advice = "state the rule under `verify`, or of a view that this flow reads"
                raise invalid(message, at, advice, "SF344")
        if settings.delete_missing and settings.history:
            time = flow.outputs[0].schema[VALID_FROM].type
            if not isinstance(time, t.Date | t.Timestamp):
                message = (
                    f"flow `{at}` ends a missing row at the run's time, and `latest_by` is {time}"
                )
                raise invalid(message, at, "use a date or a timestamp, or `delete_when`", "SF344")
