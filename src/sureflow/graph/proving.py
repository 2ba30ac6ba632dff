"""The prove phase: each flow's contract, and each link between flows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, Protocol

from sureflow.errors import (
    CompositionError,
    Diagnostic,
    ProjectError,
    SureflowError,
    VerificationError,
)
from sureflow.graph import marks
from sureflow.graph.float_views import readers_may_disagree
from sureflow.graph.history import as_of_keyed, one_current_row
from sureflow.graph.model import ROWS, Flow, Graph, Output, views_of
from sureflow.graph.row_pipeline import pipeline_of, through_views
from sureflow.graph.upstream import MOST_TABLES, upstream_foreign_keys, upstream_queries
from sureflow.plan.expressions import Expr, Opaque, columns_in
from sureflow.plan.relations import Filter, Plan, Project, Scan, scan
from sureflow.plan.rules import Fresh, References, Rule, Table, Unique, other_columns, other_table
from sureflow.plan.traversal import all_expressions, inline, inline_views
from sureflow.plan.types import BOOLEAN, Schema
from sureflow.prover import prove
from sureflow.prover.results import Hazard, Proof, Step, Verdict
from sureflow.semantics.properties import is_volatile


class Prove(Protocol):
    """The function `prove`, or a cache in front of it."""

    def __call__(
        self, plan: Plan, tables: Mapping[str, Table], rules: Sequence[Rule], /, *, explain: bool
    ) -> Proof: ...


@dataclass(frozen=True, slots=True)
class Claim:
    """A rule about `table`, the prover's verdict on it, and how the run handles it."""

    subject: str
    kind: Literal["requires", "key", "ensures"]
    table: str
    verdict: Verdict
    handling: Literal["proved", "check", "warn", "error"]
    of_batch: bool = False
    """Whether the verdict is about the rows of one run, and the table keeps those of others."""

    @property
    def is_proved_of_batch(self) -> bool:
        return self.of_batch and self.verdict.proved

    @property
    def rule(self) -> Rule:
        return self.verdict.rule

    def error(self) -> VerificationError:
        verdict = self.verdict
        if self.kind == "requires":
            message = (
                f"`{self.subject}` requires `{self.rule}`, which `{self.table}` does not ensure"
            )
            advice = f"add it to the `ensures` of `{self.table}`"
        else:
            how = "is refuted" if verdict.status == "refuted" else "is not proved"
            message = f"`{self.subject}` ensures `{self.rule}`, which {how}"
            advice = "fix the query, or state what the inputs guarantee under `requires`"
        if verdict.suggestion:
            advice = "add to `requires`: " + "; ".join(map(str, verdict.suggestion))
        return (CompositionError if self.kind == "requires" else VerificationError)(
            message,
            place=self.rule.place,
            cause="\n".join(str(x) for x in (verdict.reason, verdict.counterexample) if x),
            next_step=f"{advice}\nor set `on_unproved: check` to check it on the data of each run",
        )


@dataclass(frozen=True, slots=True)
class FlowProof:
    flow: Flow
    proofs: Mapping[str, Proof]
    """The proof of each output."""
    claims: tuple[Claim, ...]
    promises: Mapping[str, Table]
    """For each output, what its readers may assume."""
    of_types: tuple[Diagnostic, ...] = ()
    """Warnings about column types that sureflow only approximates."""

    @property
    def hazards(self) -> list[Hazard]:
        found = (hazard for proof in self.proofs.values() for hazard in proof.hazards)
        return list({hazard.diagnostic: hazard for hazard in found}.values())

    @property
    def total(self) -> bool:
        return all(proof.total for proof in self.proofs.values())

    @property
    def deterministic(self) -> bool:
        return all(proof.deterministic for proof in self.proofs.values())

    def errors(self) -> list[SureflowError]:
        errors: list[SureflowError] = [c.error() for c in self.claims if c.handling == "error"]
        return errors + [
            VerificationError.from_diagnostic(hazard.diagnostic)
            for hazard in self.hazards
            if self._fails(hazard)
        ]

    def warnings(self) -> list[Diagnostic]:
        hazards = [] if self.flow.settings.hazards_ignored else self.hazards
        found = [hazard.diagnostic for hazard in hazards if not self._fails(hazard)]
        found += [warning for proof in self.proofs.values() for warning in proof.warnings]
        found += self.of_types
        found += [claim.error().diagnostic for claim in self.claims if claim.handling == "warn"]
        return [replace(diagnostic, severity="warning") for diagnostic in dict.fromkeys(found)]

    def _fails(self, hazard: Hazard) -> bool:
        # Few sums have a row cap to prove them safe, and one that overflows raises.
        return self.flow.settings.hazards_fail and hazard.kind != "sum_overflow"


@dataclass(slots=True)
class GraphProof:
    """Proves flows one after another, each from what is known of its inputs."""

    known: dict[str, Table]
    prover: Prove = prove
    explain: bool = True
    derived: set[str] = field(default_factory=set)
    """The tables that a flow makes. What is required of those is proved, not validated."""
    flows: dict[str, FlowProof] = field(default_factory=dict)
    rounded_once: set[str] = field(default_factory=set)
    """The views whose readers must all get the same sums of doubles."""
    of_sources: list[Diagnostic] = field(default_factory=list)
    """Warnings about the rules, cursors and assertions that belong to no flow."""
    _made_by: dict[str, FlowProof] = field(default_factory=dict)

    def errors(self) -> list[SureflowError]:
        return [error for proof in self.flows.values() for error in proof.errors()]

    def warnings(self) -> list[Diagnostic]:
        return self.of_sources + [w for proof in self.flows.values() for w in proof.warnings()]

    def fuses(self, view: str) -> bool:
        """Whether each reader may compute a view for itself."""
        return self.flows[view].deterministic and view not in self.rounded_once

    def add(self, flow: Flow) -> FlowProof:
        claims = list(self._links(flow))
        proofs, promises = {}, {}
        assumed = self.assumptions(flow)
        for output in flow.outputs:
            proof = proofs[output.name] = self._prove_output(flow, output, assumed)
            own = [
                self._claim(flow, output, verdict, is_key=index < len(output.key_rules))
                for index, verdict in enumerate(proof.verdicts)
            ]
            promises[output.name] = _promise(flow, output, proof, own)
            claims += own
        self.known.update(promises)
        of_types = tuple(self._type_warnings(flow, claims))
        result = self.flows[flow.name] = FlowProof(flow, proofs, tuple(claims), promises, of_types)
        self.derived.update(promises)
        self._made_by.update(dict.fromkeys(promises, result))
        return result

    def _type_warnings(self, flow: Flow, claims: Sequence[Claim]) -> Iterator[Diagnostic]:
        for plan in (flow.plan, *(output.plan for output in flow.outputs)):
            yield from marks.plan_warnings(plan, flow.place)
        for expectation in flow.expect:
            yield from marks.expectation_warnings(expectation)
        stated = [(claim.table, claim.rule, claim.verdict.proved) for claim in claims]
        for name in flow.requires.keys() - self.derived:
            stated += [(name, rule, rule in self.known[name].rules) for rule in flow.requires[name]]
        for name, rule, proved in stated:
            yield from marks.rule_warnings(rule, self.known[name].schema, self.known, proved=proved)

    def assumptions(self, flow: Flow) -> dict[str, Table]:
        """What a flow may assume of its inputs. Its `requires` are proved or checked first."""
        assumed = {
            name: Table(self.known[name].schema, self.known[name].rules + flow.required_of(name))
            for name in flow.inputs
        }
        return self._with_parents(assumed)

    def _with_parents(self, assumed: dict[str, Table]) -> dict[str, Table]:
        named = {other_table(rule) for table in assumed.values() for rule in table.rules}
        return {
            name: self.known[name] for name in sorted(filter(None, named)) if name in self.known
        } | assumed

    def _links(self, flow: Flow) -> Iterator[Claim]:
        for name, rules in flow.requires.items():
            if name in self.derived and rules:
                named = [name, *filter(None, map(other_table, rules))]
                assumed = self._with_parents({table: self.known[table] for table in named})
                plan = scan(name, self.known[name].schema)
                # Little is proved of a table with other runs' rows, so check it like a source.
                maker = self._made_by.get(name)
                live = maker is not None and maker.flow.settings.mode != "replace"
                strict = flow.settings.on_unproved == "error" and not live
                for verdict in self._prove(plan, assumed, rules).verdicts:
                    if verdict.proved:
                        yield Claim(flow.name, "requires", name, verdict, "proved")
                    elif strict and not isinstance(verdict.rule, Fresh):
                        yield Claim(flow.name, "requires", name, verdict, "error")
                    else:
                        yield Claim(flow.name, "requires", name, verdict, "check")

    def _claim(self, flow: Flow, output: Output, verdict: Verdict, *, is_key: bool) -> Claim:
        kind: Literal["key", "ensures"] = "key" if is_key else "ensures"
        if verdict.proved:
            of_batch = flow.settings.mode != "replace"
            return Claim(output.name, kind, output.name, verdict, "proved", of_batch)
        if is_key or isinstance(verdict.rule, Fresh) or verdict.rule == output.replace_where:
            return Claim(output.name, kind, output.name, verdict, "check")
        return Claim(output.name, kind, output.name, verdict, flow.settings.on_unproved)

    def _prove_output(self, flow: Flow, output: Output, assumed: dict[str, Table]) -> Proof:
        rules = output.key_rules + output.ensures
        siblings = {other.name: other for other in flow.outputs}
        asked = [rule for rule in rules if other_table(rule) not in siblings]
        proof = self._prove(flow.plan_of(output), assumed, asked)
        verdicts = list(proof.verdicts)
        if flow.settings.dead_letters:
            # Any record may be set aside. A counterexample with none set aside is still valid.
            plan = inline(output.plan, {ROWS: _some_rows_of(flow.plan)})
            filtered = self._prove(plan, assumed, asked)
            verdicts = [
                whole if not (whole.proved or some.proved) else some
                for whole, some in zip(verdicts, filtered.verdicts, strict=True)
            ]
            proof = replace(proof, facts=filtered.facts, guarantees=filtered.guarantees)
        answers = iter(verdicts)
        return replace(
            proof,
            verdicts=tuple(
                _sibling_verdict(rule, output, siblings[name])
                if (name := other_table(rule)) in siblings and name
                else next(answers)
                for rule in rules
            ),
        )

    def _prove(self, plan: Plan, assumed: dict[str, Table], rules: Sequence[Rule]) -> Proof:
        """Prove from the inputs' contracts or, where that fails, from the queries behind them."""
        proof = self.prover(plan, assumed, rules, explain=self.explain)
        verdicts = [v if v.proved else self._by_origin(plan, assumed, v) for v in proof.verdicts]
        open_rules = [verdict.rule for verdict in verdicts if not verdict.proved]
        if fused := self._fused(plan, assumed) if open_rules else None:
            again = iter(self.prover(*fused, open_rules, explain=self.explain).verdicts)
            verdicts = [verdict if verdict.proved else next(again) for verdict in verdicts]
        if not all(verdict.proved for verdict in verdicts):
            verdicts = self._by_history(*(fused or (plan, assumed)), verdicts)
        verdicts = [_focused(verdict, fused[0] if fused else plan) for verdict in verdicts]
        return replace(proof, verdicts=tuple(map(self._without_impossible_input, verdicts)))

    def _by_history(
        self, plan: Plan, assumed: dict[str, Table], verdicts: list[Verdict]
    ) -> list[Verdict]:
        histories = {
            name: proof.flow.outputs[0].key[:-1]
            for name, proof in self._made_by.items()
            if proof.flow.settings.history
        }
        keyed, made = as_of_keyed(plan, histories) if histories else (plan, {})
        if not made:
            return verdicts
        open_rules = [verdict.rule for verdict in verdicts if not verdict.proved]
        again = self.prover(keyed, assumed | made, open_rules, explain=self.explain).verdicts
        proved = {
            found.rule: replace(found, steps=(Step("versions_do_not_overlap", ""), *found.steps))
            for found in again
            if found.proved
        }
        # A counterexample may have versions that overlap.
        unknown = partial(replace, status="unknown", counterexample=None, suggestion=())
        return [v if v.proved else proved.get(v.rule) or unknown(v) for v in verdicts]

    def _plan_behind(self, table: str) -> Plan | None:
        """The query of a flow's table, if the table is sure to hold its result for this run."""
        proof = self._made_by.get(table)
        if proof is None or proof.flow.settings.mode != "replace":
            return None
        flow, is_checked = proof.flow, any(claim.handling == "check" for claim in proof.claims)
        if flow.settings.dead_letters or is_checked or not proof.deterministic:
            return None
        return flow.plan_of(next(output for output in flow.outputs if output.name == table))

    def _by_origin(self, plan: Plan, assumed: dict[str, Table], verdict: Verdict) -> Verdict:
        """Prove a foreign key from one into an input whose every value the parent table keeps."""
        for origin in upstream_foreign_keys(verdict.rule, self._plan_behind):
            known = {origin.table: self.known[origin.table], **assumed}
            (found,) = self.prover(plan, known, [origin], explain=self.explain).verdicts
            if found.proved:
                step = Step("parent_keeps_every_value", verdict.label)
                return replace(found, rule=verdict.rule, steps=(*found.steps, step))
        return verdict

    def _without_impossible_input(self, verdict: Verdict) -> Verdict:
        """Drop a counterexample with rows of a flow's table, as its plan may not give them."""
        shown = verdict.counterexample.inputs if verdict.counterexample else ()
        if any(map(self._plan_behind, shown)):
            return replace(verdict, status="unknown", counterexample=None, suggestion=())
        return verdict

    def _fused(self, plan: Plan, assumed: dict[str, Table]) -> tuple[Plan, dict[str, Table]] | None:
        opened = upstream_queries(
            plan, lambda name, found: self._plan_behind(name) if len(found) < MOST_TABLES else None
        )
        if not opened:
            return None
        names = [name for name in self._made_by if name in opened]
        merged = dict(assumed)
        for name in names:
            for table, more in self.assumptions(self._made_by[name].flow).items():
                rules = merged.get(table, more).rules + more.rules
                merged[table] = Table(more.schema, tuple(dict.fromkeys(rules)))
        return inline(plan, inline_views((name, opened[name]) for name in names)), merged


def prove_graph(graph: Graph, prover: Prove = prove, *, explain: bool = True) -> GraphProof:
    known = {
        name: Table(source.table.schema, source.table.rules + source.requires)
        for name, source in graph.sources.items()
    }
    proof = GraphProof(known, prover, explain)
    for flow in graph.flows:
        proof.add(flow)
    proof.of_sources += marks.graph_warnings(graph, known)
    claims = (claim for flow in proof.flows.values() for claim in flow.claims)
    checked = [(claim.table, claim.rule) for claim in claims if claim.handling == "check"]
    checked += [(t, rule) for f in graph.flows for t, rules in f.inferred.items() for rule in rules]
    views = (flow for flow in graph.flows if flow.connection is None)
    proof.rounded_once = {view.name for view in views if readers_may_disagree(graph, view, checked)}
    _require_cursors_reached(graph, proof)
    return proof


def _require_cursors_reached(graph: Graph, proof: GraphProof) -> None:
    """A view that is computed once is computed whole, so no cursor can pick its records."""
    loads = [flow for flow in graph.flows if flow.settings.cursor_source]
    views = views_of(graph.flows, proof.fuses) if loads else {}
    for flow in loads:
        driving_table = through_views(
            pipeline_of(flow.plan, through_windows=flow.picks_latest), views
        ).driving_table
        if isinstance(driving_table, Scan) and driving_table.table != flow.settings.cursor_source:
            raise ProjectError(
                f"flow `{flow.name}` reads `{flow.settings.cursor_source}` from its cursor,"
                f" through the view `{driving_table.table}`, which must be computed whole",
                code="SF341",
                place=flow.place,
                cause="it has a random number, an unknown function, ties or a sum of doubles",
                next_step=f"move the query of `{driving_table.table}` into the flow",
            )


def _focused(verdict: Verdict, plan: Plan) -> Verdict:
    if verdict.counterexample is None:
        return verdict
    exprs = [*plan.columns, *all_expressions(plan)]
    read = {column.name for expr in exprs for column in columns_in(expr)}
    read.update(other_columns(verdict.rule))
    return replace(verdict, counterexample=replace(verdict.counterexample, read=tuple(read)))


def _some_rows_of(plan: Plan) -> Plan:
    return Filter(plan, Opaque("not_dead_lettered", "true", (), BOOLEAN))


def _promise(flow: Flow, output: Output, proof: Proof, claims: Sequence[Claim]) -> Table:
    held = tuple(claim.rule for claim in claims if claim.handling != "warn")
    if flow.settings.mode != "replace":
        # The proof covers one batch. Only keys are checked against the whole table.
        held += (one_current_row(output),) if flow.settings.history else ()
        return Table(output.schema, tuple(rule for rule in held if isinstance(rule, Unique)))
    facts = proof.facts
    fields = (
        replace(f, nullable=facts[f.name].nullable, days=facts[f.name].days) for f in output.schema
    )
    return Table(Schema(tuple(fields)), tuple(dict.fromkeys(held + proof.guarantees)))


def _sibling_verdict(rule: Rule, child: Output, parent: Output) -> Verdict:
    """A record lands in all of a flow's tables or in none.

    So a child column references a parent column that is the same expression of the record,
    provided that each record gives the parent a row.
    """
    if isinstance(rule, References) and _one_row_each(parent):
        mine, theirs = _sources(child), _sources(parent)
        pairs = zip(rule.columns, rule.parent_columns, strict=True)
        if all(mine.get(a) is not None and mine.get(a) == theirs.get(b) for a, b in pairs):
            step = Step("record_lands_in_all_tables", rule.label)
            return Verdict(rule, "proved", steps=(step,))
    reason = f"`{parent.name}` is a table of the same flow, and is not filled from the same values"
    return Verdict(rule, "unknown", reason, value="TRUE or FALSE")


def _one_row_each(output: Output) -> bool:
    plan = output.plan
    return isinstance(plan.source if isinstance(plan, Project) else plan, Scan)


def _sources(output: Output) -> dict[str, Expr]:
    """The expression of each column. All outputs of a flow use the same input columns in them."""
    return {name: expr for name, expr in output.expressions.items() if not is_volatile(expr)}
