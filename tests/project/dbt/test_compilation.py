"""A build may run other SQL than the manifest has."""

import pytest

from tests.support.dbt import Manifest

ASKING = [
    "flags.WHICH == 'build'",
    "invocation_args_dict.which == 'build'",
    "should_full_refresh()",
    "load_relation(this) is none",
    "adapter.get_relation(this.database, this.schema, this.name)",
    "run_query('select max(id) from t')[0][0] > 1",
    "1 in dbt_utils.get_column_values(ref('t'), 'id')",
    "run_started_at.weekday() == 6",
    "is_building()",
    "helpers.is_refreshing()",
    "helpers.top() > 1",
    "adapter.execute('select max(id) from t', fetch=true)[1][0][0] > 1",
    "weekday() == 6",
    "exists(this)",
    "command() == 'build'",
    "[true, false] | random",
    "invocation_id[0] == 'a'",
    "py_current_timestring() > '2030'",
    "aliased() > 1",
    "aliased_macro()",
    "flags | attr('WHICH') == 'build'",
    "adapter.get_relation(target.database, target.schema, model.name)",
    "adapter.get_relation(target.database, target.schema, 'm')",
    "adapter.get_relation(target.database, target.schema, this['name'])",
]


@pytest.fixture
def project(tmp_path):
    project = Manifest(tmp_path).source("t", "id integer").test("not_null", "t", "id")
    macros = {
        "is_building": "{{ return(flags.WHICH == 'build') }}",
        "retype": "alter table if exists {{ table }} alter id type int using null",
        "weekday": "{{ return(run_started_at.weekday()) }}",
        "exists": "{{ return(load_relation(table) is not none) }}",
        "aliased": "{% set ask = run_query %} {{ return(ask('select max(id) from t')[0][0]) }}",
        "aliased_macro": "{% set ask = is_building %} {{ return(ask()) }}",
        "command": "{% set given = flags %} {{ return(given.WHICH) }}",
    }
    for name, sql in macros.items():
        project.macros[f"macro.p.{name}"] = {"name": name, "package_name": "p", "macro_sql": sql}
    packaged = {
        "helpers.is_refreshing": "{{ return(flags.FULL_REFRESH) }}",
        "helpers.top": "{{ return(run_query('select max(id) from t')[0][0]) }}",
        "dbt_utils.default__star": "{% if flags.WHICH == 'compile' %} /* none */ {% endif %}",
    }
    for id_, sql in packaged.items():
        package, name = id_.split(".")
        project.macros[f"macro.{id_}"] = {"name": name, "package_name": package, "macro_sql": sql}
    return project


def verdicts(project, template, **config):
    project.model("m", "select id from {t}", "id integer", more={"raw_code": template}, **config)
    project.test("not_null", "m", "id", name="it", config={"severity": "warn"})
    project.model("n", "select id from {m}").test("not_null", "n", "id", name="later")
    return set(project.verdicts().values())


@pytest.mark.parametrize("materialized", ["table", "ephemeral"])
@pytest.mark.parametrize("condition", ASKING)
def test_nothing_is_proved_from_one_branch(project, condition, materialized):
    template = f"select id from t {{% if {condition} %}} union all select null {{% endif %}}"
    assert "proved" not in verdicts(project, template, materialized=materialized)


@pytest.mark.parametrize("part", ["run_started_at.day", "modules.datetime.date.today().day"])
def test_a_printed_part_of_the_clock_is_no_constant(project, part):
    assert "proved" not in verdicts(project, f"select nullif({{{{ {part} }}}}, 1) as id from t")


@pytest.mark.parametrize(
    "template",
    [
        "{% set command = flags.WHICH %} select {{ 'null' if command == 'build' else 'id' }}",
        "{% set ask = run_query %} select {{ ask('select max(id) from t')[0][0] }}",
        "select {{ {'a': {'b': 'id'}}.a.b if flags.WHICH == 'compile' else 'null' }}",
        "select {{ 'id -- }}' if flags.WHICH == 'compile' else 'null' }}",
    ],
)
def test_a_question_is_found_in_an_assignment_and_after_braces(project, template):
    assert "proved" not in verdicts(project, template)


@pytest.mark.parametrize(
    "branch",
    [
        "{{ log('x') }} union all select null",
        "{% set more %} union all select null {% endset %}",
        "{% set unused = extra.append('union all select null') %}",
        "{{ log(extra.append('union all select null')) }}",
        "{{ exceptions.warn('x') }} {% else %} union all select null",
    ],
)
def test_a_branch_that_does_more_than_give_a_message_still_counts(project, branch):
    template = (
        "select id from t {% set command = flags.WHICH %} {% if command == 'build' %}"
        f" {branch} {{% endif %}} {{{{ more }}}} {{{{ extra | join }}}}"
    )
    assert "proved" not in verdicts(project, template)


@pytest.mark.parametrize(
    "template",
    [
        "{%- set command = flags.WHICH -%} {% if command in ['run'] and not (names.keys()) %}"
        " {% set why %} no {{ names }} {% endset %} {{ exceptions.raise_compiler_error(why) }}"
        " {%- endif %} {% do log('at ' ~ run_started_at) %} select id from t",
        "select flags.ID from {{ ref('flags') }} as flags {# {{ flags.WHICH }} #}",
        "select id, '{{ run_started_at }}' as loaded, '{{ invocation_id }}' as run from t",
        "select {{ dbt_utils.star(ref('t')) }} from t",
        "select id as top, '{{ this.name }}' as made_by from t",
        "{{ config(post_hook='{% if is_building() %} analyze {% endif %}') }} select id from t",
    ],
)
def test_other_jinja_costs_no_proof(project, template):
    hook = "{% if is_building() %} analyze {% endif %}"
    assert verdicts(project, template, post_hook=[hook]) == {"proved"}


def test_a_test_that_asks_is_neither_proved_nor_assumed(project):
    project.model("m", "select id from {t}").test("not_null", "m", "id", name="it")
    assert project.verdicts() == {"it": "proved"}
    for name in ("not_null_t_id", "it"):
        test = project.nodes[f"test.p.{name}"]
        test["raw_code"] = "{% if flags.WHICH == 'build' %} select 1 {% endif %}"
        assert project.verdicts()["it"] != "proved"
        del test["raw_code"]


def test_a_hooks_macro_may_alter_a_table_if_it_exists(project):
    assert "proved" not in verdicts(project, "", post_hook=["{{ retype(this) }}"])


@pytest.mark.parametrize(("built", "verdict"), [("id integer", "proved"), (None, "unknown")])
def test_the_columns_of_a_table_that_is_not_built_are_not_yet_known(project, built, verdict):
    project.macros["macro.dbt_utils.default__star"]["macro_sql"] += (
        "{{ get_columns_in_relation(r) }}"
    )
    project.model("first", "select id from {t}", built)
    more = {"raw_code": "select {{ dbt_utils.star(ref('first')) }} from {{ ref('first') }}"}
    project.model("m", "select * from {first}", more=more).test("not_null", "m", "id")
    assert project.verdicts() == {"not_null_m_id": verdict}
