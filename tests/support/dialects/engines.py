"""The real engines behind one interface, as the oracle for what a dialect means.

    with start("postgres18") as engine:
        engine.configure(time_zone="Europe/Berlin")
        engine.create_table("t", {"n": "smallint"}, [(1,), (None,)])
        engine.run("select n * 100 from t")  # Result(names, types, rows), or raises EngineError

In a test, the fixture `real_engine("postgres18")` gives one that the whole session shares.
"""

import contextlib
import datetime as dt
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import servers, spark

_HERE = Path(__file__).parent
_PROJECT = _HERE.parents[2]


class EngineError(Exception):
    """The engine refused a statement, or raised while it ran."""


class EngineCrash(EngineError):
    """The engine died or hung. It is running again, but may have lost its tables."""


class Result(NamedTuple):
    names: list[str]
    types: list[str]
    """As the engine spells them, and as dbt's catalog has them."""
    rows: list[tuple]


class Function(NamedTuple):
    name: str
    kind: str
    """`scalar`, `aggregate`, `window`, `rows` (set-returning) or `operator`."""
    arguments: tuple[str, ...] | None
    """None where the catalogue does not tell, as in Spark."""
    result: str | None
    volatile: bool = False


class Sql(str):
    """A cell that is an expression, not a value."""


class Engine:
    name: str
    dialect: str
    """Also the name of dbt's adapter."""
    version: str
    settings: dict

    def configure(self, *, time_zone="UTC", ansi=True):
        """What is left out goes back to its default. Only Spark has an ANSI mode."""
        self.settings = {"time_zone": time_zone, "ansi": ansi}
        self.execute(f"set time zone '{time_zone}'")

    def run(self, sql) -> Result:
        raise NotImplementedError

    def execute(self, sql):
        self.run(sql)

    def types_of(self, query) -> dict[str, str]:
        """The type of each column, without computing a row."""
        result = self.run(f"select * from ({query}) as q limit 0")
        return dict(zip(result.names, result.types, strict=True))

    def literal(self, value):
        """Text that a cast turns into `value`."""
        if value is None or isinstance(value, Sql):
            return value or "null"
        return "'" + str(value).replace("'", "''") + "'"

    def create_table(self, name, columns, rows=()):
        """`columns` maps names to SQL types. A cell is None, `Sql`, or a value as its text."""
        listed = ", ".join(f"{column} {type_}" for column, type_ in columns.items())
        values = ", ".join(f"({', '.join(map(self.literal, row))})" for row in rows)
        insert = f"; insert into {name} values {values}" if values else ""
        self.execute(f"drop table if exists {name} cascade; create table {name} ({listed}){insert}")

    def table_of(self, columns, rows):
        """A FROM item named `t`, for the next query. Rows and columns are as for `create_table`."""
        types = columns.values()
        lines = (
            ", ".join(
                str(v) if of is None else f"cast({self.literal(v)} as {of})"
                for v, of in zip(row, types, strict=True)
            )
            for row in rows
        )
        return f"(values ({'), ('.join(lines)})) as t({', '.join(columns)})"

    def spelled(self, type_):
        """A type as the engine's catalog has it."""
        return self.types_of(f"select cast(null as {type_}) as c")["c"]

    def reset(self):
        """Drops every table, view and type, and restores the settings."""
        raise NotImplementedError

    def functions(self) -> list[Function]:
        raise NotImplementedError

    def types(self) -> list[str]:
        raise NotImplementedError

    def casts(self) -> set[tuple[str, str]] | None:
        """The pairs of types that can be cast, or None if the engine lists none."""
        return None


class DuckDB(Engine):
    """In a process of its own, so that two versions can meet and a crash costs one query."""

    dialect = "duckdb"

    def __init__(self, name, python):
        self.name, self._python = name, python
        self._spawn()
        self.version = self.run("select version()").rows[0][0].lstrip("v")

    def _spawn(self):
        command = [self._python, "-I", _HERE / "duckdb_worker.py"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.configure(**getattr(self, "settings", {}))

    def close(self):
        self._process.kill()
        self._process.communicate()

    def run(self, sql):
        try:
            self._process.stdin.write(pickle.dumps(sql))
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            self.close()
            self._spawn()
            raise EngineCrash(f"{self.name} died or hung on: {sql}") from None
        if isinstance(answer, str):
            raise EngineError(answer)
        return Result(answer[0], answer[1], list(answer[2]))

    def reset(self):
        self.execute(
            "use memory; detach database if exists scratch; attach ':memory:' as scratch; use scratch"
        )
        self.configure()

    def functions(self):
        rows = self.run(
            "select distinct function_name, function_type, parameter_types, varargs, return_type,"
            " stability = 'VOLATILE' or coalesce(has_side_effects, false) from duckdb_functions()"
            " where internal and function_type in ('scalar', 'aggregate', 'window', 'macro') order by all"
        ).rows
        found = []
        for name, kind, arguments, repeated, result, volatile in rows:
            kind = "scalar" if kind == "macro" else kind
            kind = kind if name[0].isalpha() or name[0] == "_" else "operator"
            fixed = tuple(argument or "ANY" for argument in arguments)
            for more in ((), (repeated,), (repeated, repeated)) if repeated else ((),):
                found.append(Function(name, kind, fixed + more, result, bool(volatile)))
        return found

    def types(self):
        listed = "select distinct type_name from duckdb_types() where internal order by 1"
        return [name for (name,) in self.run(listed).rows]


class PostgreSQL(Engine):
    dialect = "postgres"

    def __init__(self, name, server):
        self.name, self.url, self._type_names = name, server.new_database().url, {}
        self._connect()
        self.execute("create schema extensions; create extension citext schema extensions")
        self.version = self.run("show server_version").rows[0][0].split()[0]

    def _connect(self):
        import psycopg

        options = "-c statement_timeout=5s -c jit=off -c search_path=public,extensions"
        self._connection = psycopg.connect(
            self.url, autocommit=True, prepare_threshold=None, options=options
        )
        for name in ("date", "time", "timestamp", "timestamptz", "interval"):
            _fall_back_on_text(self._connection.adapters, name)
        for name in ("json", "jsonb"):  # whose `null` is not NULL
            self._connection.adapters.register_loader(name, psycopg.types.string.TextLoader)
        self.configure(**getattr(self, "settings", {}))

    def close(self):
        self._connection.close()

    def run(self, sql):
        import psycopg

        try:
            cursor = self._connection.execute(sql)
            rows = cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            raise EngineError(f"{type(error).__name__}: {error}") from None
        found, columns = cursor.pgresult, cursor.description or ()
        types = [self._type_name(found.ftype(i), found.fmod(i)) for i in range(len(columns))]
        return Result([column.name for column in columns], types, rows)

    def _type_name(self, *key):
        if key not in self._type_names:
            asked = self._connection.execute("select format_type(%s, %s)", key)
            self._type_names[key] = asked.fetchone()[0]
        return self._type_names[key]

    def reset(self):
        self.execute("drop schema public cascade; create schema public")
        self.configure()

    def functions(self):
        rows = self.run(
            """select proname::text, case when proretset then 'rows' when prokind = 'a' then 'aggregate'
                   when prokind = 'w' then 'window' else 'scalar' end,
                 array(select format_type(t, null) from unnest(proargtypes) t),
                 format_type(prorettype, null), provolatile = 'v'
               from pg_proc p where pronamespace = 'pg_catalog'::regnamespace
                 and coalesce(obj_description(oid, 'pg_proc'), '') !~ '^(implementation of|I/O|aggregate .* function)'
               union
               select oprname::text, 'operator',
                 array(select format_type(t, null) from unnest(array[oprleft, oprright]) t where t <> 0),
                 format_type(oprresult, null), false
               from pg_operator where oprnamespace = 'pg_catalog'::regnamespace order by 1, 2, 3"""
        ).rows
        return [Function(name, kind, tuple(types), *rest) for name, kind, types, *rest in rows]

    def types(self):
        listed = """select format_type(oid, null) from pg_type where typtype in ('b', 'r', 'e')
            and typcategory <> 'A' and typnamespace <> 'information_schema'::regnamespace order by 1"""
        return [name for (name,) in self.run(listed).rows]

    def casts(self):
        listed = "select format_type(castsource, null), format_type(casttarget, null) from pg_cast"
        return set(self.run(listed).rows)


def _fall_back_on_text(adapters, type_name):
    """Python has no date for `infinity`, or for a year past 9999."""
    from psycopg import DataError, pq
    from psycopg.adapt import Loader

    strict = adapters.get_loader(adapters.types[type_name].oid, pq.Format.TEXT)

    class Lenient(Loader):
        def __init__(self, oid, context=None):
            super().__init__(oid, context)
            self._strict = strict(oid, context)

        def load(self, data):
            try:
                return self._strict.load(data)
            except (DataError, OverflowError):
                return bytes(data).decode()

    adapters.register_loader(type_name, Lenient)


_MYSQL_TYPES = {
    **dict.fromkeys(("tiny", "char", "short", "long", "int24"), "int"),
    **dict.fromkeys(("var_string", "string"), "varchar"),
    **dict.fromkeys(("blob", "medium_blob", "long_blob"), "text"),
    "longlong": "bigint",
    "newdecimal": "decimal",
}
_MYSQL_FUNCTIONS = {
    ("text", "text"): "ltrim rtrim reverse hex quote",
    ("text", "int"): "char_length ascii",
    ("text text", "int"): "instr locate strcmp",
    ("date", "int"): "year quarter month day dayofweek to_days",
    ("date", "date"): "last_day date",
    ("timestamp", "int"): "year day hour minute",
    ("timestamp", "date"): "date",
    ("date date", "int"): "datediff",
    ("", "timestamp"): "now",
}


class MySQL(Engine):
    """MariaDB too. A cast takes few types, so values always come from a table."""

    dialect = "mysql"

    def __init__(self, name, server):
        self.name, self._connection = name, server.new_database().connect()
        self.version = self.run("select version()").rows[0][0]

    def close(self):
        self._connection.close()

    def configure(self, *, time_zone="UTC", ansi=True):
        self.settings = {"time_zone": time_zone, "ansi": ansi}

    def reset(self):
        self.configure()
        self.execute("drop table if exists t")

    def create_table(self, name, columns, rows=()):
        self._fill("table", name, columns, rows)

    def _fill(self, kind, name, columns, rows):
        """Only a lenient mode takes zero dates. Queries run in the server's default mode."""
        listed = ", ".join(f"{column} {of or 'integer'}" for column, of in columns.items())
        values = ", ".join(f"({', '.join(map(self.literal, row))})" for row in rows)
        insert = f"set sql_mode = 'STRICT_ALL_TABLES'; insert into {name} values {values}"
        self.execute(f"drop {kind} if exists {name}; create {kind} {name} ({listed})")
        try:
            self.execute(insert if values else "do 1")
        finally:
            self.execute("set sql_mode = default")

    def types_of(self, query):
        self.execute(f"drop temporary table if exists q; create temporary table q {query} limit 0")
        return {row[0]: row[1] for row in self.run("show columns from q").rows}

    def types(self):
        return ["signed", "unsigned", "double", "date", "datetime", "datetime(6)"]

    def functions(self):
        """The servers list no signatures."""
        return [
            Function(name, "scalar", tuple(arguments.split()), result)
            for (arguments, result), names in _MYSQL_FUNCTIONS.items()
            for name in names.split()
        ]

    def literal(self, value):
        return super().literal(value).replace("\\", "\\\\")

    def run(self, sql):
        import pymysql

        try:
            with self._connection.cursor() as cursor:
                cursor.execute(sql)
                rows, columns = list(cursor.fetchall()), cursor.description or ()
                while cursor.nextset():
                    pass
        except pymysql.Error as error:
            kind = "Syntax" if isinstance(error, pymysql.ProgrammingError) else "Error"
            raise EngineError(f"{kind}: {error}") from None
        names = {code: name for name, code in vars(pymysql.FIELD_TYPE).items() if name.isupper()}
        types = (names[column[1]].lower() for column in columns)
        return Result([c[0] for c in columns], [_MYSQL_TYPES.get(of, of) for of in types], rows)

    def table_of(self, columns, rows):
        self._fill("temporary table", "t", columns, rows)
        return "t"

    def spelled(self, type_):
        self.table_of({"c": type_}, [(None,)])
        return self.run("show columns from t").rows[0][1]


class Spark(Engine):
    """It has a session of its own, so its settings and views touch no other user of that Spark."""

    name = dialect = "spark"

    def __init__(self, session):
        from pyspark.logger import PySparkLogger

        PySparkLogger.getLogger("SQLQueryContextLogger").disabled = True  # It prints each error.
        self._parent, self.version, self._examples = session, session.version, {}
        self.reset()

    def reset(self):
        self.session = self._parent.newSession()
        self.session.conf.set("spark.sql.shuffle.partitions", "1")
        self.session.conf.set("spark.sql.leafNodeDefaultParallelism", "1")
        self.configure()

    def configure(self, *, time_zone="UTC", ansi=True):
        self.settings = {"time_zone": time_zone, "ansi": ansi}
        self.session.conf.set("spark.sql.session.timeZone", time_zone)
        self.session.conf.set("spark.sql.ansi.enabled", str(ansi).lower())

    @contextlib.contextmanager
    def _errors(self):
        from py4j.protocol import Py4JJavaError
        from pyspark.errors import PySparkException

        try:
            yield
        except Py4JJavaError as error:
            raise EngineError(error.java_exception.toString()) from None
        except (PySparkException, ValueError, OverflowError) as error:
            raise EngineError(f"{type(error).__name__}: {error}") from None

    def run(self, sql):
        with self._errors():
            frame = self.session.sql(sql)
            rows = [_spark_value(row, frame.schema) for row in frame.collect()]
            fields = frame.schema.fields
        return Result([f.name for f in fields], [f.dataType.simpleString() for f in fields], rows)

    def execute(self, sql):
        with self._errors():
            self.session.sql(sql)

    def types_of(self, query):
        with self._errors():
            return dict(self.session.sql(query).dtypes)

    def literal(self, value):
        if value is None or isinstance(value, Sql):
            return value or "null"
        return "'" + str(value).replace("\\", "\\\\").replace("'", "\\'") + "'"

    def create_table(self, name, columns, rows=()):
        """A view of fixed rows, in which every column may be NULL, as in a stored table."""
        lines = [
            ", ".join(
                f"cast({self.literal(cell)} as {type_})"
                for cell, type_ in zip(row, columns.values(), strict=True)
            )
            for row in [*rows, [None] * len(columns)]
        ]
        values = ", ".join(f"({line}, {i < len(lines) - 1})" for i, line in enumerate(lines))
        names = ", ".join(columns)
        query = f"select {names} from values {values} as v({names}, is_row) where is_row"
        with self._errors():
            # In one partition, it is joined and grouped with no shuffle.
            self.session.sql(query).coalesce(1).createOrReplaceTempView(name)

    def functions(self):
        kinds = {"agg_funcs": "aggregate", "window_funcs": "window", "generator_funcs": "rows"}
        registry = self.session._jsparkSession.sessionState().functionRegistry()
        names, found = registry.listFunction().iterator(), []
        while names.hasNext():
            identifier = names.next()
            name, about = identifier.funcName(), registry.lookupFunction(identifier).get()
            self._examples[name] = about.getExamples()
            kind = kinds.get(about.getGroup(), "scalar") if name[0].isalpha() else "operator"
            found.append(Function(name, kind, None, None))
        return sorted(set(found))

    def examples(self, name):
        """The calls that the registry shows for a function, each with its result."""
        return self._examples[name]

    def types(self):
        from pyspark.sql import types

        listed = (each for each in vars(types).values() if isinstance(each, type))
        found = set()
        for kind in (each for each in listed if issubclass(each, types.AtomicType)):
            with contextlib.suppress(TypeError, EngineError):
                found.update(
                    self.types_of(f"select cast(null as {kind().simpleString()})").values()
                )
        return sorted(found)


def _spark_value(value, type_):
    """A `timestamp` arrives without a zone, in that of this process."""
    match type_.typeName() if value is not None else None:
        case "timestamp":
            return value.astimezone(dt.UTC)
        case "array":
            return [_spark_value(each, type_.elementType) for each in value]
        case "struct":
            pairs = zip(value, type_.fields, strict=True)
            return tuple(_spark_value(each, field.dataType) for each, field in pairs)
    return value


class Postgres18(servers.Postgres):
    @staticmethod
    def program():
        found = _PROJECT / ".venv/postgres18/bin/initdb"
        return found.resolve() if found.exists() else None


_PYTHONS = {"duckdb1": _PROJECT / ".venv/duckdb1/bin/python", "duckdb2": Path(sys.executable)}
_SERVERS = {"postgres15": servers.Postgres, "postgres18": Postgres18}
NAMES = (*_PYTHONS, *_SERVERS, "spark")
MYSQL_SERVERS = {"mysql": servers.MySQL, "mariadb": servers.MariaDB}


def is_installed(name):
    if server := (_SERVERS | MYSQL_SERVERS).get(name):
        return server.program() is not None
    return _PYTHONS[name].exists() if name in _PYTHONS else spark.has_java()


@contextlib.contextmanager
def start(name):
    """The engine of one of `NAMES`, with no tables, in UTC and ANSI mode."""
    if name in _PYTHONS:
        with contextlib.closing(DuckDB(name, _PYTHONS[name])) as engine:
            yield engine
    elif name in _SERVERS:
        with _SERVERS[name]() as server, contextlib.closing(PostgreSQL(name, server)) as engine:
            yield engine
    elif name in MYSQL_SERVERS:
        with MYSQL_SERVERS[name]() as server, contextlib.closing(MySQL(name, server)) as engine:
            yield engine
    else:
        with tempfile.TemporaryDirectory() as folder, spark.started(folder) as session:
            yield Spark(session)


@pytest.fixture(scope="session")
def real_engine(request):
    """Gives the engine of a name, started once and reset each time."""
    running = {}

    def engine(name):
        if not is_installed(name):
            pytest.skip(f"{name} is not installed; `.ci/install-servers` installs it")
        if name == "spark" and name not in running:
            running[name] = Spark(request.getfixturevalue("spark"))
        elif name in MYSQL_SERVERS and name not in running:
            engine = MySQL(name, request.getfixturevalue(f"{name}_server"))
            running[name] = stack.enter_context(contextlib.closing(engine))
        elif name not in running:
            running[name] = stack.enter_context(start(name))
        running[name].reset()
        return running[name]

    with contextlib.ExitStack() as stack:
        yield engine
