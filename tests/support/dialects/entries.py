"""Holds each entry of a dialect's table to the real engine, on calls generated from the entry.

An exact meaning must give the engine's rows in the interpreter, and the facts of a partial one must
hold of them. What sureflow runs itself must give those rows too, or raise.
"""

import contextlib
import datetime as dt
import itertools
import random
from decimal import Context, Decimal
from typing import NamedTuple
from unittest import mock

from sureflow.engines.duckdb import DuckDBEngine
from sureflow.engines.protocol import EngineOptions
from sureflow.errors import EvaluationError, SureflowError
from sureflow.frontends.builders import one_row, project
from sureflow.frontends.elsewhere import Assumed, EngineSettings
from sureflow.frontends.sql import bind_query
from sureflow.frontends.sql.dialects import dialect_named, kinds
from sureflow.frontends.sql.dialects import meanings as m
from sureflow.frontends.sql.dialects.entries import TESTED, Entry, Table
from sureflow.frontends.sql.scope import Lenient
from sureflow.frontends.sql.warehouse import bind_warehouse_query, column_type
from sureflow.frontends.types import parse_type
from sureflow.frontends.unknowns import is_unmodelled, present_if
from sureflow.plan import relations as r
from sureflow.plan import types as t
from sureflow.plan.expressions import Column, Literal, Opaque
from sureflow.plan.logic import TRUE
from sureflow.plan.traversal import inline
from sureflow.prover import summary
from sureflow.prover.proving import Prover
from sureflow.semantics.catalogue import FUNCTIONS, MEASURES
from sureflow.semantics.interpreter import Unmodelled, run
from sureflow.semantics.properties import reads_clock
from tests.support import oracle
from tests.support.dialects.by_verify import opaque_parts, same_bag
from tests.support.dialects.claims import Output, breaks, comparable
from tests.support.dialects.column_types import MOOD, TYPES, ColumnType
from tests.support.dialects.engines import EngineError

_UNITS = ("year", "quarter", "month", "day", "hour", "minute")
_CONSTANTS = {
    "null": ("null",),
    "int >= 0": ("0", "1", "2", "30"),
    "int >= 1": ("1", "2", "3"),
    "int >= 40": ("40", "100"),
    "text constant": ("'a'", "'A'", "'a '", "''", "'1'"),
    "digits": ("'7'", "'-1'", "'0'", "'007'"),
    "iso date": ("'2024-02-29'", "'1969-12-31'"),
    "iso timestamp": ("'2024-02-01'", "'2025-03-30 02:30:00'"),
    "whole days": ("interval '1' month", "interval '3' day"),
    "interval": ("interval '1' month", "interval '3' day", "interval '2' hour"),
    "unit": tuple(f"'{unit}'" for unit in (*_UNITS, "week", "second")),
    "date unit": tuple(f"'{unit}'" for unit in _UNITS[:4]),
    "time unit": tuple(f"'{unit}'" for unit in _UNITS[4:]),
}
_UUID = "00000000-0000-0000-0000-00000000000"
_MORE_TYPES = {
    "duckdb": [],
    "mysql": [ColumnType("text", "string", ("a", "A", " a ", "", "ab,ab", "é", "İx😀", "a\n"))],
    "postgres": [
        ColumnType("bytea", "binary", ("", "a", "ab")),
        ColumnType("uuid", "uuid", (f"{_UUID}1", f"{_UUID}A")),
        ColumnType("time", "time", ("00:00:00", "23:59:59.5")),
    ],
    "spark": [ColumnType("binary", "binary", ("", "a", "ab"))],
}
# Any other text would only make the engine raise.
_LAST_ARGUMENTS = {
    "at time zone": ("'UTC'", "'Europe/Berlin'"),
    "to_date": ("'YYYY-MM-DD'",),
    "to_timestamp": ("'YYYY-MM-DD'",),
}
_SIZED = ("repeat", "lpad", "rpad", "round", "trunc", "generate_series", "range", "lag", "lead")
_WINDOWS = ("row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile")
_WINDOWS += ("lag", "lead", "first_value", "last_value", "nth_value")
_NO_BRACKETS = ("current_date", "current_timestamp", "localtimestamp")
_SPELLINGS = {
    "common type": ("coalesce({0}, {1})", "coalesce({1}, {0})", "{0} = {1}", "{1} < {0}"),
    "compared type": ("{0} = {1}", "{1} < {0}"),
    "=": ("{0} = {1}", "{0} is distinct from {1}", "{0} in ({1}, {1})"),
    "<": ("{0} < {1}", "{0} >= {1}"),
    "cast": ("cast({0} as {1})",),
    "cast to varchar(n)": ("cast({0} as varchar(2))", "cast({0} as varchar(40))"),
    "position": ("position({0} in {1})",),
    "any": ("{0} = any({1})",),
}
_AGGREGATES = ("stddev", "variance", "every", "bit_and", "bit_or")
_REFUSALS = ("Undefined", "DatatypeMismatch", "CannotCoerce", "Analysis", "Binder", "Syntax")
_KIND_OF = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT", "UBIGINT"), "int"),
    **dict.fromkeys(("ANY", "T"), "any"),
    **dict.fromkeys(("ANY[]", "T[]"), "list"),
    "DECIMAL": "decimal",
    "FLOAT": "real",
    "DOUBLE": "double",
    "VARCHAR": "text",
    "BOOLEAN": "bool",
    "DATE": "date",
    "TIMESTAMP": "timestamp",
    "INTERVAL": "interval",
    "TIMESTAMP WITH TIME ZONE": "instant",
}
_GROUPS = 8
_ATTEMPTS = 40


class Case(NamedTuple):
    value: str
    query: str
    """Over the table `t`, with a group `g`, a position `n`, and a column for each argument."""
    columns: dict[str, ColumnType]
    groups: list[list[tuple]]


def tested(engine):
    """The entries whose evidence is this test. The rest of DuckDB's table is the catalogue."""
    own = [entry for entry in dialect_named(engine.dialect).entries if entry.evidence == TESTED]
    return own + (_catalogue_entries(engine) if engine.name == "duckdb1" else [])


def _catalogue_entries(engine):
    """An entry for each overload in a DuckDB of a function that the catalogue defines."""
    records = (*FUNCTIONS.values(), *MEASURES.values())
    names = {name for record in records for name in (record.name, *record.aliases)}
    found = {}
    for function in engine.functions():
        takes = [_KIND_OF.get(type_.partition("(")[0]) for type_ in function.arguments]
        is_known = function.name in names or function.name in ("+", "-", "*", "/", "//", "%", "||")
        # `+` of one list is another name for a function that joins lists.
        is_known &= (function.name, takes) != ("+", ["list"])
        if is_known and all(takes) and not function.volatile and function.kind != "window":
            if function.name.startswith(("date_", "date")) and takes[:1] == ["text"]:
                takes[0] = "unit"
            meaning = m.aggregate() if function.kind == "aggregate" else m.same()
            entry = Entry(function.name, ", ".join(takes), meaning, TESTED, "elsewhere")
            found[entry.named, entry.takes] = entry
    return list(found.values())


class EntryCheck(contextlib.AbstractContextManager):
    def __init__(self, engine, seed=0):
        self.engine, self.dialect = engine, dialect_named(engine.dialect)
        self.rng, self.compared = random.Random(seed), 0
        self._duckdb = DuckDBEngine(EngineOptions(threads=1))
        if engine.dialect in ("duckdb", "postgres"):
            engine.execute(f"create type mood as {MOOD}")
        self._types = {
            each: column_type(engine.spelled(each.sql), self.dialect)
            for each in (*TYPES[engine.dialect], *_MORE_TYPES[engine.dialect])
        }

    def __exit__(self, *_):
        self._duckdb.close()
        self.engine.reset()

    def faults(self, entry, names, cases):
        """What the engine contradicts in that many cases of each name."""
        if "version 2" in entry.conditions and self.engine.version.startswith("1."):
            return
        modes = (
            [True] if "ansi" in entry.conditions or self.dialect.name != "spark" else [True, False]
        )
        reached = entry not in self.dialect.entries
        for name in names:
            answered = 0
            for attempt in range(cases + _ATTEMPTS):
                if reached and (answered >= cases or attempt >= cases + 3):
                    break
                case, ansi = self._case(entry, name), modes[attempt % len(modes)]
                before = self.compared
                with _entries_read() as read:
                    yield from self._faults_in(case, entry, ansi)
                answered += self.compared > before
                reached |= self.compared > before and any(each is entry for each in read)
        if not reached:
            yield f"`{entry.named}` of `{entry.takes}`: no generated call reaches it"

    def _options(self, parameter, entry):
        options = [text for kind in parameter.kinds for text in _CONSTANTS.get(kind, ())]
        for type_, held in self._types.items():
            if type_.ours and "run" in entry.conditions and is_unmodelled(held):
                held = parse_type(type_.ours)[0]
            column = Column.new("c", held)
            options += [type_] * any(kinds.KINDS[kind](column) for kind in parameter.kinds)
        return options

    def _case(self, entry, name):
        rng, args, columns = self.rng, [], {}
        if name == "cast" and "other text" in entry.takes:
            name = "="  # MySQL converts to these types only implicitly
        wanted = [p for p in entry.parameters if not p.optional or rng.random() < 0.6]
        if wanted and wanted[-1].repeats and (name == "||" or rng.random() < 0.6):
            wanted.append(wanted[-1])
        chosen = []
        for index, parameter in enumerate(wanted):
            options = self._options(parameter, entry)
            # Few calls take any two types, so a type is often taken again.
            again = [each for each in chosen if each in options]
            is_again = again and name != "cast" and rng.random() < 0.4
            chosen.append(option := rng.choice(again if is_again else options))
            if name in _LAST_ARGUMENTS and index == 1:
                args.append(rng.choice(_LAST_ARGUMENTS[name]))
            elif isinstance(option, str) or (name == "cast" and index == 1):
                args.append(option if isinstance(option, str) else option.sql)
            else:
                # The driver would give a year as 365 days.
                is_sized = name in _SIZED or entry.takes == "interval, int"
                if is_sized and isinstance(self._types[option], t.Integer):
                    sizes = (0, 1, 2, 7, -self._types[option].signed)
                    is_size = index > 0 or name in ("generate_series", "range")
                    option = option._replace(values=sizes) if is_size else option
                columns[f"a{index}"] = option
                args.append(f"a{index}")
        value = self._call(name, args)
        query = f"select g, {value} as v from t"
        if name in _WINDOWS:
            order = "n % 2" if name.endswith(("rank", "dist")) else "n"
            query = f"select g, {value} over (partition by g order by {order}) as v from t"
        elif entry.meaning.aggregates or name in _AGGREGATES:
            query += " group by g"
        elif name == "generate_series" and self.dialect.name == "postgres":
            query = f"select g, v from t cross join lateral {value} as s(v)"
        is_grouped = query != f"select g, {value} as v from t" and name != "generate_series"
        sizes = (rng.randint(1, 3) if is_grouped else 1 for _ in range(_GROUPS))
        groups = [[self._row(columns) for _ in range(size)] for size in sizes]
        return Case(value, query, columns, groups)

    def _call(self, name, args):
        if name in _SPELLINGS:
            return self.rng.choice(_SPELLINGS[name]).format(*args)
        if name == "extract":
            return f"extract({args[0][1:-1]} from {args[1]})"
        if not name[0].isalpha() or name in ("like", "ilike", "div", "at time zone"):
            return f"{name} {args[0]}" if len(args) == 1 else f" {name} ".join(args)
        if name in _NO_BRACKETS:
            return name
        return f"{name}({', '.join(args) or '*' * (name == 'count')})"

    def _row(self, columns):
        # DuckDB's driver gives an infinite date as an ordinary one.
        odd = self.dialect.name != "duckdb"
        pools = [(*each.values, *each.foreign * odd, None, None) for each in columns.values()]
        return tuple(map(self.rng.choice, pools))

    def _over(self, case, query, groups):
        """`query` with the rows of these groups in the place of `t`."""
        rows = [(g, n, *row) for g in groups for n, row in enumerate(case.groups[g])]
        columns = {"g": None, "n": None} | {name: of.sql for name, of in case.columns.items()}
        return query.replace(" from t", f" from {self.engine.table_of(columns, rows)}")

    def _answers(self, case, groups):
        """The engine's result for each group on which it does not raise."""
        try:
            result = self.engine.run(self._over(case, case.query, groups))
        except EngineError as error:
            is_refused = any(word in str(error) for word in _REFUSALS)
            halves = (groups[: len(groups) // 2], groups[len(groups) // 2 :])
            for half in halves if len(groups) > 1 and not is_refused else ():
                yield from self._answers(case, half)
        else:
            for g in groups:
                yield g, result._replace(rows=[row for row in result.rows if row[0] == g])

    def _faults_in(self, case, entry, ansi):
        self.engine.configure(ansi=ansi)
        every = range(len(case.groups))
        if not (answers := dict(self._answers(case, every))):
            return
        inputs = self.engine.run(self._over(case, "select * from t", every)).rows
        routes = {"elsewhere": self._proved, "run": self._run}
        for route in [name for name in routes if name in entry.conditions] or routes:
            try:
                plan, schema = self._plan(case, entry, route, ansi)
            except SureflowError:
                continue
            for g, result in answers.items():
                rows = [row for row in inputs if row[0] == g]
                given = inline(plan, {"t": _table(schema, rows)})
                output = Output(None, result, self.dialect.name)
                if says := routes[route](given, output):
                    types = ", ".join(each.sql for each in case.columns.values())
                    yield (
                        f"{case.value} of {types} on {case.groups[g]}, {route}, ansi={ansi}:"
                        f" the engine gives {[row[1] for row in result.rows]}, and sureflow {says}"
                    )
                    break

    def _plan(self, case, entry, route, ansi):
        types = {name: self._types[self._known(of)] for name, of in case.columns.items()}
        if route == "run":
            if not all(of.ours for of in case.columns.values()):
                raise SureflowError("a plan that is run has no such type")
            types = {name: parse_type(of.ours)[0] for name, of in case.columns.items()}
        fields = {"g": t.INT32, "n": t.INT32, **types}
        tables = {"t": t.Schema(tuple(itertools.starmap(t.Field, fields.items())))}
        if route == "run":
            dialect = self.dialect.name if ansi else "spark2"
            return bind_query(case.query, tables, dialect=dialect), tables["t"]
        version = self.engine.version if "version 2" in entry.conditions else None
        stated = EngineSettings("UTC", "ansi" in entry.conditions or None, version)
        options = Lenient(assumed=Assumed(stated))
        return bind_warehouse_query(case.query, tables, self.dialect, options), tables["t"]

    def _known(self, type_):
        return next(each for each in self._types if each.sql == type_.sql)

    def _proved(self, plan, output):
        self.compared += 1
        try:
            if not reads_clock(plan):
                return _differs(run(plan, {}), output)
        except EvaluationError as error:
            # docs/dialects.md: DuckDB lets a sum of decimals pass 38 digits.
            is_known = self.dialect.native and "`sum`" in error.diagnostic.message
            return None if is_known else f"raises {error.diagnostic.message}"
        except Unmodelled:
            pass
        facts = summary.guarantees(Prover(plan, {}))
        return next((f"holds that {fact}" for fact in facts if breaks(fact, output, {})), None)

    def _run(self, plan, output):
        # A run warns of an untested call, and can't hold an input that has no constant.
        if any(each.untested or each.name == "constant" for each in opaque_parts(plan)):
            return None
        if reads_clock(plan):
            self.compared += 1
            return None
        try:
            rows = oracle.rows_of(self._duckdb.execute(plan, {}))
        except (SureflowError, OverflowError):
            return None
        self.compared += 1
        if plan.columns[1].type == kinds.UNSCALED:  # docs/dialects.md: a quotient has 16 decimals
            rows = [(g, v if v is None else float(v)) for g, v in rows]
        return _differs(rows, output)


@contextlib.contextmanager
def _entries_read():
    read, fitting = [], Table.fitting

    def noting(table, name, args):
        for entry in fitting(table, name, args):
            read.append(entry)
            yield entry

    with mock.patch.object(Table, "fitting", noting):
        yield read


def _differs(rows, output):
    ours = [tuple(map(comparable, row)) for row in rows]
    theirs = list(zip(*output.columns.values(), strict=True))
    return None if same_bag(ours, theirs) else f"gives {[row[1] for row in rows]}"


def _table(schema, rows):
    parts = [
        project(one_row(), [(f.name, _cell(v, f.type)) for f, v in zip(schema, row, strict=True)])
        for row in rows
    ]
    return r.UnionAll(tuple(parts), r.new_columns(schema)) if len(parts) > 1 else parts[0]


def _cell(value, type_):
    """A constant, or some value where the plan's type can't hold this one."""
    match value, type_:
        case Decimal(), t.Decimal() if value.is_finite() and abs(value) < 10**kinds.ORDINARY_DIGITS:
            exact = value.quantize(Decimal(1).scaleb(-type_.scale), context=Context(prec=80))
            if exact == value:
                return Literal(exact, type_)
        case Decimal(), t.Decimal() if value.is_finite() and type_ != kinds.UNSCALED:
            return Literal(value, type_)
        case float(), t.Float():
            return Literal(comparable(value, "real") if _is_real(value, type_) else value, type_)
        case dt.datetime(), t.Timestamp():
            return Literal(value.astimezone(dt.UTC) if value.tzinfo else value, type_)
        case list(), t.List():
            return Literal(tuple(value), type_)
        case bytes() | bytearray(), t.Binary():
            return Literal(bytes(value), type_)
        case dt.timedelta(), t.Interval() if abs(value.days) not in (1, 30):
            # The driver gives a month as 30 days, and 24 hours as a day.
            return Literal(t.Period(0, value.days, value.seconds * 10**6), type_)
        case str(), t.String() | t.Json():
            return Literal(value, type_)
        case (None, _) | (int(), t.Integer() | t.Boolean()) | (dt.date(), t.Date()):
            return Literal(value, type_)
        case (dt.time(), _) | (_, t.Uuid()):
            return Literal(value, type_)
    return present_if(Opaque("constant", "", (TRUE,), type_), ())


def _is_real(value, type_):
    return type_ == t.FLOAT32 and value == value
