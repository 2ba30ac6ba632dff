"""Keeps two chained Delta tables up to date: `python job.py LAKE`, as often as you like."""

import datetime as dt
import sys
from pathlib import Path

from ibis import _

import sureflow as sf
from sureflow.io import DeltaSink, DeltaSource


@sf.transform(
    requires={
        "orders": [
            sf.unique("id"),
            _.cents.between(0, 10**9),
            "references(customer_id, customers.id)",
        ],
        "customers": [sf.unique("id")],
    },
    ensures=[sf.unique("id"), _.cents.between(0, 10**9)],
)
def sales(orders, customers):
    paid = orders.filter(_.status == "paid")
    return paid.join(customers, paid.customer_id == customers.id).select(
        paid.id, paid.day, paid.cents, customers.country
    )


@sf.transform(
    requires=[_.cents >= 0],
    ensures=[sf.unique("day", "country"), _.orders >= 1, _.cents >= 0],
)
def revenue(sales):
    return sales.group_by("day", "country").agg(orders=_.count(), cents=_.cents.sum())


def build(lake):
    upkeep = {"compact_every": 60, "vacuum_retention": dt.timedelta(days=7)}
    sold = sales(DeltaSource(lake / "orders"), DeltaSource(lake / "customers"))
    stored = sold.write(DeltaSink(lake / "sales", **upkeep))
    return revenue(stored).write(DeltaSink(lake / "revenue", **upkeep))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(build(Path(sys.argv[1])).refresh())
