"""Keeping the values of sensitive columns out of what a run prints and reports."""

import re
from collections.abc import Collection
from dataclasses import replace

from sureflow.errors import Diagnostic
from sureflow.graph.model import VALID_FROM, VALID_TO, Graph
from sureflow.plan.reads import Reads
from sureflow.plan.relations import Plan
from sureflow.redaction import MASK

WITHHELD = "the details are withheld, since they may quote a sensitive value"

# These quote values only from examples, whose sensitive columns are masked.
_SAFE = re.compile(r"SF([123]..|50[459]|51[056]|52.|60[34]|61[013-9]|70.|71.|8..|9..)")
_QUOTED = re.compile(r"""(?<!\w)'.*'|".*"|(?<= = ).*""", re.DOTALL)


def sensitive_names(graph: Graph) -> frozenset[str]:
    """The folded name of each sensitive column, and of each that is computed from one."""
    found = {(name, c) for name, source in graph.sources.items() for c in source.sensitive}

    def follow(table: str, plan: Plan) -> None:
        reads = Reads(plan)
        tainted = [c for c in plan.columns if not found.isdisjoint(reads.stored_behind([c]))]
        found.update((table, column.name) for column in tainted)

    if not found:
        return frozenset()
    for flow in graph.flows:
        for output in flow.outputs:
            follow(output.name, flow.plan_of(output))
            if flow.settings.history and (output.name, VALID_FROM) in found:
                found.add((output.name, VALID_TO))  # a version ends when the next one starts
    for assertion in (*graph.validate, *graph.verify):
        if assertion.query:
            follow("", assertion.query)
    return frozenset(column.casefold() for _, column in found)


def mentions(text: str, names: Collection[str]) -> bool:
    return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text.casefold()) for name in names)


def without_quoted(text: str) -> str:
    return _QUOTED.sub(MASK, text)


def withheld(found: Diagnostic, names: Collection[str]) -> Diagnostic:
    """An engine, a driver or a parser may quote any value, so their words are left out."""
    if not names or _SAFE.fullmatch(found.code):
        return found
    message = without_quoted(found.message)
    if found.code.startswith("SF41"):
        message = "an expression fails on a value"
    elif found.code != "SF601" and (named := [n for n in sorted(names) if mentions(message, [n])]):
        message = f"a value of `{named[0]}` can't be used"
    is_masked = found.cause is not None and found.cause.startswith(WITHHELD)
    place = found.place and replace(found.place, excerpt="")
    cause = found.cause if is_masked else WITHHELD
    advice = found.next_step and without_quoted(found.next_step)
    return replace(found, message=message, cause=cause, place=place, next_step=advice)
