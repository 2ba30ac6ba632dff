"""How `compare` does on TPC-H and TPC-DS: against themselves, rewritten, and mutated.

Run from the repository's root: python -m benchmarks.compare_tpc
"""

import argparse
import contextlib
import random
import statistics
import time
from collections import Counter

import duckdb
import sqlglot

from sureflow.errors import SureflowError
from sureflow.frontends.limits import deep_stack
from sureflow.frontends.purity import with_pure_calls_marked
from sureflow.frontends.sql import bind_query
from sureflow.plan.rules import Table
from sureflow.prover.equivalence.comparing import compare_plans
from tests.support import tpc
from tests.support.equivalence import changes
from tests.support.equivalence.oracle import bag, replays


class Suite:
    """TPC-H has its keys. Of TPC-DS only the types are known."""

    def __init__(self, name):
        self.name, self.schemas, self.queries = name, tpc.schemas(name), tpc.queries(name)
        plain = {table: Table(schema) for table, schema in self.schemas.items()}
        self.tables = tpc.tpch_tables() if name == "h" else plain
        self.duckdb = duckdb.connect(config={"threads": 1})
        for table, path in tpc.files(name).items():
            self.duckdb.from_parquet(str(path)).create(table)

    def verdict(self, before, after):
        """The verdict, and the CPU seconds that reading and comparing took."""
        start = time.process_time()
        try:
            with deep_stack(None):
                plans = (bind_query(sql, self.schemas) for sql in (before, after))
                found = compare_plans(
                    *map(with_pure_calls_marked, plans), self.tables, by="position"
                )
        except SureflowError:
            return "not read", time.process_time() - start
        spent, difference = time.process_time() - start, found.counterexample
        if difference and replays(difference, (before, after), self.schemas) is False:
            return "different, but not on DuckDB", spent
        return found.verdict, spent

    def planning(self, sql):
        start = time.process_time()
        self.duckdb.execute(f"explain {sql}")
        return time.process_time() - start

    def tells_apart(self, before, after):
        with contextlib.suppress(duckdb.Error):
            old, new = (self.duckdb.execute(sql).fetchall() for sql in (before, after))
            width = range(len((old + new + [()])[0]))
            return bag(old, width, roughly=True) != bag(new, width, roughly=True)
        return False


def rewrites(suites, step):
    itself, rewritten, seconds, planning = Counter(), Counter(), [], []
    for suite in suites:
        for number, sql in list(suite.queries.items())[::step]:
            itself[suite.verdict(sql, sql)[0]] += 1
            try:
                verdict, spent = suite.verdict(sql, changes.optimized(sql, suite.schemas))
            except sqlglot.errors.SqlglotError:
                continue
            rewritten[verdict] += 1
            if suite.name == "ds":
                seconds.append(spent)
                planning.append(suite.planning(sql))
            if verdict != "same":
                print(f"  {suite.name} {number} rewritten: {verdict}, {spent:.1f} s", flush=True)
    median = statistics.median(seconds)
    print(f"against itself: {dict(itself)}\nrewritten by sqlglot: {dict(rewritten)}")
    print(
        f"a TPC-DS pair: median {median:.2f} s ({median / statistics.median(planning):.0f}x"
        f" DuckDB's EXPLAIN), most {max(seconds):.1f} s"
    )
    decided = rewritten["same"] + rewritten["different"]
    return set(itself) == {"same"} and decided >= 0.8 * rewritten.total() and median < 1


def mutations(suites, count, rng):
    found, tried = Counter(), set()
    listed = [(suite, number) for suite in suites for number in suite.queries]
    while found.total() < count:
        suite, number = rng.choice(listed)
        before = suite.queries[number]
        after = changes.mutated(before, rng, safely=True)
        is_new = after not in tried
        tried.add(after)
        if is_new and suite.tells_apart(before, after):
            verdict, spent = suite.verdict(before, after)
            found[verdict] += verdict != "not read"
            if verdict != "different":
                print(f"  {suite.name} {number} mutated: {verdict}, {spent:.1f} s", flush=True)
    print(f"mutated, so that DuckDB tells them apart: {dict(found)}")
    return not found["same"] and found["different"] >= 0.85 * count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", type=int, default=1, help="rewrite only every so many queries")
    parser.add_argument("--mutations", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options, suites = parser.parse_args(), [Suite("h"), Suite("ds")]
    reached = [rewrites(suites, options.step)] if options.step else []
    reached.append(mutations(suites, options.mutations, random.Random(options.seed)))
    return not all(reached)


if __name__ == "__main__":
    raise SystemExit(main())
