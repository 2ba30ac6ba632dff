"""Random queries as text. They are small and read few columns, so that much can be proved."""

import itertools
from typing import NamedTuple

from tests.support.dialects import exclusions
from tests.support.dialects.column_types import NUMBERS
from tests.support.dialects.expressions import Expressions, Value
from tests.support.dialects.markup import VARIES, optional, value
from tests.support.dialects.reshaping import reshaped

_JOINS = ("join", "join", "left join", "left join", "right join", "full join")
_FRAMES = (
    *("rows unbounded preceding", "rows between 1 preceding and current row"),
    *("rows between 1 following and 2 following", "rows between 2 preceding and 1 preceding"),
    *("range unbounded preceding", "range between 1 preceding and 1 following"),
    "rows between unbounded preceding and unbounded following",
)
_RANKS = ("rank()", "rank()", "dense_rank()", "percent_rank()", "cume_dist()")
_GIVING_ROWS = {
    "duckdb": ("unnest({})", "unnest({})", "generate_subscripts({}, 1)"),
    "postgres": ("unnest({})",),
    "spark": ("explode({})", "explode({})", "explode_outer({})"),
}


class Query(NamedTuple):
    marked: str
    columns: list[Value]
    """Each by its name, after the mark `VARIES` if its values may vary."""
    rows_vary: bool = False
    layers: tuple = ()
    """The queries within it that stand alone, innermost first."""

    @property
    def steady(self):
        """The columns that every correct run agrees on."""
        return [] if self.rows_vary else [c.sql for c in self.columns if VARIES not in c.sql]


class Queries:
    def __init__(self, rng, world):
        self.rng, self.world, self.dialect = rng, world, world.dialect
        self._is_like_postgres = self.dialect in ("duckdb", "postgres")

    def chance(self, probability):
        return self.rng.random() < probability

    def statement(self):
        rng = self.rng
        self._numbers, self._ctes, self._rows_vary = itertools.count(1), [], False
        self._tables, self._layers = {}, []
        for name, columns in self.world.tables.items():
            first = rng.choice(columns[2:])
            kin = [
                c
                for c in columns[2:]
                if c.family == first.family or {c.family, first.family} <= {*NUMBERS}
            ]
            read = dict.fromkeys([*columns[:2], first, rng.choice(kin), rng.choice(columns[2:])])
            self._tables[name] = Query(
                f"§{name}", [Value(c.name, c.family, c.values) for c in read]
            )
        query = self._select(self._table())
        for _ in range(rng.choice((0, 0, 0, 0, 1, 1, 2))):
            query = self._select(self._nested(query))
        if self.chance(0.07):
            query = self._set_operation(query)
        return self._whole(reshaped(query, self.dialect))._replace(layers=tuple(self._layers))

    def _whole(self, query):
        ctes = "with " * bool(self._ctes) + "".join(optional(f"{cte}, ") for cte in self._ctes)
        return Query(ctes + query.marked, query.columns, self._rows_vary)

    def _name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def _table(self):
        return self._tables[self.rng.choice("ab")]

    def _nested(self, query, *, as_cte=False):
        self._layers.append(self._whole(query))
        if not as_cte and self.chance(0.4):
            return query._replace(marked=f"({query.marked})")
        hint = self.rng.choice(("", "", "materialized ", "not materialized "))
        name = self._name("w")
        self._ctes.append(f"{name} as {optional(hint * self._is_like_postgres)}({query.marked})")
        return query._replace(marked=name)

    def _aliased(self, source):
        alias = self._name("t")
        columns = [
            c._replace(sql=f"{alias}.{c.sql}", guard=c.guard and f"{alias}.{c.guard}")
            for c in source.columns
        ]
        return f"{source.marked} {alias}", columns

    def _over(self, scope, *, subqueries=True):
        # The keys are in every scope, and would crowd the other columns out.
        weighted = scope + [c for c in scope if not c.sql.endswith((".id", ".k"))] * 2
        subquery = (lambda family: self._subquery(scope, family)) if subqueries else None
        return Expressions(self.rng, self.world.engine, weighted, subquery)

    def _deciding(self, sql):
        self._rows_vary |= VARIES in sql
        return sql

    def _random(self):
        return f"{VARIES}{'random' if self._is_like_postgres else 'rand'}()"

    def _match(self, left, right):
        """An equality between two scopes: mostly of their keys."""
        pairs = [
            (a, b)
            for a in left
            for b in right
            if a.family == b.family or {a.family, b.family} <= {*NUMBERS}
        ]
        keys = [pair for pair in pairs if all(c.sql.endswith((".id", ".k")) for c in pair)]
        if not pairs:
            return "true"
        a, b = self.rng.choice(keys if keys and self.chance(0.8) else pairs)
        return f"{a.sql} = {b.sql}"

    def _subquery(self, outer, family):
        table, scope = self._aliased(self._table())
        inner, match = self._over(scope, subqueries=False), self._match(scope, outer)
        if family is None:
            own, _, other = match.partition(" = ")
            test = self.rng.choice(("in", "in", "not in", "> all", "= any"))
            if other and self.chance(0.5) and (self.dialect != "spark" or test.endswith("in")):
                return value(f"({other} {test} (select {own} from {table}))")
            return value(
                f"({'not ' * self.chance(0.4)}exists (select 1 from {table} where {match}))"
            )
        item = inner.of(family, 0)
        if self.chance(0.5):
            item = self._aggregate(inner).sql if family == "int" else f"max({item})"
        elif self.chance(0.7):
            match = f"{scope[0].sql} = {self._over(outer, subqueries=False).of('int', 0)}"
        return value(f"(select {item} from {table}{optional(f' where {match}')})")

    def _from(self, source):
        rng, draw = self.rng, self.rng.random()
        if draw < 0.05:
            return self._read_twice(source)
        sql, scope = self._aliased(source)
        if draw < 0.22:
            other = self._table() if self.chance(0.8) else self._nested(self._select(self._table()))
            right, more = self._aliased(other)
            on = self._match(scope, more)
            on += optional(
                f" and {self._over(scope + more, subqueries=False).comparison(0)}"
            ) * self.chance(0.25)
            if self.chance(0.15) and source.marked[0] == other.marked[0] == "§":
                joined = f" {rng.choice(_JOINS)} {right} using ({(key := rng.choice(('id', 'k')))})"
                return sql + optional(joined), [Value(key, "int"), *scope, *more]
            return sql + optional(
                f" {rng.choice(_JOINS)} {right} on {self._deciding(on)}"
            ), scope + more
        if draw < 0.3:
            table, inner = self._aliased(self._table())
            make = self._over(inner, subqueries=False)
            item = self._aggregate(make) if self.chance(0.7) else make.any(1)
            column = self._output(item)
            where = optional(f" where {self._deciding(self._match(inner, scope))}")
            right, more = self._aliased(
                Query(f"(select {item.sql} as {column.sql} from {table}{where})", [column])
            )
            joined = rng.choice(
                (" cross join lateral {}", " left join lateral {} on true", ", lateral {}")
            )
            return sql + optional(joined.format(right)), scope + more
        if draw < 0.33:
            array, family = self._array(self._over(scope, subqueries=False))
            alias, name = self._name("t"), self._name("c")
            joined = f" cross join unnest({array}) as {alias}({name})"
            if self.dialect == "spark":
                joined = (
                    f" lateral view {'outer ' * self.chance(0.3)}explode({array}) {alias} as {name}"
                )
            return sql + optional(self._deciding(joined)), [
                *scope,
                Value(f"{alias}.{name}", family),
            ]
        return sql, scope

    def _read_twice(self, source):
        """A CTE, often one that draws random numbers, joined to itself."""
        sql, scope = self._aliased(source)
        items = "".join(optional(f"{c.sql}, ") for c in scope)
        columns, where = source.columns, ""
        if self.chance(0.5):
            where = optional(self._deciding(f" where {self._random()} < 0.5"))
        elif self.chance(0.5):
            columns = [*columns, self._output(Value(self._random(), "float"))]
            items += optional(f"{self._random()} as {columns[-1].sql}, ")
        shared = self._nested(Query(f"select {items}from {sql}{where}", columns), as_cte=True)
        (left, first), (right, second) = self._aliased(shared), self._aliased(shared)
        key = 0 if self.chance(0.7) else self.rng.randrange(len(columns))
        on = self._deciding(f"{first[key].sql} = {second[key].sql}")
        return left + optional(f" {self.rng.choice(_JOINS)} {right} on {on}"), first + second

    def _array(self, make):
        if column := make.column("ints", "texts"):
            return column.sql, column.family[:-1]
        return make.array("int"), "int"

    def _giving_rows(self, make):
        if self.chance(0.35) and (call := make.call("rows", "any", 0)):
            return call._replace(sql=self._deciding(call.sql))
        array, family = self._array(make)
        return Value(
            self._deciding(self.rng.choice(_GIVING_ROWS[self.dialect]).format(array)), family
        )

    def _aggregate(self, make, *, in_window=False):
        rng, column = self.rng, make.column()
        call = make.call("aggregate", "any", 0) if self.chance(0.3) else None
        if call:
            is_steady = exclusions.ORDER_FREE.fullmatch(call.sql.partition("(")[0])
            call = call._replace(sql=VARIES * (not is_steady) + call.sql)
        else:
            operand = column if self.chance(0.75) else make.any(1)
            names = (
                "min",
                "max",
                "count",
                *("sum", "sum", "sum", "avg") * (operand.family in (*NUMBERS, "interval")),
            )
            name, distinct = (
                rng.choice(names),
                optional("distinct ") * (self.chance(0.1) and not in_window),
            )
            call = operand._replace(sql=f"{name}({distinct}{value(operand.sql)})", guard=None)
            if name == "count":
                call = Value("count(*)" if self.chance(0.6) else call.sql, "int", (0, 1, 2))
        only = optional(f" filter (where {make.comparison(0)})") * self.chance(0.1)
        return call._replace(sql=call.sql + only)

    def _order(self, keys):
        ways = ("", "", " desc", " nulls first", " desc nulls last")[
            : 3 if self.dialect == "mysql" else 5
        ]
        return "order by " + ", ".join(key.sql + self.rng.choice(ways) for key in keys)

    def _windows(self, make):
        """Calls that share one window, and the clause that names it."""
        rng = self.rng
        partition = f"partition by {make.column().sql} " if self.chance(0.3) else ""
        partition = partition or f"partition by {make.scope[0].sql} " * self.chance(0.3)
        order = self._order([make.column()]) if self.chance(0.8) else ""
        frame = f" {rng.choice(_FRAMES)}" * (bool(order) and self.chance(0.5))
        spec, name = f"({optional(partition)}{order}{optional(frame)})", self._name("v")
        is_named, calls = self.chance(0.5), []
        for _ in range(rng.choice((1, 2, 2, 3))):
            draw, column = rng.random(), make.column()
            if draw < 0.45 or not order or (frame and self.dialect == "spark"):
                call = self._aggregate(make, in_window=True)
                varies = "rows" in frame
            elif draw < 0.7:
                call, varies = Value(rng.choice(_RANKS), "int", (1, 2)), False
            elif draw < 0.85:
                call, varies = (
                    Value(rng.choice(("row_number()", "row_number()", "ntile(2)")), "int", (1, 2)),
                    True,
                )
            else:
                shape = rng.choice(
                    (
                        "lag({})",
                        "lead({}, 1, {})",
                        "first_value({})",
                        "last_value({})",
                        "nth_value({}, 2)",
                    )
                )
                call, varies = (
                    column._replace(
                        sql=shape.format(column.sql, make.literal(column.family)), guard=None
                    ),
                    True,
                )
            marks = VARIES * (varies or VARIES in spec)
            calls.append(call._replace(sql=f"{marks}{call.sql} over {name if is_named else spec}"))
        return calls, optional(f" window {name} as {spec}") * is_named

    def _output(self, item, name=None):
        return item._replace(sql=VARIES * (VARIES in item.sql) + (name or self._name("c")))

    def _plain_items(self, make, scope):
        rng, items = self.rng, []
        for column in scope:
            if column.guard and self.chance(0.6):
                items.append(
                    Value(f"case when {column.guard} <> 0 then {column.sql} end", column.family)
                )
        for _ in range(rng.choice((1, 2, 2, 3)) - len(items)):
            items.append(make.any(rng.choice((1, 1, 1, 2, 2, 3))))
        if self.chance(0.1) and (divisor := make.column(*NUMBERS)):
            quotient = f"{make.column(*NUMBERS).sql} {rng.choice('//%')} {divisor.sql}"
            items += [divisor, Value(quotient, divisor.family, guard=divisor.sql)]
        read = [column for column in scope if any(column.sql in item.sql for item in items)]
        return rng.sample(read, min(len(read), rng.choice((0, 1, 2)))) + items

    def _grouped_items(self, make):
        rng = self.rng
        keys = [
            make.column() if self.chance(0.75) else make.any(1)
            for _ in range(rng.choice((0, 1, 1, 1, 2)))
        ]
        keys = [key._replace(guard=None) for key in dict.fromkeys(keys)]
        listed = self._deciding(", ".join(key.sql for key in keys))
        listed = f"{rng.choice(('rollup', 'cube'))} ({listed})" if self.chance(0.1) else listed
        clauses = f" group by {listed}" * bool(keys)
        measures = [self._aggregate(make) for _ in range(rng.choice((1, 1, 2)))]
        above = self._over(measures, subqueries=False)
        if self.chance(0.4):
            clauses += optional(f" having {self._deciding(above.comparison(0))}")
        items = keys + measures + [above.any(1)] * self.chance(0.3)
        return items + [Value(make.literal("text"), "text")] * self.chance(0.15), clauses

    def _select(self, source):
        rng, draw = self.rng, self.rng.random()
        sql, scope = self._from(source)
        make, simple = self._over(scope), self._over(scope, subqueries=False)
        if self.chance(0.35):
            sql += optional(f" where {self._deciding(make.condition())}")
        is_grouped = draw < 0.22
        if is_grouped:
            items, clauses = self._grouped_items(simple)
        elif draw < 0.4:
            items, clauses = self._windows(simple)
            if self.dialect == "duckdb" and self.chance(0.3):
                clauses += optional(f" qualify {self._deciding(simple.comparison(0, items[0]))}")
            items = [simple.column(), *items]
        else:
            items, clauses = self._plain_items(make, scope), ""
        if not is_grouped and self.chance(0.5):
            items.insert(
                0, rng.choice([c for c in scope if c.sql.endswith((".id", ".k"))] or scope)
            )
        items, head = list(dict.fromkeys(items)), ""
        is_distinct_on = not is_grouped and self._is_like_postgres and self.chance(0.08)
        gives_rows = self.chance(0.3 if is_distinct_on or 0.22 < draw < 0.3 else 0.05)
        if gives_rows and not is_grouped and self.dialect in _GIVING_ROWS:
            items.append(self._giving_rows(simple))
        if is_distinct_on:
            head = optional(f"distinct on ({self._deciding(items[0].sql)}) ")
            clauses += optional(f" order by {items[0].sql}")
            items[1:] = [item._replace(sql=VARIES + item.sql) for item in items[1:]]
        elif self.chance(0.07):
            head = optional("distinct ")
            self._deciding("".join(item.sql for item in items))
        elif self.chance(0.05):
            clauses += optional(
                self._deciding(f" {VARIES}order by 1 limit {rng.choice((0, 1, 2))}")
            )
        columns = self._outputs(items, scope)
        listed = "".join(
            optional(f"{i.sql} as {c.sql}, ") for i, c in zip(items, columns, strict=True)
        )
        return Query(f"select {head}{listed}from {sql}{clauses}", columns)

    def _outputs(self, items, scope):
        """A copy mostly keeps its name. Now and then another value takes the name of an input."""
        names = {}
        for item in items:
            named = item if item in scope else self.rng.choice(scope) if self.chance(0.05) else None
            name = named and named.sql.rpartition(".")[2].replace(VARIES, "")
            names[item.sql] = name if name and name not in names.values() else self._name("c")
        outputs = (self._output(item, names[item.sql]) for item in items)
        return [each._replace(guard=names.get(each.guard)) for each in outputs]

    def _set_operation(self, query):
        sql, scope = self._aliased(self._table())
        make = self._over(scope, subqueries=False)
        left, columns = self._aliased(self._nested(query))
        kept = self.rng.sample(range(len(columns)), min(2, len(columns)))
        families = [columns[i].family for i in kept]
        theirs = [make.of(self.rng.choice(NUMBERS) if f in NUMBERS else f, 0) for f in families]
        operator = self.rng.choice(
            ("union all", "union all", "union", "union", "intersect", "except", "except all")
        )
        first = f"select {', '.join(columns[i].sql for i in kept)} from {left}"
        second = f" {operator} select {', '.join(theirs)} from {sql}"
        self._deciding(first + second)
        return Query(first + optional(second), [query.columns[i] for i in kept])
