"""Looks for a "same" that DuckDB contradicts, or a "different" that it does not replay.

Run it as `python -m tests.support.equivalence.soundness`. Each generated query is compared with a
rewrite of itself, with a mutation, or with both at once.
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

from sureflow.errors import BindError, VerificationError
from sureflow.frontends.purity import with_pure_calls_marked
from sureflow.frontends.sql import bind_query
from sureflow.prover.equivalence import comparing, nodes, proving, refuting, subqueries, tables
from sureflow.prover.smt.solver import one_context
from tests.support import random_sql
from tests.support.equivalence import changes
from tests.support.equivalence.oracle import bag, replays
from tests.support.soundness import ORACLE, World, raises

BATCH = 50
_KEY = tables.Key

UNSOUND = {
    "an outer join pads no row": lambda: mock.patch.object(subqueries, "padded", lambda b, _: b),
    "no row repeats": lambda: mock.patch.object(subqueries, "distinct", lambda terms: terms),
    "no column is NULL": lambda: mock.patch.object(tables.TableModel, "is_filled", lambda *_: True),
    "a key's first column is a key": lambda: mock.patch.object(
        tables, "Key", lambda columns, weak: _KEY(columns[:1], False)
    ),
    "NOT of NULL is TRUE": lambda: mock.patch.dict(
        nodes._LOGIC, {"not": lambda part: nodes.not_(nodes.is_true(part))}
    ),
}


def check(world, queries, counts):
    """What is wrong with the comparison of one more pair."""
    rng, before = queries.rng, queries.statement().sql
    how = rng.choice(["rewritten", "mutated", "mutated", "rewritten and mutated"])
    try:
        after = changes.rewritten(before, world.schemas, rng) if "rewritten" in how else before
        after = changes.mutated(after, rng) if "mutated" in how else after
        plans = [bind_query(sql, world.schemas, semantics="duckdb") for sql in (before, after)]
    except (BindError, changes.sqlglot.ParseError):
        return
    outputs = [list(world.outputs(sql)) for sql in (before, after)]
    if not all(outputs) or len(plans[0].columns) != len(plans[1].columns):
        return
    pair = f"\n  {before}\n  {after}\n  given {world.requires}"
    try:
        found = comparing.compare_plans(
            *map(with_pure_calls_marked, plans), world.tables, by="position"
        )
    except (LookupError, TypeError, ValueError, AssertionError, AttributeError, RuntimeError):
        counts["pairs"] += 1  # A batch must end even if every comparison raises.
        yield f"the comparison raised on{pair}\n{traceback.format_exc(limit=-4)}"
        return
    counts.update({"pairs": 1, f"{how}: {found.verdict}": 1})
    notes = {note.kind for note in found.notes}
    if (
        found.counterexample
        and replays(found.counterexample, (before, after), world.schemas) is False
    ):
        # DuckDB breaks ties, and orders the terms of a sum, in its own way.
        is_loose = any(_may_vary(plan, world) for plan in plans)
        counts["differences that rest on ties or rounding"] += is_loose
        if not is_loose:
            yield f"DuckDB gives the same rows for{pair}\n{found.counterexample}"
    if not found.same_row_count or "ties" in notes:
        return
    same = [i for i, c in enumerate(plans[1].columns) if found.columns[c.name] == "same"]
    for old, new in zip(*outputs, strict=True):
        if old["out"] is None or new["out"] is None or _is_extreme(old, notes):
            continue
        counts["results compared"] += 1
        bags = [bag(each["out"], same, roughly="rounding" in notes) for each in (old, new)]
        if bags[0] != bags[1] and not any(raises(plan, old) for plan in plans):
            yield f"DuckDB gives other rows for{pair}\n  on {old}\n  and {new['out']}\n{found}"
            return


def _may_vary(plan, world):
    found = comparing._Comparer(plan, plan, world.tables, comparing.Goals())
    return bool(found.ties or found.rounds)


def _is_extreme(database, notes):
    """A huge double swallows small ones, depending on the order of a sum."""
    values = (value for name in "abc" for row in database[name] for value in row)
    return "rounding" in notes and any(isinstance(v, float) and 1e9 < v < 2e308 for v in values)


def batch(seed, stop_early=False):
    rng, counts, faults = random.Random(seed), Counter(), []
    with (
        duckdb.connect(config=ORACLE) as connection,
        contextlib.suppress(VerificationError),
        one_context(),
        # Most of the time would go to searches that find nothing, and to notes.
        mock.patch.multiple(refuting, _TRIES=40, _QUICK_TRIES=20, _SEEDED_TRIES=20),
        mock.patch.multiple(proving, _TERMS_TRIED=1, _FAILURES_TRIED=1),
        mock.patch.object(comparing, "MUCH_WORK", comparing.LITTLE_WORK),
        mock.patch.object(comparing.Prover, "open_sites", lambda _: []),
    ):
        world, queries = World(rng, connection), random_sql.Queries(rng)
        while world.databases and counts["pairs"] < BATCH and not (faults and stop_early):
            faults += (f"seed {seed}: {fault}" for fault in check(world, queries, counts))
    return counts, faults


def first_catch(name, seeds):
    """The first seed that shows up a law that was made unsound."""
    with UNSOUND[name]():
        return next((seed for seed in seeds if batch(seed, stop_early=True)[1]), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--sound-only", action="store_true", help="make no law unsound")
    options = parser.parse_args()
    gc.set_threshold(50_000)
    total, failed, seed = Counter(), False, options.seed
    with ProcessPoolExecutor(options.workers) as pool:
        while total["pairs"] < options.pairs:
            for counts, faults in pool.map(batch, range(seed, seed + 4)):
                total += counts
                failed |= bool(faults)
                for fault in faults:
                    print(fault, flush=True)
            seed += 4
            print(dict(sorted(total.items())), file=sys.stderr, flush=True)
        names = [] if options.sound_only else list(UNSOUND)
        caught = pool.map(first_catch, names, [range(200)] * len(names))
        for name, at in zip(names, caught, strict=True):
            print(f"{name}: {'NOT CAUGHT' if at is None else f'caught by seed {at}'}", flush=True)
            failed |= at is None
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
