"""`validate` and `verify` assertions."""

import decimal
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import pyarrow as pa

from sureflow.errors import EvaluationError
from sureflow.graph.model import Assertion
from sureflow.graph.sensitive import withheld
from sureflow.io.metadata.json_records import record_json
from sureflow.plan.arrow import to_rows
from sureflow.plan.display import json_value
from sureflow.plan.relations import Plan, schema_of
from sureflow.plan.rules import Rule, SameRowsAs
from sureflow.plan.types import Row, Schema
from sureflow.verification.results import (
    EXAMPLES,
    AssertionResult,
    Evidence,
    Finding,
    Records,
    RuleResult,
)
from sureflow.verification.rules import check_rules
from sureflow.verification.session import QuerySession


@dataclass(frozen=True, slots=True)
class Checked:
    result: AssertionResult
    rules: tuple[RuleResult, ...] = ()


def rule_result(
    subject: str, kind: str, rule: Rule, finding: Finding, evidence: Evidence, max_bad: int = 0
) -> RuleResult:
    broken = finding.bad_rows > (max_bad if finding.countable else 0)
    result = RuleResult(subject, kind, rule.label, "broken" if broken else "holds", evidence)
    if not finding.bad_rows:
        return replace(result, detail=limit_of(rule))
    detail = finding.detail if broken else f"{finding.detail}; `max_bad` allows {max_bad}"
    return replace(result, bad_rows=finding.bad_rows, examples=finding.examples, detail=detail)


def limit_of(rule: Rule) -> str | None:
    """Say what a rule that holds does not show, where its name may suggest more."""
    if isinstance(rule, SameRowsAs):
        return "only the counts of rows are compared; `same_rows` compares their values"
    return None


def not_run(assertion: Assertion, kind: Literal["validate", "verify"], why: str) -> Checked:
    return Checked(replace(_blank(assertion, kind), detail=why))


def check_assertion(
    data: QuerySession, assertion: Assertion, kind: Literal["validate", "verify"]
) -> Checked:
    blank = _blank(assertion, kind)
    try:
        if assertion.query is not None:
            return Checked(_compare(data, assertion.query, assertion, blank))
        findings = check_rules(data, assertion.table or "", assertion.rules)
    except EvaluationError as error:
        why = withheld(error.diagnostic, data.sensitive)
        return Checked(replace(blank, status="broken", detail=f"it raised: {why}"))
    evidence: Evidence = "data" if kind == "validate" else "target"
    rules = tuple(
        replace(
            rule_result(assertion.name, kind, rule, finding, evidence, assertion.max_bad),
            table=assertion.table,
            severity=blank.severity,
        )
        for rule, finding in zip(assertion.rules, findings, strict=True)
    )
    broken = [f"`{rule.rule}`: {rule.detail}" for rule in rules if rule.status == "broken"]
    status: Literal["broken", "holds"] = "broken" if broken else "holds"
    return Checked(replace(blank, status=status, detail="; ".join(broken) or None), rules)


def _blank(assertion: Assertion, kind: Literal["validate", "verify"]) -> AssertionResult:
    text = assertion.description or ", ".join(rule.label for rule in assertion.rules)
    severity: Literal["warn", "error"] = "warn" if assertion.warns else "error"
    return AssertionResult(assertion.name, kind, text, "not_run", severity=severity)


def _compare(
    data: QuerySession, query: Plan, assertion: Assertion, blank: AssertionResult
) -> AssertionResult:
    """Compare as bags. Two shares may match one expected row, so matches are checked again."""
    schema = schema_of(query)
    match = partial(_match_expected, schema, assertion.expected)
    shares = data.each(query, match)
    shares.append(match(batch for share in shares for batch in share.met))
    awaited, extra = shares[-1].awaited, sum(share.extra for share in shares)
    unexpected = [record for share in shares for record in share.unexpected][:EXAMPLES]
    spelled = {_comparable(row): row for row in assertion.expected}
    missing = [
        dict(zip(schema.names, map(json_value, spelled[key]), strict=True))
        for key in awaited.elements()
    ]
    bad_rows = max(extra, len(missing))
    if not bad_rows:
        return replace(blank, status="holds")
    return replace(
        blank,
        status="broken" if bad_rows > assertion.max_bad else "holds",
        detail=f"rows missing: {len(missing):,}; rows not expected: {extra:,}",
        bad_rows=bad_rows,
        missing=missing[:EXAMPLES],
        unexpected=data.masked(unexpected),
    )


@dataclass(slots=True)
class _Sifted:
    awaited: Counter[tuple[Any, ...]]
    met: list[pa.RecordBatch]
    unexpected: Records
    extra: int = 0


def _match_expected(
    schema: Schema, expected: Sequence[Row], batches: Iterable[pa.RecordBatch]
) -> _Sifted:
    """Match rows with the expected ones. Once all of those are found, the rest are only counted."""
    found = _Sifted(awaited := Counter(map(_comparable, expected)), [], [])
    for batch in batches:
        met, positions = [], list(range(batch.num_rows)) if not awaited.total() else []
        for position, row in enumerate(to_rows(batch, schema) if awaited.total() else ()):
            if awaited[_comparable(row)] > 0:
                awaited[_comparable(row)] -= 1
                met.append(position)
            else:
                positions.append(position)
        if met:
            found.met.append(batch.take(met))
        found.extra += len(positions)
        if shown := positions[: EXAMPLES - len(found.unexpected)]:
            found.unexpected += record_json(batch.take(shown))
    return found


def _comparable(row: Row) -> tuple[Any, ...]:
    return tuple(
        _comparable(value)
        if isinstance(value, tuple)
        else "NaN"
        if isinstance(value, float | decimal.Decimal) and math.isnan(value)
        else value
        for value in row
    )
