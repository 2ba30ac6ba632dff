"""Looks for a proved rule or a derived fact that DuckDB's output for the original text breaks.

Run it as `python -m tests.support.soundness`. Each seed gives one contract, several databases
that meet it, and a batch of queries. Most claims that go to the prover are ones that some output
breaks, since only those can show it to be wrong. Each goal that Z3 closes goes to cvc5 too.
"""

import argparse
import contextlib
import gc
import random
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import duckdb

from sureflow.errors import BindError, EvaluationError, VerificationError
from sureflow.frontends.rules import bind_rule
from sureflow.frontends.sql import bind_query
from sureflow.plan.logic import is_not_null
from sureflow.plan.relations import schema_of
from sureflow.plan.rules import Condition, Conserves, MinRows, SameRowsAs, Table
from sureflow.plan.types import Integer
from sureflow.prover import keys, prove, text
from sureflow.prover.derive import grouping, joins, padding, renaming, rows, unions, windows
from sureflow.prover.ranges import functions, numbers
from sureflow.prover.smt.solver import one_context
from sureflow.semantics.interpreter import Unmodelled, run
from sureflow.semantics.rules import holds
from tests.support import random_sql, second_solver
from tests.support.proving import schemas_of

BATCH = 50
DATABASES = 4
MOST_CLAIMS = 6
# From its statistics DuckDB may pick a 64-bit sum that wraps: seed 656 then has a mean of -1.
ORACLE = {"threads": 1, "disabled_optimizers": "statistics_propagation"}


def _modulo_is_positive(call, args):
    found = numbers.modulo(call, args)
    return found and (found[0].between(0, found[0].high), found[1])


_SATISFYING = functions.satisfying
UNSOUND = {
    "padding adds no NULL": lambda: mock.patch.object(padding, "padded_domain", lambda d: d),
    "a weak key is strong": lambda: mock.patch.object(keys, "applies", lambda *_: True),
    "a NULL finds its parent": lambda: mock.patch.object(joins, "all_present", lambda *_: True),
    "a filter drops no row": lambda: mock.patch.object(rows, "drops_nothing", lambda *_: True),
    "a global aggregate reads a row": lambda: mock.patch.object(
        grouping, "fewest_in_group", lambda *_: 1
    ),
    "rank has no ties": lambda: mock.patch.object(windows, "numbers_rows", lambda _: True),
    "a frame holds its row": lambda: mock.patch.object(
        windows, "holds_current_row", lambda _: True
    ),
    "branches are disjoint": lambda: mock.patch.object(unions, "are_apart", lambda *_: True),
    "a remainder is not negative": lambda: mock.patch.dict(
        functions.STRICT_RULES, modulo=_modulo_is_positive
    ),
    "NaN fails each comparison": lambda: mock.patch.object(
        functions, "satisfying", lambda *a: _SATISFYING(*a)._replace(nan=False)
    ),
}


class World:
    """A contract, and databases that meet it."""

    def __init__(self, rng, connection):
        self.connection = connection
        types, self.requires = random_sql.contract(rng)
        self.schemas = schemas_of(types)
        self.tables = {
            name: Table(schema, tuple(self.rule(r, schema) for r in self.requires[name]))
            for name, schema in self.schemas.items()
        }
        made = [self.database(rng) for _ in range(DATABASES)]
        self.databases = [database for database in made if database]
        for index, database in enumerate(self.databases):
            connection.execute(f"create schema if not exists s{index}")
            for name, table in database.items():
                columns = ", ".join(f"{c} {t}" for c, t in random_sql.TYPES.items())
                connection.execute(f"create or replace table s{index}.{name} ({columns})")
                for row in table:
                    cells = ", ".join(
                        _cell(v, f.type) for v, f in zip(row, self.schemas[name], strict=True)
                    )
                    connection.execute(f"insert into s{index}.{name} values ({cells})")

    def rule(self, rule, schema):
        return bind_rule(rule, schema, self.schemas, semantics="duckdb")

    def database(self, rng):
        database = {}
        for name, table in self.tables.items():
            database[name], wanted = [], rng.choice([0, 1, 2, 3, 4, 4, 5, 6])
            for _ in range(150):
                if len(database[name]) >= wanted:
                    break
                like = rng.choice(database[name]) if database[name] and rng.random() < 0.6 else None
                row = tuple(
                    like[i]
                    if like and rng.random() < 0.6
                    else None
                    if f.nullable and rng.random() < 0.3
                    else rng.choice(random_sql.POOLS[f.name])
                    for i, f in enumerate(table.schema)
                )
                grown = {**database, name: [*database[name], row]}
                rules = (rule for rule in table.rules if not isinstance(rule, MinRows))
                if all(holds(rule, name, self.schemas, grown) for rule in rules):
                    database = grown
            if not all(holds(rule, name, self.schemas, database) for rule in table.rules):
                return None
        return database

    def outputs(self, sql):
        """Each database, with DuckDB's rows as `out`. None stands for an error."""
        for index, database in enumerate(self.databases):
            try:
                result = self.connection.execute(f"use s{index}; {sql}").fetchall()
            except (duckdb.BinderException, duckdb.ParserException, duckdb.NotImplementedException):
                return
            except duckdb.Error:
                result = None
            yield {**database, "out": result}


def _cell(value, type_):
    is_double = isinstance(value, float)
    return f"'{value!r}'" if is_double else text.constant(value, type_)


def raises(plan, database):
    try:
        run(plan, database)
    except (EvaluationError, Unmodelled) as error:
        return isinstance(error, EvaluationError)
    return False


def _structural_claims(rng, columns):
    for column in columns:
        name, table, theirs = column.name, rng.choice("abc"), rng.choice(["id", "id", "k", "v"])
        yield from (text.unique((name,)), text.unique((name,), or_null=True))
        yield text.condition(is_not_null(column))
        if isinstance(column.type, Integer):
            yield text.references((name,), table, (theirs,))
            yield Conserves(name, table, theirs, label=f"conserves({name}, {table}.{theirs})")
    yield from (SameRowsAs(table, label=f"same_rows_as({table})") for table in "abc")
    names = [column.name for column in columns]
    yield from (text.unique(tuple(names)), text.unique(tuple(rng.sample(names, len(names))[:2])))


def check(world, queries, counts):
    """What is wrong with the proof of one more query."""
    query = queries.statement()
    try:
        plan = bind_query(query.sql, world.schemas, semantics="duckdb")
    except BindError:
        return
    outputs = list(world.outputs(query.sql))
    if not outputs:
        return
    schemas = {**world.schemas, "out": schema_of(plan)}
    ran = [output for output in outputs if output["out"] is not None]

    def breaking(rule):
        try:
            return [output for output in ran if not holds(rule, "out", schemas, output)]
        except Unmodelled:
            return []

    claims = list(_structural_claims(queries.rng, plan.columns))
    for claim in dict.fromkeys(queries.conditions(query.columns)):
        with contextlib.suppress(BindError):
            claims.append(world.rule(claim, schemas["out"]))
    # The nearer a claim is to true, the likelier it is to be proved by mistake.
    broken = [(len(found), queries.rng.random(), c) for c in claims if (found := breaking(c))]
    false = [claim for *_, claim in sorted(broken)[:MOST_CLAIMS]]
    # One that may be true gives the solvers something to close.
    unbroken = [c for c in claims[::-1] if isinstance(c, Condition) and not breaking(c)][:1]
    try:
        proof = prove(plan, world.tables, false + unbroken, explain=False)
    except (LookupError, TypeError, ArithmeticError, AssertionError, AttributeError):
        yield f"the prover raised on {query.sql}\n  given {world.requires}\n{traceback.format_exc()}"
        return
    counts.update(queries=1, outputs=len(ran), false_claims=len(false), facts=len(proof.guarantees))
    for rule in [*proof.guarantees, *(v.rule for v in proof.verdicts if v.proved)]:
        # Verdicts speak of runs without an error, and DuckDB may skip what would raise.
        for output in [o for o in breaking(rule) if not raises(plan, o)][:1]:
            yield f"`{rule}` is broken by {query.sql}\n  given {world.requires}\n  on {output}"
    for output in outputs if proof.total else ():
        if output["out"] is None and raises(plan, output):
            yield f"no hazard is known of {query.sql}\n  given {world.requires}\n  on {output}"


def batch(seed, stop_early=False):
    # Small queries would never make the prover forget, so some seeds leave it little room.
    if seed % 4 == 3:
        with mock.patch.multiple(renaming, MOST_HIDDEN=0, _HIDDEN_KEPT=6):
            return _batch(seed, stop_early)
    return _batch(seed, stop_early)


def _batch(seed, stop_early):
    rng, counts, faults = random.Random(seed), Counter(), []
    with (
        duckdb.connect(config=ORACLE) as connection,
        second_solver.checking(counts, faults),
        one_context(),
        contextlib.suppress(VerificationError),
    ):
        world, queries = World(rng, connection), random_sql.Queries(rng)
        while world.databases and counts["queries"] < BATCH and not (faults and stop_early):
            faults += (f"seed {seed}: {fault}" for fault in check(world, queries, counts))
    return counts, faults


def first_catch(name, seeds):
    """The first seed that shows up a rule that was made unsound."""
    with UNSOUND[name]():
        return next((seed for seed in seeds if batch(seed, stop_early=True)[1]), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    total, failed, seed = Counter(), False, options.seed
    gc.set_threshold(50_000)
    with ProcessPoolExecutor(options.workers) as pool:
        while total["queries"] < options.queries:
            for counts, faults in pool.map(batch, range(seed, seed + 10)):
                total += counts
                failed |= bool(faults)
                for fault in faults:
                    print(fault, flush=True)
            seed += 10
            print(dict(total), file=sys.stderr, flush=True)
        caught = pool.map(first_catch, UNSOUND, [range(200)] * len(UNSOUND))
        for name, at in zip(UNSOUND, caught, strict=True):
            print(f"{name}: {'NOT CAUGHT' if at is None else f'caught by seed {at}'}", flush=True)
            failed |= at is None
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
