"""Plans written for other systems: as SQL, and as Substrait."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

from sureflow.engines import duckdb
from sureflow.engines.order import (
    FloatOrder,
    find_ties,
    in_row_order,
    refuse_row_order,
    require_float_order,
)
from sureflow.engines.portable.lowering import lower
from sureflow.engines.portable.primitives import Refused, Traits, refusing
from sureflow.engines.running import require_plan
from sureflow.engines.spark import dialect as spark
from sureflow.engines.sql.checks import widen_sums
from sureflow.engines.sql.dialect import Dialect
from sureflow.engines.sql.writer import Writer, named_tables
from sureflow.engines.warehouses import postgres, snowflake
from sureflow.errors import UsageError
from sureflow.plan import types as t
from sureflow.plan.relations import Plan


class Target(NamedTuple):
    dialect: Dialect
    traits: Traits
    read_as: Callable[[str, t.Type], str]
    exported: Callable[[str, t.Type], str]


def _on_spark(convert: Callable[[str, t.Type], str]) -> Callable[[str, t.Type], str]:
    """For a table of the user's, where no carrier can stand for a type that Spark lacks."""

    def converted(sql: str, type_: t.Type) -> str:
        for part in filter((t.TIME, t.UUID).__contains__, t.parts(type_)):
            raise Refused(f"a column of {part}", "it has no such type")
        return convert(sql, type_)

    return converted


TARGETS = {
    "postgres": Target(postgres.POSTGRES, postgres.TRAITS, postgres.read_as, postgres.exported),
    "snowflake": Target(
        snowflake.SNOWFLAKE, snowflake.TRAITS, snowflake.read_as, snowflake.exported
    ),
    "spark": Target(spark.SPARK, spark.TRAITS, _on_spark(spark.read_as), _on_spark(spark.exported)),
}


def to_sql(
    plan: Plan,
    dialect: str = "duckdb",
    *,
    deterministic: bool = False,
    float_order: FloatOrder = "rows",
) -> str:
    """One query with the meaning of `plan`, over tables with the names that it scans.

    Pass `deterministic` only when a report says so.
    """
    require_plan(plan)
    require_float_order(float_order)
    name = "postgres" if dialect == "postgresql" else dialect
    if name not in ("duckdb", *TARGETS):
        raise UsageError(
            f"sureflow writes no {dialect!r} SQL",
            next_step=f"choose from: duckdb, {', '.join(TARGETS)}",
        )
    ties = [] if deterministic else find_ties(plan)
    if name == "duckdb":
        return duckdb.to_sql(in_row_order(plan, ties=bool(ties), floats=float_order == "rows"))
    target = TARGETS[name]
    refuse_row_order(target.dialect.name, plan, ties, float_order)
    with refusing(target.dialect.name):
        lowered = lower(widen_sums(plan), target.traits, plain=True)
        for column in plan.columns:
            target.dialect.type_name(column.type)
        writer = Writer(
            lowered, target.dialect, named_tables(target.dialect, target.read_as), plain=True
        )
        return writer.query([column.name for column in plan.columns], target.exported)


def to_substrait(
    plan: Plan, *, deterministic: bool = False, float_order: FloatOrder = "rows"
) -> bytes:
    """A serialised Substrait plan, with functions of the standard extensions only."""
    require_plan(plan)
    require_float_order(float_order)
    if find_spec("substrait") is None:
        raise UsageError(
            "Substrait's messages are not installed",
            code="SF460",
            next_step="install sureflow with the extra `substrait`",
        )
    from sureflow.engines.substrait.relations import TRAITS, serialised

    refuse_row_order("Substrait", plan, [] if deterministic else find_ties(plan), float_order)
    with refusing("Substrait"):
        lowered = lower(widen_sums(plan), TRAITS, plain=True)
        return serialised(lowered, [column.name for column in plan.columns])
