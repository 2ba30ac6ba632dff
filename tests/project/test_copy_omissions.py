"""What a copy does not carry is refused, or listed in its report."""

import json
import re
import sqlite3
import uuid
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest
from typer.testing import CliRunner

import sureflow as sf
from sureflow.cli.app import app
from sureflow.errors import SureflowError
from sureflow.io.stores.sql.publish import SqlTransaction
from sureflow.run.executors.local import LocalExecutor
from sureflow.run.state.flow_state import FlowState
from tests.run.test_recovery import failing
from tests.support.servers import PASSWORD


class File:
    def __init__(self, kind):
        self.kind, self.path = kind, f"{uuid.uuid4().hex}.db"
        self.url = f"{kind}:{self.path}"

    def run(self, script):
        connect = duckdb.connect if self.kind == "duckdb" else sqlite3.connect
        with closing(connect(self.path)) as connection:
            *_, rows = (connection.execute(each).fetchall() for each in script.split("; "))
            connection.commit()
        return rows


@pytest.fixture
def database(request, tmp_path, monkeypatch):
    """Makes a database of a kind, and runs a script in it."""
    monkeypatch.chdir(tmp_path)

    def make(kind, script=None):
        is_file = kind in ("duckdb", "sqlite")
        made = File(kind) if is_file else request.getfixturevalue(f"{kind}_server").new_database()
        if script:
            made.run(script)
        return made

    return make


def left_behind(source, target, **options):
    return "\n".join(sf.copy(source.url, target.url, **options)["notes"])


def test_names_with_a_dot_or_our_prefix_stay_where_they_are(database):
    source = database("postgres", 'CREATE TABLE "q.r" (a int); CREATE TABLE _sureflowers (a int)')
    sf.copy(source.url, (target := database("postgres")).url)
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1"
    assert target.run(tables) == source.run(tables)


@pytest.mark.parametrize(
    ("script", "exclude", "says"),
    [
        (
            'CREATE SCHEMA "a.b"; CREATE TABLE "a.b".t (); CREATE SCHEMA a; CREATE TABLE a."b.u" (n int)',
            (),
            "schema `a.b`",
        ),
        ('CREATE TABLE "Foo" (n int); CREATE TABLE foo (n int)', (), "only in case"),
        ('CREATE TABLE "Foo" (n int); CREATE TABLE foo (n int)', "foo", "only in case"),
    ],
)
def test_a_name_that_could_mean_another_table_is_refused(database, script, exclude, says):
    with pytest.raises(SureflowError, match=says):
        sf.copy(database("postgres", script).url, database("postgres").url, exclude=exclude)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "target", "script", "listed"),
    [
        (
            "postgres",
            "sqlite",
            """CREATE SCHEMA v; CREATE VIEW v.w AS SELECT 1; CREATE SEQUENCE s INCREMENT 10;
            CREATE SEQUENCE no; CREATE DOMAIN age AS int NOT NULL CHECK (VALUE > 0);
            CREATE TABLE t (id int PRIMARY KEY DEFAULT nextval('s'), a age, c varchar(3), n numeric,
                no text DEFAULT 'I' || nextval('no'), d timestamp DEFAULT now()::date);
            INSERT INTO t (a, n) VALUES (1, 1.50); ALTER TABLE t ENABLE ROW LEVEL SECURITY""",
            [
                *(
                    "view v.w",
                    "sequence no",
                    "domain public.age",
                    "length of `c`",
                    "zeros each value of `n`",
                ),
                *("default of `d`", "step, bounds or cycle", "row security"),
            ],
        ),
        (
            "sqlite",
            "sqlite",
            "CREATE TABLE t (id INTEGER PRIMARY KEY, e TEXT, z TIMESTAMP, d DATETIME,"
            " up INT REFERENCES t DEFERRABLE INITIALLY DEFERRED);"
            " CREATE UNIQUE INDEX u ON t (e COLLATE NOCASE);"
            " INSERT INTO t (z, d) VALUES ('2026-01-01 10:00:00+02:00', '2026-01-01T10:00')",
            ["collation of index u", "DEFERRED", "offsets of `z`", "spelling of the times in `d`"],
        ),
        (
            "duckdb",
            "duckdb",
            "CREATE SCHEMA v; CREATE VIEW v.w AS SELECT 1; CREATE SEQUENCE s;"
            " CREATE TABLE t (e ENUM ('a'), c TEXT COLLATE nocase)",
            ["view v.w", "sequence s", "ENUM of `e`", "nocase of `c`"],
        ),
        (
            "mariadb",
            "mariadb",
            "CREATE TABLE t (a int, h int INVISIBLE, KEY down (a DESC))",
            ["`h` is invisible", "order of index down"],
        ),
        ("mysql", "sqlite", "CREATE TABLE t (j json)", ["SQL types of any dates"]),
        ("sqlite", "sqlite", "CREATE TABLE t (n int); PRAGMA user_version = 7", ["user_version 7"]),
        (
            "postgres",
            "postgres",
            "CREATE TABLE t (a int, b int, UNIQUE (a, b),"
            " FOREIGN KEY (b, a) REFERENCES t (a, b) MATCH FULL)",
            ["MATCH FULL"],
        ),
        (
            "postgres",
            "postgres",
            "CREATE UNLOGGED TABLE t (a text PRIMARY KEY) WITH (fillfactor = 70);"
            " ALTER TABLE t REPLICA IDENTITY FULL, CLUSTER ON t_pkey, ALTER a SET STORAGE MAIN;"
            " CREATE TABLE p (n int); CREATE TABLE c () INHERITS (p)",
            ["UNLOGGED", "replica identity", "parameters", "CLUSTER", "its columns", "a parent"],
        ),
        (
            "mysql",
            "mysql",
            "CREATE TABLE t (a char(9), n int, g point SRID 4326, PRIMARY KEY (a(3)),"
            " KEY k (n) COMMENT 'why' INVISIBLE, CONSTRAINT c CHECK (n > 0) NOT ENFORCED)"
            " ROW_FORMAT = COMPACT",
            ["prefix lengths", "SRID of `g`", "k is invisible", "of index k", "check c", "COMPACT"],
        ),
    ],
    ids=[
        "postgres",
        "sqlite",
        "duckdb",
        "mariadb",
        "mysql",
        "version",
        "match",
        "storage",
        "options",
    ],
)
def test_the_report_lists_what_is_lost(database, source, target, script, listed):
    notes = left_behind(database(source, script), database(target))
    assert [each for each in listed if each not in notes] == [], notes


def test_partitions_that_are_chosen_without_their_table_are_listed(database):
    source = database(
        "postgres",
        """CREATE SCHEMA old; CREATE TABLE e (n int) PARTITION BY LIST (n);
        CREATE TABLE e_1 PARTITION OF e FOR VALUES IN (1); CREATE TABLE e_log (n int);
        CREATE TABLE old.part PARTITION OF e DEFAULT; CREATE TABLE old.t (n int)""",
    )
    for tables, listed in (("e_*", ["e"]), ("old.*", ["public.e"]), ("public.e*", [])):
        notes = left_behind(source, database("sqlite"), tables=tables)
        assert re.findall("the partitions of `(.*?)`", notes) == listed


def test_a_table_named_like_one_of_the_catalog_is_the_users(database):
    source = database("postgres", "CREATE TABLE pg_am AS SELECT 5 AS n")
    sf.copy(source.url, (target := database("sqlite")).url)
    assert target.run("SELECT * FROM pg_am") == [(5,)]
    with pytest.raises(SureflowError, match=r"`pg_catalog\.pg_am` is not a table"):
        sf.copy(source.url, database("postgres").url)


def test_a_plain_table_leaves_nothing_behind(database):
    source = database(
        "postgres",
        "CREATE TABLE t (id serial PRIMARY KEY, n int DEFAULT -1, at timestamptz DEFAULT now());"
        " INSERT INTO t DEFAULT VALUES",
    )
    first = database("sqlite")
    assert left_behind(source, first) == ""
    first.run("INSERT INTO t DEFAULT VALUES")  # its default must be an instant too
    sf.copy(first.url, (second := database("duckdb")).url)
    assert second.run("SELECT id, n FROM t") == [(1, -1), (2, -1)]


def test_a_sequence_keeps_its_direction_and_bounds(database):
    source = database(
        "postgres",
        """CREATE SEQUENCE down INCREMENT -1 MINVALUE 0 MAXVALUE 1000; CREATE SEQUENCE named;
        CREATE SEQUENCE ring MAXVALUE 2 CYCLE; CREATE SEQUENCE tens INCREMENT 10;
        CREATE TABLE t (a int NOT NULL DEFAULT nextval('down'), b int NOT NULL DEFAULT nextval('ring'),
            c int DEFAULT nextval('tens'), d text DEFAULT nextval('named'));
        INSERT INTO t DEFAULT VALUES; INSERT INTO t DEFAULT VALUES""",
    )
    sf.copy(source.url, (target := database("postgres")).url)
    insert = "INSERT INTO t DEFAULT VALUES RETURNING *"
    assert target.run(insert) == source.run(insert) == [(998, 1, 21, "3")]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["duckdb", "sqlite", "mariadb", "postgres"])
def test_a_second_copy_moves_the_sequence_to_the_sources(database, kind):
    source = database("postgres", "CREATE TABLE t (id serial PRIMARY KEY, n int)")
    sf.copy(source.url, (target := database(kind)).url)
    source.run("INSERT INTO t DEFAULT VALUES; SELECT setval('t_id_seq', 40)")
    sf.copy(source.url, target.url)
    target.run("INSERT INTO t (n) VALUES (1)")
    assert target.run("SELECT max(id) FROM t") == [(41,)]


@pytest.mark.parametrize(
    ("kind", "listing"),
    [("duckdb", "duckdb_indexes()"), ("sqlite", "sqlite_master WHERE type = 'index'")],
)
def test_indexes_whose_new_names_collide_are_both_made(database, kind, listing):
    script = "CREATE TABLE t (b INT, c INT, b_c INT); CREATE INDEX x ON t (b, c); CREATE INDEX y ON t (b_c)"
    sf.copy(database("sqlite", script).url, (target := database(kind)).url)
    assert target.run(f"SELECT count(*) FROM {listing}") == [(2,)]


def test_another_type_of_the_same_name_is_not_taken_for_the_sources(database):
    script = "CREATE DOMAIN d AS numeric(5, 2); CREATE TABLE t (n d); INSERT INTO t VALUES (1.25)"
    target = database("postgres", "CREATE DOMAIN d AS numeric(5, 1)")
    assert "the type of `n`" in left_behind(database("postgres", script), target)
    assert target.value("SELECT n::text FROM t") == "1.25"


def test_mysql_keeps_the_sign_of_zero(database):
    source = database("mysql", "CREATE TABLE t (d DOUBLE); INSERT INTO t VALUES (-0e0)")
    sf.copy(source.url, (target := database("duckdb")).url)
    assert target.run("SELECT signbit(d) FROM t") == [(True,)]


def test_a_mysql_user_is_told_of_what_is_not_granted(database):
    source = database("mariadb", "CREATE TABLE t (a int, b int); CREATE TABLE unseen (a int)")
    user = f"part_{uuid.uuid4().hex[:8]}"
    source.server.as_root(f"CREATE USER {user}; GRANT SELECT (a) ON {source.name}.t TO {user}")
    report = sf.copy(f"mysql://{user}@{source.url.partition('@')[2]}", "sqlite:w.db")
    assert [warning["code"] for warning in report["warnings"]] == ["SF568"]
    assert "no grant" in "".join(report["notes"])


def test_a_retry_tells_of_its_second_snapshot_and_of_the_first_parts_omissions(database):
    source = database(
        "postgres",
        "CREATE TABLE a (n int CHECK (n > 0)); CREATE TABLE b (d date); INSERT INTO b VALUES ('infinity')",
    )
    assert CliRunner().invoke(app, ["copy", source.url, "sqlite:w.db"]).exit_code == 6
    source.run("UPDATE b SET d = '2026-01-01'")
    done = CliRunner().invoke(app, ["retry"], env={"SOURCE_URL": source.url})
    assert (done.exit_code, "SF575" in done.stderr) == (0, True)
    (report,) = Path().glob(".sureflow/runs/*/report.json")
    notes = "\n".join(json.loads(report.read_text())["notes"])
    assert ("a_n_check" in notes, "snapshot" in notes) == (True, True)


def resumed(source_url, target_url):
    """The warnings' codes and the notes of the last copy, once it is finished."""
    urls = {"SOURCE_URL": source_url, "TARGET_URL": target_url}
    done = CliRunner().invoke(app, ["resume", "--json"], env=urls)
    assert done.exit_code == 0, done.output
    report = json.loads(done.stdout)
    return sorted(warning["code"] for warning in report["warnings"]), report["notes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "owner", "step", "after"),
    [
        ("sqlite", LocalExecutor, "build_partition", True),
        ("sqlite", FlowState, "mark_committed", False),
        ("postgres", FlowState, "mark_committed", True),
        ("mariadb", SqlTransaction, "apply", False),
    ],
)
def test_a_resumed_copy_of_two_schemas_reports_all_that_an_unbroken_one_does(
    database, monkeypatch, kind, owner, step, after
):
    source = database(
        "postgres",
        "CREATE TYPE mood AS ENUM ('up'); CREATE TABLE a (m mood, n int CHECK (n > 0), x numeric);"
        " CREATE SCHEMA hr; CREATE TABLE hr.b (m mood)",
    )
    expected, target = sf.copy(source.url, database(kind).url)["notes"], database(kind)
    failing(monkeypatch, owner, step, KeyboardInterrupt, after=after)
    assert CliRunner().invoke(app, ["copy", source.url, target.url]).exit_code == 130
    codes, notes = resumed(source.url, target.url)
    assert (codes, set(expected) - set(notes)) == (["SF575"], set())


def test_a_retry_still_warns_of_rows_that_the_first_snapshot_hid(database):
    user = f"part_{uuid.uuid4().hex[:8]}"
    source = database(
        "postgres",
        f"CREATE ROLE {user} LOGIN PASSWORD '{PASSWORD}'; CREATE TABLE a AS SELECT 1 AS n;"
        " ALTER TABLE a ENABLE ROW LEVEL SECURITY; CREATE TABLE b AS SELECT date 'infinity';"
        f" GRANT SELECT ON a, b TO {user}",
    )
    url = source.server.url(source.name, user)
    assert CliRunner().invoke(app, ["copy", url, "sqlite:w.db"]).exit_code == 6
    source.run(f"ALTER ROLE {user} BYPASSRLS; DELETE FROM b")
    assert resumed(url, "sqlite:w.db")[0] == ["SF568", "SF575"]


RAISES = {
    "postgres": "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS"
    " 'BEGIN IF NEW.id = 2 THEN RAISE ''no''; END IF; RETURN NEW; END';"
    " CREATE TRIGGER g AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()",
    "sqlite": "CREATE TRIGGER g AFTER INSERT ON t WHEN NEW.id = 2"
    " BEGIN SELECT RAISE(ABORT, 'no');END",
}


@pytest.mark.parametrize("kind", RAISES)
def test_a_row_that_a_trigger_refuses_is_dead_lettered(database, kind):
    source = database("sqlite", "CREATE TABLE t (id INT); INSERT INTO t VALUES (1), (2), (3)")
    target = database(kind, f"CREATE TABLE t (id BIGINT PRIMARY KEY); {RAISES[kind]}")
    sf.copy(source.url, target.url, on_error="dead_letter")
    assert target.run("SELECT id FROM t ORDER BY 1") == [(1,), (3,)]


@pytest.mark.slow
def test_a_trigger_is_tried_only_if_each_table_of_the_server_can_be_rolled_back(
    database, own_mariadb_server
):
    source = database("sqlite", "CREATE TABLE t (id INT); INSERT INTO t VALUES (1), (2), (3)")
    target, other = (own_mariadb_server.new_database() for _ in range(2))
    target.run(
        "CREATE TABLE t (id BIGINT PRIMARY KEY); CREATE TRIGGER g AFTER INSERT ON t FOR EACH ROW"
        " IF NEW.id = 2 THEN SIGNAL SQLSTATE '45000'; END IF"
    )
    other.run("CREATE TABLE audit (id INT) ENGINE = MyISAM")
    with pytest.raises(SureflowError, match="refuses the rows"):
        sf.copy(source.url, target.url, on_error="dead_letter")
    other.run("DROP TABLE audit")
    sf.copy(source.url, target.url, on_error="dead_letter")
    assert target.run("SELECT id FROM t ORDER BY 1") == [(1,), (3,)]


@pytest.mark.parametrize(
    ("kind", "table"),
    [
        ("postgres", None),
        ("postgres", "CREATE TABLE t (v text); CREATE INDEX ON t (lower(v))"),
        ("mariadb", None),
    ],
    ids=["new", "existing", "mariadb"],
)
def test_a_value_too_large_for_its_index_is_dead_lettered(database, kind, table):
    """PostgreSQL compresses a value first, so a long but dull one fits."""
    rows = "('a'), (hex(randomblob(4000))), (hex(zeroblob(4000)))"
    source = database("sqlite", f"CREATE TABLE t (v TEXT UNIQUE); INSERT INTO t VALUES {rows}")
    sf.copy(source.url, (target := database(kind, table)).url, on_error="dead_letter")
    kept = target.run("SELECT left(v, 2) FROM t ORDER BY 1")
    assert kept == ([("00",), ("a",)] if kind == "postgres" else [("a",)])


def test_the_settings_of_a_database_change_no_default(database):
    source, target = database("postgres"), database("postgres")
    source.run(
        "CREATE TABLE t (gap interval DEFAULT '-1 day -2 hours', tags text[] DEFAULT '{NULL}');"
        f" ALTER DATABASE {source.name} SET IntervalStyle = sql_standard"
    )
    target.run(f"ALTER DATABASE {target.name} SET array_nulls = off")
    sf.copy(source.url, target.url)
    added = "INSERT INTO t DEFAULT VALUES RETURNING extract(epoch FROM gap), tags[1]"
    assert target.run(added) == [(-26 * 3600, None)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mariadb", "mysql"])
def test_defaults_and_labels_that_the_catalog_cuts_are_exact_or_listed(database, kind):
    columns = "(face varchar(5) NOT NULL DEFAULT '?😀', f float DEFAULT 16777215, e enum('😀'))"
    source = database(
        kind, f"CREATE TABLE t {columns}; INSERT INTO t () VALUES (); CREATE TABLE bare {columns}"
    )
    notes = left_behind(source, target := database(kind))
    added = "INSERT INTO t () VALUES (); SELECT DISTINCT face, f * 1e0 FROM t"
    assert target.run(added) == [("?😀", 16777215)]
    assert notes.count("the default of") == 1
    assert "of `bare`, whatever the catalog cuts from the default of `face`" in notes
    assert "the labels of `e`" in notes


@pytest.mark.parametrize("kind", ["mariadb", "mysql"])
def test_a_long_text_keeps_each_character_of_its_default(database, kind):
    source = database("sqlite", "CREATE TABLE t (a TEXT DEFAULT 'it''s \\n\n😀')")
    sf.copy(source.url, (target := database(kind)).url)
    assert target.run("INSERT INTO t () VALUES (); SELECT a FROM t") == [("it's \\n\n😀",)]


@pytest.mark.parametrize("kind", ["mariadb", "mysql"])
def test_a_timestamp_gets_no_default_from_the_server(database, kind):
    source, target = database(kind, "CREATE TABLE t (at timestamp NOT NULL)"), database(kind)
    target.run("SET GLOBAL explicit_defaults_for_timestamp = 0")
    try:
        sf.copy(source.url, target.url)
    finally:
        target.run("SET GLOBAL explicit_defaults_for_timestamp = 1")
    assert target.run("SHOW COLUMNS FROM t") == source.run("SHOW COLUMNS FROM t")


@pytest.mark.parametrize("kind", ["mariadb", "mysql"])
def test_labels_that_are_bytes_stay_so(database, kind):
    source = database(
        kind,
        "CREATE TABLE t (e enum('é', 'x') CHARSET binary, s set('a', 'b') CHARSET binary);"
        " INSERT INTO t VALUES ('é', 'a'), ('x', 'a,b')",
    )
    sf.copy(source.url, (target := database(kind)).url)
    query = "SELECT hex(e), e = 'X', s = 'A', collation(e), collation(s) FROM t ORDER BY 1"
    assert target.run(query) == source.run(query)


def test_a_generated_column_of_duckdb_is_listed_and_gets_no_default(database):
    source = database("duckdb", "CREATE TABLE t (a int DEFAULT 3, b int AS (a + 1), c AS ('x'))")
    notes = left_behind(source, target := database("duckdb"))
    assert all(f"the expression that generates `{name}`" in notes for name in "bc")
    assert "default" not in notes
    assert target.run("INSERT INTO t DEFAULT VALUES; FROM t") == [(3, None, None)]


def test_a_type_of_duckdb_that_is_read_as_another_is_listed_or_refused(database):
    source = database(
        "duckdb",
        "CREATE TABLE t (m MAP(int, int), s STRUCT(VARIANT int, MAP int));"
        " CREATE VIEW v AS SELECT [1::VARIANT] AS held",
    )
    notes = left_behind(source, database("duckdb"))
    assert "the type MAP(INTEGER, INTEGER) of `m`" in notes
    assert "`s`" not in notes
    with pytest.raises(SureflowError, match="has the type VARIANT"):
        sf.diff(*[f"{source.url}#v"] * 2)


@pytest.mark.parametrize(
    ("kind", "word"), [("duckdb", "record"), ("duckdb", "hash"), ("sqlite", "key")]
)
def test_a_column_with_a_name_of_our_own_is_refused(database, kind, word):
    source = database(kind, f"CREATE TABLE t (_sureflow_{word} int); INSERT INTO t VALUES (7)")
    with pytest.raises(SureflowError, match="sureflow's own"):
        sf.copy(source.url, database("sqlite").url)
    if kind == "sqlite":
        with pytest.raises(SureflowError, match="sureflow's own"):
            sf.diff(f"{source.url}#t", f"{source.url}#t")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "odd", "usual"),
    [
        ("delta:lake", "'infinity'::DATE", "DATE '9999-12-31'"),
        ("delta:lake", "[{'a': '-infinity'::TIMESTAMP}]", "[NULL, {'a': TIMESTAMP '2026-01-01'}]"),
        ("iceberg:./lake", "'infinity'::TIMESTAMPTZ", "NULL"),
        ("iceberg:./lake", "TIME '24:00:00'", "TIME '23:59:59.999999'"),
        ("iceberg:./lake", "{'b': NULL::STRUCT(a int)[]}", "NULL"),
    ],
)
def test_a_value_that_a_lake_would_change_is_a_bad_record(database, target, odd, usual):
    source = database("duckdb", f"CREATE TABLE t AS FROM (VALUES (1, {usual}), (2, {odd})) _(n, v)")
    with pytest.raises(SureflowError, match=r"(?s)row 2.*refuses it: `v`"):
        sf.copy(source.url, target)
    sf.copy(source.url, target, on_error="dead_letter")
    found = sf.diff(f"{source.url}#t", f"{target}#t", key="n")
    assert found.rows.select(["difference", "left.n"]).to_pylist() == [
        {"difference": "only_left", "left.n": 2}
    ]


def test_a_time_that_only_duckdb_reads_back_from_parquet_is_a_warning(database):
    values = "'infinity'::DATE a, {'t': '-infinity'::TIMESTAMP} b, TIME '24:00:00' c, today() d"
    source = database("duckdb", f"CREATE TABLE t AS SELECT {values}")
    warnings = sf.copy(source.url, "parquet:out")["warnings"]
    named = [each["message"].split("`")[1] for each in warnings if each["code"] == "SF517"]
    assert named == ["t.a", "t.b.t", "t.c"]
    assert source.run("FROM t EXCEPT FROM 'out/t/*.parquet'") == []


def test_no_parquet_table_is_put_inside_another(database):
    source = database(
        "duckdb", "CREATE SCHEMA hr; CREATE TABLE hr.t (a int); CREATE TABLE hr (b int)"
    )
    with pytest.raises(SureflowError, match="in the folder of"):
        sf.copy(source.url, "parquet:out")
    assert not Path("out").exists()
    sf.copy(source.url, "parquet:out", tables="main.*")
    with pytest.raises(SureflowError, match="in the folder of"):
        sf.copy(source.url, "parquet:out", tables="hr.*")
    assert not Path("out/hr/t").exists()


def test_bytes_that_become_escaped_text_are_a_warning(database):
    source = database("duckdb", "CREATE TABLE t AS SELECT encode('é') AS v")
    report = sf.copy(source.url, database("sqlite", "CREATE TABLE t (v text)").url)
    assert [each["code"] for each in report["warnings"]] == ["SF516"]


@pytest.mark.parametrize(
    ("more", "existing", "says"),
    [
        ("", "t", "search_path"),
        ("; CREATE SCHEMA app; CREATE TABLE app.t (a int)", "app.t", "one table"),
    ],
)
def test_a_search_path_leads_no_copy_to_another_table(database, more, existing, says):
    source = database("duckdb", f"CREATE TABLE t AS SELECT 1 AS a{more}")
    target = database("postgres", f"CREATE SCHEMA app; CREATE TABLE {existing} AS SELECT 9 AS a")
    target.run(f"ALTER DATABASE {target.name} SET search_path = app, public")
    with pytest.raises(SureflowError, match=says):
        sf.copy(source.url, target.url)
    assert target.run(f"TABLE {existing}") == [(9,)]


def wildcard_project(source, target, settings="", sources="{}"):
    Path("sureflow.yaml").write_text(
        f"connections: {{s: '{source.url}', w: '{target}'}}\nsources: {sources}\n"
        f"flows: {{all: {{from: s.*, to: w.*, {settings}}}}}"
    )
    return sf.load_project()


@pytest.mark.parametrize(
    ("settings", "sources", "says"),
    [
        ("include: [t, orders]", "{}", "`orders` matches no table"),
        ("", "{a: {from: s.main.t, requires: [n > 1]}}", "as `s.t`"),
        ("", "{a: {from: s.T, cursor: n}}", "as `s.t`"),
        ("", "{a: {from: s.t, cursor: n}, b: {from: s.t, requires: [n > 0]}}", "`a` or as `b`"),
        ("", "{a: {from: s.t, requires: [n > 1]}, b: s.t}", "breaks `n > 1`"),
    ],
)
def test_a_wildcard_flow_passes_over_no_setting(database, settings, sources, says):
    source = database("duckdb", 'CREATE TABLE t AS SELECT 1 AS n; CREATE TABLE "Orders" (n int)')
    with pytest.raises(SureflowError, match=says):
        wildcard_project(source, "parquet:out", settings, sources).run(select="all")


def test_a_new_timestamp_column_leaves_a_delta_table_readable(database):
    from deltalake import DeltaTable, TableFeatures

    source = database("duckdb", "CREATE TABLE t AS SELECT 1 AS n")
    project = wildcard_project(source, "delta:lake", "on_schema_change: add_columns")
    project.run()
    source.run("ALTER TABLE t ADD seen timestamp DEFAULT '2026-01-01'")
    with pytest.raises(SureflowError, match="timestampNtz"):
        project.run()
    DeltaTable("lake/t").alter.add_feature(TableFeatures.TimestampWithoutTimezone, True)
    project.run()
    assert sf.diff(f"{source.url}#t", "delta:lake#t")


def test_a_table_named_like_a_connections_table_does_not_stand_for_it(database):
    source = database(
        "duckdb", 'CREATE TABLE u AS SELECT 1 AS n; CREATE TABLE "Source.u" AS SELECT 2 AS n'
    )
    both = 'SELECT * FROM u, "Source.u"'
    sf.copy(source.url, (target := database("duckdb")).url)
    assert target.run(both) == [(1, 2)]
    for to in ("w.main.Source.u", "{w.main.Source.u: {}, w.again: {}}"):
        target = database("duckdb")
        Path("sureflow.yaml").write_text(
            f"connections: {{source: '{source.url}', w: '{target.url}'}}\n"
            f"flows: {{a: {{from: source.u, to: w.u}}, b: {{from: source.main.Source.u, to: {to}}}}}"
        )
        sf.load_project().run()
        assert target.run(both) == [(1, 2)]


def test_a_wildcard_flow_reads_no_file_and_no_flow_in_place_of_a_table(database):
    source = database("duckdb", "CREATE TABLE log AS SELECT 1 AS n")
    Path("s.log").write_text("n\n7\n")
    with pytest.raises(SureflowError, match="both a table and a file"):
        wildcard_project(source, "parquet:out").run()
    Path("sureflow.yaml").write_text(
        f"connections: {{w: '{source.url}', x: 'parquet:out'}}\n"
        "flows: {a: {sql: SELECT 2 AS n, to: w.log}, b: {from: w.*, to: x.*}}"
    )
    with pytest.raises(SureflowError, match="a table that flow `a` writes"):
        sf.load_project().run()


@pytest.mark.parametrize("glob", ["paystubs", "PAY*", "MAIN.PayStubs", "pay_stubs", "x,PayStubs"])
def test_an_exclusion_that_misses_its_table_by_spelling_is_refused(database, glob):
    source = database("duckdb", "CREATE TABLE t (n int); CREATE TABLE PayStubs (n int)")
    with pytest.raises(SureflowError, match="so `PayStubs` would be copied"):
        sf.copy(source.url, "parquet:out", exclude=glob, names="snake_case")
    assert not Path("out").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "options", "copied"),
    [
        ("public", {"exclude": "p*"}, "app_orders app_secret users"),
        ("public", {"tables": "p*"}, "people"),
        ("app", {"exclude": "public.*"}, "orders secret"),
        ("app", {"tables": "app.*", "exclude": "app.secret"}, "orders"),
    ],
)
def test_a_glob_means_a_schema_only_by_its_own_name_and_a_dot(database, path, options, copied):
    source = database("postgres", "CREATE SCHEMA app")
    for table in ("app.orders", "app.secret", "people", "users"):
        source.run(f"CREATE TABLE {table} (n int)")
    source.run(f"ALTER DATABASE {source.name} SET search_path = {path}")
    sf.copy(source.url, (target := database("sqlite")).url, **options)
    tables = target.run("SELECT name FROM sqlite_master WHERE name GLOB '[a-z]*' ORDER BY 1")
    assert [name for (name,) in tables] == copied.split()


def test_an_exclusion_that_may_mean_a_schema_is_refused(database):
    source = database("duckdb", "CREATE SCHEMA hr; CREATE TABLE hr.t (n int)")
    with pytest.raises(SureflowError, match="so the schema `hr` would be copied"):
        sf.copy(source.url, "parquet:out", exclude="hr*")
    source.run("CREATE TABLE t (n int)")
    with pytest.raises(SureflowError, match="so the schema `main` would be copied"):
        sf.copy(source.url, "parquet:out", exclude="main")


def test_an_exclusion_may_name_the_database(database, mongodb, mongodb_server):
    source = database("mariadb", "CREATE TABLE kept (n int); CREATE TABLE secret (n int)")
    for name in ("kept", "secret"):
        mongodb[name].insert_one({"_id": 1})
    for url, name in ((source.url, source.name), (mongodb_server.url(mongodb.name), mongodb.name)):
        sf.copy(url, (target := database("duckdb")).url, exclude=f"{name}.secret")
        assert target.run("SHOW TABLES") == [("kept",)]


def test_the_default_schema_is_the_first_of_the_search_path(database):
    tables = 'CREATE TABLE app."a.b" AS SELECT 1 AS n; CREATE TABLE "a.b" AS SELECT 2 AS n'
    source = database("postgres", f"CREATE SCHEMA app; {tables}; CREATE TABLE app.t (n int)")
    source.run(f"ALTER DATABASE {source.name} SET search_path = app")
    sf.copy(source.url, (target := database("duckdb")).url, tables="app.a*")
    assert target.run('FROM "a.b"') == [(1,)]
    sources = "{t: {from: s.app.t, requires: [n > 1]}}"
    with pytest.raises(SureflowError, match="reads the table of source `t` as"):
        wildcard_project(source, "parquet:out", "include: [t]", sources).run()


def test_bytes_in_a_composite_value_are_not_misread_by_a_setting(database):
    source = database("postgres", "CREATE TYPE c AS (v bytea); CREATE TABLE t (x c)")
    source.run("INSERT INTO t VALUES (ROW('abcd'))")
    source.run(f"ALTER DATABASE {source.name} SET bytea_output = escape")
    with pytest.raises(SureflowError, match="x61626364"):
        sf.copy(source.url, database("duckdb").url)


def test_an_exclusion_may_match_nothing(database):
    source, target = database("sqlite", "CREATE TABLE Pay (n int)"), database("duckdb")
    sf.copy(source.url, target.url, exclude=["tmp_*", "[p]ay"])
    assert target.run("SHOW TABLES") == [("Pay",)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "other", "numbers"),
    [
        ("DOUBLE", "numeric", ["-1234567.89", "0.00001", "0.30000000000000004", "4.35", 2**60]),
        ("FLOAT", "numeric(18, 9)", ["0.1", "1234567.9", 2**27]),
        ("DECIMAL(38, 18)", "float8", ["4.35", "1234567.89"]),
    ],
)
def test_a_number_keeps_its_digits_between_a_float_and_a_decimal(database, own, other, numbers):
    rows = ", ".join(f"('{number}')" for number in numbers)
    source = database("duckdb", f"CREATE TABLE t (v {own}); INSERT INTO t VALUES (NULL), {rows}")
    sf.copy(source.url, (target := database("postgres", f"CREATE TABLE t (v {other})")).url)
    landed = target.run("SELECT v::text::numeric FROM t ORDER BY v")
    assert [value for (value,) in landed] == [*map(Decimal, numbers), None]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "other", "usual", "odd"),
    [
        ("DECIMAL(38, 18)", "DOUBLE", "0.5", "0.300000000000000064"),
        ("DOUBLE[]", "DECIMAL(38, 18)[]", "[0.5, NULL]", "[4.35]"),
        ("TEXT[]", "INT[]", "['7', NULL]", "['007']"),
        ("STRUCT(a TEXT, b INT)", "STRUCT(b BIGINT, a INT)", "{a: '7', b: 1}", "{a: '007', b: 1}"),
    ],
)
def test_a_value_that_an_existing_column_would_change_is_bad(database, own, other, usual, odd):
    rows = f"INSERT INTO t VALUES (1, {usual}); INSERT INTO t VALUES (2, {odd})"
    source = database("duckdb", f"CREATE TABLE t (n INT, v {own}); {rows}")
    target = database("duckdb", f"CREATE TABLE t (n INT, v {other})")
    sf.copy(source.url, target.url, on_error="dead_letter")
    assert target.run("SELECT n FROM t") == [(1,)]


def test_a_child_table_that_is_not_copied_keeps_its_rows(database):
    tables = "CREATE TABLE parent (n int); CREATE TABLE child () INHERITS (parent)"
    source, target = (database("postgres", tables) for _ in range(2))
    sf.copy(source.url, target.url, exclude="child")
    target.run("INSERT INTO child VALUES (7)")
    with pytest.raises(SureflowError, match="would empty"):
        sf.copy(source.url, target.url, exclude="child")
    assert target.run("TABLE child") == [(7,)]


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "mysql", "sqlite", "duckdb"])
def test_a_database_is_not_copied_onto_itself_by_another_name(database, kind):
    source = database(kind, "CREATE TABLE t (n int); INSERT INTO t VALUES (1)")
    Path("link").symlink_to(".")
    is_file = isinstance(source, File)
    alias = (
        f"{kind}:link/{source.path}" if is_file else source.url.replace("127.0.0.1", "localhost")
    )
    with pytest.raises(SureflowError, match="the same tables of one database"):
        sf.copy(source.url, alias, on_error="dead_letter")


def test_a_wildcard_flow_may_write_other_tables_of_its_database(database):
    source = database("postgres", "CREATE SCHEMA b; CREATE TABLE t AS SELECT 1 AS n")
    wildcard_project(source, f"{source.url}?options=-csearch_path%3Db").run()
    assert source.run("TABLE b.t") == [(1,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "type_", "value", "listed"),
    [
        ("mysql", "json", "json_array(DATE '2026-01-01')", "SQL types of any dates"),
        ("sqlite", "timestamp", "'2026-01-01 10:00:00+02:00'", "offsets of `v`"),
        ("postgres", "numeric", "1.50", "zeros each value of `v`"),
    ],
)
def test_what_values_lose_is_listed_for_any_target(database, kind, type_, value, listed):
    source = database(kind, f"CREATE TABLE t (v {type_}); INSERT INTO t VALUES ({value})")
    existing = database(kind, f"CREATE TABLE t (v {type_})")
    for target in ("parquet:out", existing.url):
        assert sum(listed in note for note in sf.copy(source.url, target)["notes"]) == 1


@pytest.mark.parametrize(
    ("kind", "parent", "child", "key", "valid", "orphan"),
    [
        ("sqlite", "text COLLATE NOCASE", "text", "'Ada'", "'ADA'", "'Bo'"),
        ("sqlite", "text COLLATE RTRIM", "text", "'Ada'", "'Ada '", "'ADA'"),
        ("sqlite", "text", "text COLLATE NOCASE", "'Ada'", "'Ada'", "'ADA'"),
        ("sqlite", "text", "int", "'01'), ('2'", "2", "1"),
        ("postgres", "citext", "citext", "'Ada'", "'ADA'", "'Bo'"),
        ("postgres", "text COLLATE folded", "text COLLATE folded", "'Ada'", "'ADA'", "'Bo'"),
        ("postgres", "char(5)", "text", "'Ada'", "'Ada '", "'Ada  x'"),
        ("postgres", "numrange", "numrange", "'[1.0,2)'", "'[1,2)'", "'[1,3)'"),
    ],
)
def test_a_child_is_matched_as_its_parents_key_compares(
    database, kind, parent, child, key, valid, orphan
):
    setup = unchecked = None
    if kind == "postgres":
        folded = "provider = icu, locale = 'und-u-ks-level2', deterministic = false"
        setup = f"CREATE EXTENSION citext; CREATE COLLATION folded ({folded})"
        unchecked = "SET session_replication_role = replica"
    script = f"""CREATE TABLE p (k {parent} PRIMARY KEY); INSERT INTO p VALUES ({key}); \
        CREATE TABLE c (id int, k {child} REFERENCES p); \
        INSERT INTO c VALUES (1, {valid}), (2, {orphan})"""
    source = database(kind, "; ".join(filter(None, (setup, unchecked, script))))
    target = database(kind, setup)
    for _ in ("new tables", "existing tables"):
        sf.copy(source.url, target.url, on_error="dead_letter")
        assert target.run("SELECT id FROM c") == [(1,)]


@pytest.mark.parametrize(
    ("table", "listed"),
    [
        ("(v real) STRICT", ["that it is STRICT"]),
        ("(v real PRIMARY KEY) WITHOUT ROWID", ["that it is WITHOUT ROWID"]),
        ("(v numeric)", ["which numbers in `v` are integers"]),
        ("(v decimal(9, 2))", []),
    ],
)
def test_what_only_sqlite_has_is_listed(database, table, listed):
    source = database("sqlite", f"CREATE TABLE t {table}; INSERT INTO t VALUES (1), (2.5)")
    notes = left_behind(source, database("sqlite")).splitlines()
    assert all(part in note for part, note in zip(listed, notes, strict=True))


@pytest.mark.parametrize(
    ("kind", "existing", "warns"),
    [
        ("mariadb", None, False),
        ("mariadb", "CREATE TABLE t (k varchar(9) COLLATE utf8mb4_nopad_bin PRIMARY KEY)", True),
        ("sqlite", None, True),
    ],
)
def test_an_upsert_warns_only_of_a_key_that_loses_its_collation(database, kind, existing, warns):
    source = database("mariadb", "CREATE TABLE t (k varchar(9) PRIMARY KEY); INSERT t VALUES ('a')")
    Path("sureflow.yaml").write_text(
        f"connections: {{a: '{source.url}', b: '{database(kind, existing).url}'}}\n"
        "flows: {all: {from: a.*, to: b.*, mode: upsert}}"
    )
    for command in ("check", "run"):
        done = CliRunner().invoke(app, [command])
        assert (done.exit_code, "SF236" in done.output) == (0, warns)


@pytest.mark.parametrize(
    ("kind", "column"),
    [
        ("duckdb", "varchar DEFAULT '007'::int"),
        ("duckdb", "timestamp DEFAULT '2020-01-01 10:11:12'::date"),
        ("duckdb", "decimal(1,1) DEFAULT 0.26"),
        ("duckdb", "float DEFAULT 0.1"),
        ("postgres", "float8 DEFAULT '0.1'::real"),
        ("postgres", "char(4) DEFAULT 'a'"),
        ("postgres", "money DEFAULT 5"),
        ("postgres", "real DEFAULT 0.1"),
        ("mysql", "float DEFAULT 0.1"),
        ("mysql", "double DEFAULT 1e-30"),
    ],
)
def test_a_default_gives_new_rows_the_value_that_the_source_gave(database, kind, column):
    add = "INSERT INTO t (n) VALUES (1)"
    source = database(kind, f"CREATE TABLE t (n int, v {column}); {add}")
    sf.copy(source.url, (target := database("sqlite")).url)
    assert target.run(f"{add}; SELECT count(v), count(DISTINCT v) FROM t") == [(2, 1)]


def test_a_default_with_more_places_than_the_rows_is_listed_and_not_rounded(database):
    source = database("postgres", "CREATE TABLE t (v numeric DEFAULT 0.05); INSERT INTO t SELECT 1")
    assert "the default of `v`, 0.05" in left_behind(source, target := database("duckdb"))
    assert target.run("INSERT INTO t DEFAULT VALUES RETURNING v") == [(None,)]


def test_a_key_without_overlaps_is_listed(database):
    columns = "n int, a date, b date, PERIOD FOR p (a, b), UNIQUE (n, p WITHOUT OVERLAPS)"
    source = database("mariadb", f"CREATE TABLE t ({columns})")
    assert "the ban on overlaps in UNIQUE KEY `n`" in left_behind(source, database("mariadb"))


def test_each_duckdb_type_that_changes_is_listed(database):
    changed = ["int[2]", "decimal(3,1)[2][]", "timestamp_s", "timestamp_ns", "row(a timestamp_ms)"]
    types = [*changed, "int[]", "timestamp", "decimal(3,1)[]", "row(timestamp_s int)"]
    columns = ", ".join(f"c{number} {type_}" for number, type_ in enumerate(types))
    source, target = database("duckdb", f"CREATE TABLE t ({columns})"), database("duckdb")
    listed = re.findall(r"the type (.*) of `(c\d)`", left_behind(source, target))
    described = "SELECT column_type, column_name FROM (DESCRIBE t)"
    copied = target.run(described)
    assert listed == [each for each in source.run(described) if each not in copied]
    assert len(listed) == len(changed)


@pytest.mark.parametrize(
    "column",
    [
        "DEFAULT '5'",
        "blob DEFAULT ('5')",
        "boolean DEFAULT 'true'",
        "int DEFAULT '5'",
        "boolean DEFAULT '1'",
        "DEFAULT 5",
    ],
)
def test_a_default_that_sqlite_stores_as_text_among_numbers_is_listed(database, column):
    source = database("sqlite", f"CREATE TABLE t (v {column}); INSERT INTO t VALUES (1)")
    is_listed = "the default of `v`" in left_behind(source, target := database("sqlite"))
    add = "INSERT INTO t DEFAULT VALUES; SELECT v FROM t WHERE rowid = 2"
    [(stored,)] = source.run(add)
    expected = (True, [(None,)]) if isinstance(stored, str) else (False, [(stored,)])
    assert (is_listed, target.run(add)) == expected


def test_the_tables_of_an_extension_are_listed_even_in_its_own_schema(database):
    source = database(
        "postgres",
        "CREATE TABLE t (n int); CREATE SCHEMA cron; CREATE TABLE cron.job AS SELECT 1 AS n;"
        " ALTER EXTENSION plpgsql ADD SCHEMA cron; ALTER EXTENSION plpgsql ADD TABLE cron.job",
    )
    assert "the tables of extension plpgsql" in left_behind(source, database("duckdb"))


def test_what_shares_an_oid_with_an_extensions_function_is_still_the_users(database):
    """`pg_upgrade` keeps the OIDs of tables, and numbers functions and schemas anew."""
    source = database(
        "postgres",
        """CREATE SCHEMA hr; CREATE TABLE t AS SELECT 1 AS n; CREATE VIEW seen AS TABLE t;
        CREATE TABLE hr.child () INHERITS (t); INSERT INTO hr.child VALUES (2);
        INSERT INTO pg_depend SELECT 'pg_proc'::regclass, shared, 0, tableoid, oid, 0, 'e'
        FROM pg_extension, unnest(ARRAY['t'::regclass::oid, 'seen'::regclass::oid,
            'hr'::regnamespace::oid]) shared""",
    )
    assert "view seen" in left_behind(source, target := database("duckdb"))
    assert target.run("SELECT n FROM t ORDER BY n") == [(1,), (2,)]
    assert target.run("SELECT n FROM hr.child") == [(2,)]
    found = sf.diff(f"{source.url}#*", f"{database('postgres').url}#*")
    assert sorted(found) == ["hr.child", "t"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kinds", "declared", "value", "created"),
    [
        ("mariadb mysql", "uuid", "123e4567-e89b-12d3-a456-426655440000", "varchar(36)"),
        ("mariadb mysql", "inet6", "::ffff:1.2.3.4", "varchar(45)"),
        ("mariadb mariadb", "uuid", "123e4567-e89b-12d3-a456-426655440000", "uuid"),
    ],
)
def test_a_type_that_the_other_server_lacks_is_replaced(database, kinds, declared, value, created):
    source, target = map(database, kinds.split())
    source.run(
        f"CREATE TABLE t (v {declared} PRIMARY KEY); INSERT INTO t VALUES ('{value}');"
        f" CREATE TABLE u (v {declared}, FOREIGN KEY (v) REFERENCES t (v));"
        " INSERT INTO u SELECT v FROM t"
    )
    notes = left_behind(source, target)
    assert (f"the type {declared} of `v`" in notes) == (created != declared)
    assert target.run("SELECT v FROM t JOIN u USING (v)") == [(value,)]
    definition = target.run("SHOW CREATE TABLE u")[0][1]
    assert f"`v` {created}" in definition
    assert "FOREIGN KEY" in definition
