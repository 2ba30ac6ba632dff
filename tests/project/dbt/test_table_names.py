"""A table's name in SQL or Jinja that does not use `ref`."""

import pytest

from sureflow.project.dbt.manifest import Node
from sureflow.project.dbt.table_names import names_table, template_names_table

RAW = {"resource_type": "model", "name": "orders", "relation_name": "db.main.orders"}
ORDERS = Node("model.p.orders", "orders", RAW)


@pytest.mark.parametrize(
    "sql",
    [
        "select * from a, orders",
        "select * from a join b on a.k = b.k, Orders",
        "select * from main . orders",
        "select * from db.orders",
        "select * from db..orders",
        "select * from `db.main.orders`",
        "select * from [main].[orders]",
        'select * from"orders"',
        "select * from only orders",
        "select * from /* it's */ orders",
        "select '--' as a from orders",
        "select * from (orders join a using (k))",
        "with orders as (select * from orders) select * from orders",
        "select * from (with orders as (select 1) select * from orders) a, orders",
        "pivot orders on k using sum(n)",
        "select * from query_table(['a', 'orders'])",
        "select * from query('select * from a, orders')",
        "select * from query($$select * from orders$$)",
        'select * from external_query("select * from orders")',
        "select * from identifier('orders')",
        "delete from a using orders where a.k = orders.k",
    ],
)
def test_a_table_is_found_wherever_one_can_stand(sql):
    assert names_table(sql, ORDERS)


@pytest.mark.parametrize(
    "sql",
    [
        "select * from db.raw.orders",
        "with orders as (select * from a) select * from orders, (select * from orders) b",
        "with a as (select 1), orders (k) as (select 1), b as (from orders) select * from b",
        "with recursive orders as (select 1 union select 1 from orders) select * from orders",
        "select k, orders, count(orders) as orders from a group by k, orders order by k, orders",
        "select orders.k from a orders join b using (k) where c in ('a', 'orders')",
        "select * from a as orders join b on b.kind in ('a', 'orders') and f(k, orders)",
        "select 'orders' as kind from a -- not from orders",
        "select * from read_csv('data/orders.csv'), orders_2024",
    ],
)
def test_a_column_an_alias_and_a_cte_are_no_table(sql):
    assert not names_table(sql, ORDERS)


@pytest.mark.parametrize(
    ("template", "is_named"),
    [
        ("select * from {{ target.schema }}_marts.orders", True),
        ("select * from {{ ref('a') }}, orders", True),
        ("select * from {% if x %} a {% else %} orders {% endif %}", True),
        ("select * from {{ adapter.get_relation(this.database, this.schema, 'orders') }}", True),
        ("select * from {{ var('table', 'main.orders') }}", True),
        ("{% set n = run_query('select count(*) from a, orders') %}", True),
        ("{{ config(tags=['orders']) }} select * from {{ source('raw', 'orders') }} orders", False),
        ("with orders as (select * from {{ var('orders') }}) select * from orders", False),
        ("{# from orders #} select 1", False),
    ],
)
def test_jinja_can_name_a_table(template, is_named):
    assert template_names_table(template, ORDERS) == is_named
