"""Holds `verify` to an engine's rows, and the rows of each way in which sureflow runs a query."""

import contextlib
import datetime as dt
import functools
import itertools
import math
import re
import traceback
import warnings
from decimal import Decimal

import duckdb
import ibis
import pyarrow as pa

import sureflow as sf
from sureflow.engines.duckdb import DuckDBEngine
from sureflow.engines.order import keeping_order
from sureflow.engines.protocol import ArrowTable, EngineOptions
from sureflow.errors import BindError, SureflowError
from sureflow.frontends.ibis import ibis_table, schema_from_ibis
from sureflow.frontends.rules import bind_rule
from sureflow.io import StaticSource
from sureflow.plan.arrow import arrow_type
from sureflow.plan.expressions import Opaque
from sureflow.plan.relations import schema_of
from sureflow.plan.traversal import all_subexpressions
from sureflow.prover.ranges.domains import is_exact_number
from sureflow.semantics.interpreter import Unmodelled, run
from sureflow.semantics.properties import pin_clock
from tests.support import oracle
from tests.support.dialects import exclusions
from tests.support.dialects.cases import Finding
from tests.support.dialects.claims import breaks, comparable


class VerifyCheck(contextlib.AbstractContextManager):
    """`verify` means UTC and DuckDB 2, and `spark2` is Spark without ANSI mode."""

    name = "verify"
    runs = (("run", 1), ("ibis", 7), ("refresh", 40))
    """Each way to run a query, and one in how many takes it."""

    def __init__(self, world, rng, counts):
        self.world, self.rng, self.counts, self._data = world, rng, counts, {}
        self.dialect = world.dialect if world.databases[0].settings["ansi"] else "spark2"
        self.schemas = self._described()
        self._given = {name: list(self._rules(name)) for name in world.tables}
        self._engine = DuckDBEngine(EngineOptions(threads=1))

    def __exit__(self, *_):
        self._engine.close()

    def __call__(self, cases, only=None):
        """`only` names the one route to take."""
        for case in cases:
            if outputs := self._outputs(case):
                checked = self._check(case, outputs, only)
                yield from self._guarded(self.name, case, outputs[0], checked)

    def _described(self):
        return {
            name: schema_from_ibis({c.name: c.type.ours for c in columns if c.type.ours})
            for name, columns in self.world.tables.items()
        }

    @functools.cached_property
    def _unbound(self):
        return {name: ibis_table(name, schema) for name, schema in self.schemas.items()}

    @functools.cached_property
    def _connection(self):
        connection = duckdb.connect(config={"threads": 1, "enable_external_access": False})
        return connection.execute("set time zone 'UTC'")

    def _reads_foreign_type(self, case):
        columns = (column for columns in self.world.tables.values() for column in columns)
        return any(column.name in case.sql for column in columns if not column.type.ours)

    def _outputs(self, case):
        is_own = not self._reads_foreign_type(case)
        return [output for output in case.outputs if is_own and output.database.is_plain]

    def _guarded(self, route, case, output, findings):
        try:
            return list(findings)
        except Exception as error:
            if isinstance(error, SureflowError) and error.diagnostic.code != "SF000":
                self.counts[f"{route}: refused or raised"] += 1
                return []
            says = "".join(traceback.format_exception(error, limit=-3))
            return [Finding(route, "crash", case, output.database, says)]

    def _rules(self, table):
        """Each that can be stated, with its column."""
        yield "", bind_rule("max_rows(1000)", self.schemas[table], self.schemas)
        for rule in self.world.given[table]:
            with contextlib.suppress(BindError):
                yield rule.columns[0], bind_rule(rule.rule(), self.schemas[table], self.schemas)

    def _requires(self, sql):
        """The rules of columns that a query does not name cost time, and prove nothing."""
        words = {"", *re.findall(r"\w+", sql)}
        return {
            name: [rule for column, rule in rules if column in words and name in words]
            for name, rules in self._given.items()
        }

    def _prove(self, sql, requires, ensures):
        options = {"requires": requires, "ensures": ensures, "dialect": self.dialect}
        return sf.verify(sql, tables=self._unbound, **options)

    def _check(self, case, outputs, only):
        is_proving = only in (None, self.name)
        claims = case.chosen(self.rng, outputs, false=1) if is_proving else []
        requires = self._requires(case.sql)
        try:
            report = self._prove(case.sql, requires, [claim.rule() for claim in claims])
        except BindError as error:
            if not any(claim.rule() in str(error) for claim in claims):
                raise
            report, claims = self._prove(case.sql, requires, []), []
        self.counts.update({f"{self.name}: read": 1, f"{self.name}: false claims": len(claims)})
        plan, (proof,) = report._proof.flow.plan, report._proof.proofs.values()
        stated = [("fact", rule, None) for rule in proof.guarantees]
        stated += [
            ("proof", v.rule, c) for v, c in zip(report.verdicts, claims, strict=True) if v.proved
        ]
        for (kind, rule, claim), output in itertools.product(stated * is_proving, outputs):
            is_broken = breaks(rule, output, {"a": "a", "b": "b"})
            self.counts[f"{self.name}: facts checked"] += is_broken is not None
            if is_broken and not self._meets_hazard(plan, proof, output.database):
                says = f"{rule}{', of an untested number' * _has_untested_number(plan)}"
                yield Finding(self.name, kind, case, output.database, says, claim)
        for again in case.beyond(schema_of(plan), outputs):
            yield from self._check(again, outputs, self.name)
        for route, every in self.runs if case.query.steady else ():
            if route != only and (only or case.number % every):
                continue
            if exclusions.compares_rows(self.dialect, bool(opaque_parts(plan))):
                compared = self._compare(route, case, outputs[0], plan, proof)
                yield from self._guarded(route, case, outputs[0], compared)
            else:
                self.counts[f"{route}: left out as opaque"] += 1

    def _meets_hazard(self, plan, proof, database):
        """Facts are owed only where no hazard that was reported, or opaque call, raises."""
        if proof.total:
            return False
        rows = {name: oracle.rows_of(t.to_batches()) for name, t in self._arrow(database).items()}
        try:
            with contextlib.suppress(Unmodelled, TypeError, AttributeError):
                run(plan, rows)
            self._run(plan, proof, database)
        except SureflowError:
            return True
        return False

    def _arrow(self, database):
        if database.number not in self._data:
            tables = {}
            for name, schema in self.schemas.items():
                rows = self.world.run(
                    database, f"select {', '.join(schema.names)} from §{name}"
                ).rows
                columns = ([_cell(row[i]) for row in rows] for i in range(len(schema.names)))
                arrays = [
                    pa.array(c, arrow_type(f.type)) for c, f in zip(columns, schema, strict=True)
                ]
                tables[name] = pa.table(arrays, list(schema.names))
            self._data[database.number] = tables
        return self._data[database.number]

    def _run(self, plan, proof, database):
        """With the rewrites that the runner makes after a proof, on an engine that stays open."""
        data = {n: ArrowTable(n, self.schemas[n], t) for n, t in self._arrow(database).items()}
        plan = pin_clock(plan, dt.datetime.now(dt.UTC))
        engine = keeping_order(self._engine, plan, proof.ties, "rows")
        return oracle.rows_of(engine.execute(plan, data, proved_total=proof.total))

    def _transform(self, case):
        def query(a, b):
            return sf.sql(case.sql, dialect=self.dialect, a=a, b=b)

        return sf.transform(requires=self._requires(case.sql), on_unproved="check")(query)

    def _rows(self, route, case, database, plan, proof):
        if route.endswith("run"):
            return self._run(plan, proof, database)
        tables = self._arrow(database)
        if route == "refresh":
            with warnings.catch_warnings(action="ignore"):
                node = self._transform(case)(*(StaticSource(t, name=n) for n, t in tables.items()))
                node.refresh(unverified=True)
            return oracle.rows_of(node.to_arrow().to_batches())
        sql = ibis.to_sql(sf.sql(case.sql, dialect=self.dialect, **self._unbound), dialect="duckdb")
        for name, table in tables.items():
            self._connection.from_arrow(table).create_view("given")
            self._connection.execute(f"create or replace table {name} as from given")
        return oracle.rows_of(self._connection.sql(str(sql)).to_arrow_table().to_batches())

    def _compare(self, route, case, output, plan, proof):
        try:
            rows = self._rows(route, case, output.database, plan, proof)
        except (duckdb.Error, OverflowError):  # the latter for a date that Python lacks
            self.counts[f"{route}: refused or raised"] += 1
            return
        names = [
            n for n in output.columns if n in case.query.steady and output.families[n] != "json"
        ]
        at = [output.result.names.index(name) for name in names]
        ours = [tuple(comparable(row[index]) for index in at) for row in rows]
        theirs = [tuple(output.columns[name][i] for name in names) for i in range(output.size)]
        self.counts.update({f"{route}: queries compared": 1, "rows compared": len(theirs)})
        if not same_bag(ours, theirs):
            says = f"gives {rows} of {', '.join(str(c.type) for c in plan.columns)}"
            yield Finding(route, "rows", case, output.database, says)


def _cell(value):
    return (
        pa.MonthDayNano((0, value.days, value.seconds * 10**9))
        if isinstance(value, dt.timedelta)
        else value
    )


def opaque_parts(plan):
    return [part for part in all_subexpressions(plan) if isinstance(part, Opaque)]


def _has_untested_number(plan):
    return any(part.untested and is_exact_number(part.type) for part in opaque_parts(plan))


def _same(a, b):
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    is_numeric = all(isinstance(v, int | float | Decimal) for v in (a, b))
    if is_numeric and (isinstance(a, float) or isinstance(b, float)):
        return math.isclose(a, b, rel_tol=1e-9)
    return a == b


def same_bag(ours, theirs):
    left = list(theirs)
    for row in ours:
        match = row if row in left else next((each for each in left if _same(row, each)), None)
        if match is None:
            return False
        left.remove(match)
    return not left
