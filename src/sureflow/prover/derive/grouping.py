"""Aggregates and DISTINCT.

The hidden variables of a group hold any one of its rows. So groups are a subset of the rows, and
every fact of those stays true. A global aggregate may have no row to stand for it, and keeps none.
"""

from collections.abc import Sequence

from sureflow.plan import types as t
from sureflow.plan.expressions import (
    Cast,
    Column,
    Expr,
    Measure,
    columns_in,
    map_measure,
    substitute,
)
from sureflow.plan.logic import any_of, is_null, is_true, negation
from sureflow.plan.relations import Aggregate, Distinct, Plan
from sureflow.prover import keys, text
from sureflow.prover.derive.conditions import inherit, narrow, relation, state
from sureflow.prover.derive.context import Aggregated, Context, Copied, Site, read_by
from sureflow.prover.derive.renaming import with_row_id
from sureflow.prover.facts import Facts, Measured, Size, Variable
from sureflow.prover.ranges import domains as d
from sureflow.prover.ranges import measures
from sureflow.prover.ranges.casts import same_value
from sureflow.prover.ranges.evaluation import IS_TRUE, Scope
from sureflow.prover.ranges.numbers import ints
from sureflow.prover.registry import By, because
from sureflow.semantics.catalogue import MEASURES
from sureflow.semantics.properties import measure_may_raise


def measure_input(
    measure: Measure, scope: Scope, count: d.Domain, ideal: bool = False
) -> measures.Input:
    always = measure.filter is None or scope.value(measure.filter) == IS_TRUE
    path = () if measure.filter is None else (measure.filter,)
    args = [scope.risks(arg, path)[0] for arg in measure.args] or [ints(1, 1)]
    fewest = count.low if always and not any(arg.null for arg in args) else 0
    return measures.Input(args[0].with_null(False), fewest, count.high, ideal)


def bind_measure(context: Context, source: Facts, measure: Measure) -> Measure:
    bound = map_measure(measure, lambda expr: context.bind(source, expr))
    path = () if bound.filter is None else (bound.filter,)
    context.evaluate(source, path)
    context.evaluate(source, [*bound.args, *(key.expr for key in bound.order_by)], path)
    context.has_opaque |= measure.opaque
    return bound


def group_size(context: Context, facts: Facts, size: Size) -> Variable:
    count = context.new("count(*)", t.INT64)
    narrow(facts, count, ints(size.low, size.high), By.GROUP_HAS_A_ROW, [size.why])
    context.lineage[count] = size
    return count


def add_measure(context: Context, facts: Facts, measured: Measured, *, holds_row: bool) -> Variable:
    """The variable of an aggregate. With `holds_row`, the row of `facts` is in its group."""
    measure, source, count = measured[:3]
    given = measure_input(measure, Scope(source.domains), facts.domains[count], context.ideal)
    domain, overflows = measures.aggregate_range(measure, given)
    if not measure.opaque and measure.function not in measures.AGGREGATE_RULES:
        record = MEASURES[measure.function]
        if measure.function in measures.PICKS_A_VALUE and measure.type == measure.args[0].type:
            domain = given.values if given.values.has_value else domain
        overflows = measure_may_raise(measure)
        if measure.function in ("stddev_samp", "stddev_pop", "var_samp", "var_pop"):
            # These raise only where the sum of squares is not finite.
            overflows = given.values.nan or measures.magnitude(given.values) > 1e100
            domain = domain.between(0.0, domain.high)
        domain = domain.with_null(not record.never_null and (record.adds_null or not given.fewest))
    elif measure.function == "avg" and not measure.opaque and given.values.kind == "int":
        overflows = measures.magnitude(given.values) * given.most >= 2**127
    if overflows and source.size.high:
        context.sites.append(Site(measure, source, (), count))
    variable = context.new(text.show_measure(measure)[:80], measure.type)
    premises = source.why(read_by(measure)) + facts.why([count])
    narrow(facts, variable, domain, By.AGGREGATE_RANGE, premises)
    if not measure.opaque:
        facts.measured[variable] = measured
        context.lineage[variable] = Aggregated(measure, source, count)
        _relate(facts, variable, measured, holds_row)
    return variable


def _relate(facts: Facts, variable: Variable, measured: Measured, holds_row: bool) -> None:
    measure, source, count = measured[:3]
    function, why = measure.function, because(By.AGGREGATE_BOUNDS_ROW, "")
    if function == "count" and not measure.args and measure.filter is None:
        state(facts, relation("eq", variable, count), why)
        return
    if function == "count":
        state(facts, relation("le", variable, count), why)
    if not measure.args:
        return
    arg = measure.args[0]
    if function in measures.PICKS_A_VALUE and isinstance(same_value(arg), Column):
        take_a_value(facts, variable, source, columns_in(arg)[0])
    if holds_row and function in ("min", "max") and d.top(arg.type).kind != "other":
        # In this order, since the argument may raise on a row that the filter leaves out.
        left_out = [*([negation(is_true(measure.filter))] if measure.filter else []), is_null(arg)]
        bound = relation("le" if function == "min" else "ge", variable, arg)
        why = because(By.AGGREGATE_BOUNDS_ROW, lambda: text.show(bound))
        state(facts, any_of([*left_out, bound]), why)
    values = Scope(source.domains).value(arg)
    if holds_row and function == "sum" and values.kind == "int" and values.low >= 0:
        if measure.filter is None and d.is_exact_number(measure.type):
            term: Expr = arg if arg.type == measure.type else Cast(arg, measure.type)
            why = because(By.AGGREGATE_BOUNDS_ROW, "", source.why(read_by(measure)))
            state(facts, any_of([is_null(arg), relation("ge", variable, term)]), why)
    elif holds_row and function in ("bool_and", "bool_or") and measure.filter is None:
        bound = relation("le" if function == "bool_and" else "ge", variable, arg)
        state(facts, any_of([is_null(arg), bound]), why)


def take_a_value(facts: Facts, variable: Variable, source: Facts, arg: Variable) -> None:
    """What holds of each value of `arg` alone holds of `variable`, unless it is NULL."""
    inherit(facts, [variable], [(source, [arg])])
    for p in source.predicates if variable.type == arg.type == t.STRING else ():
        if p.variables == (arg,) and not p.guard:
            why = because(By.AGGREGATE_TAKES_A_VALUE, "", [p.why])
            state(facts, any_of([is_null(variable), substitute(p.expr, {arg: variable})]), why)


def _grouped(context: Context, node: Plan, source: Facts, columns: Sequence[Column]) -> Facts:
    grouping = [source.names[column] for column in columns]
    facts = source.copy()
    facts.size = keys.bounded_by_origins(facts)
    facts.lose_rows(node, keys.agreeing(source, grouping))
    facts.names = {}
    for column, variable in zip(columns, grouping, strict=True):
        if not d.equal_means_same(variable.type):
            variable = _representative(context, facts, source, variable)
        facts.names[column] = variable
    key = list(facts.names.values())
    with_row_id(context, facts, "a group")
    why = because(By.GROUPING_COLUMNS_ARE_KEY, lambda: f"({text.names(key)}) is a key")
    facts.depend(key, facts.identity, why)
    for shorter in keys.minimal_keys(facts, key)[:1] if len(key) <= 4 else [key]:
        facts.size = keys.bounded_by_key(facts, shorter, keys.is_key(facts, shorter) or why)
    return facts


def _representative(context: Context, facts: Facts, source: Facts, variable: Variable) -> Variable:
    """A group's key equals that of its rows, and yet may be 0.0 where theirs is -0.0."""
    domain, why = facts.domains[variable], because(By.GROUPING_COLUMNS_ARE_KEY, "")
    copy = context.declare(facts, variable.name, variable.type, domain, facts.reasons.get(variable))
    context.lineage[copy] = Copied(((variable, source),))
    state(facts, relation("not_distinct", copy, variable), why)
    facts.depend([copy], [variable], why)
    facts.depend([variable], [copy], why)
    return copy


def distinct(context: Context, node: Distinct, source: Facts) -> Facts:
    return (
        _grouped(context, node, source, node.columns)
        if node.columns
        else _at_most_one(source, node)
    )


def _at_most_one(source: Facts, node: Plan) -> Facts:
    facts = source.copy()
    facts.lose_rows(node, frozenset())
    facts.size = facts.size.at_most(1, because(By.GROUPING_COLUMNS_ARE_KEY, "at most one row"))
    return facts


def fewest_in_group(node: Aggregate, size: Size) -> int:
    """A group exists because of a row. The one group of a global aggregate exists regardless."""
    return 1 if node.keys else size.low


def aggregate(context: Context, node: Aggregate, source: Facts) -> Facts:
    source = source.copy()
    grouping = [context.bind(source, key) for key in node.keys]
    bound = [bind_measure(context, source, measure) for _, measure in node.measures]
    size = keys.bounded_by_origins(source)
    if why := keys.is_key(source, [v for v in grouping if isinstance(v, Column)]):
        size = size.at_most(1, why)
    size = size._replace(low=fewest_in_group(node, size), high=max(size.high, bool(node.keys)))
    if node.keys:
        facts = _grouped(context, node, source, node.keys)
    else:
        facts = Facts(size=Size(1, 1, because(By.GLOBAL_AGGREGATE_HAS_ONE_ROW, "one row"), 1))
    known = set(facts.domains)
    count = group_size(context, facts, size)
    grouped_by = (
        None
        if node in context.varying
        else tuple((source.names[k], facts.names[k]) for k in node.keys)
    )
    is_whole = not node.keys and node not in context.varying
    for (column, written), measure in zip(node.measures, bound, strict=True):
        measured = Measured(
            measure, source, count, (node.source, written) if is_whole else None, grouped_by
        )
        facts.names[column] = add_measure(context, facts, measured, holds_row=bool(node.keys))
    facts.depend(
        facts.identity, facts.domains.keys() - known, because(By.ROW_DETERMINES_COLUMNS, "")
    )
    return facts
