"""Plays a day of a made-up shop into Delta tables: `python shop.py LAKE`, once for each day."""

import datetime as dt
import random
import sys
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

CUSTOMERS, DAILY_ORDERS = 200, 300
COUNTRIES = ["de", "fr", "jp", "br"]
FEED = {"delta.enableChangeDataFeed": "true"}
ORDER = pa.schema(
    pa.field(name, type_, nullable=False)
    for name, type_ in [
        ("id", pa.int64()),
        ("customer_id", pa.int64()),
        ("day", pa.date32()),
        ("cents", pa.int64()),
        ("status", pa.string()),
    ]
)


def play_day(lake):
    """New orders come in, three old ones are refunded, and a customer moves."""
    if not (lake / "orders").exists():
        customers = {"id": range(CUSTOMERS), "country": COUNTRIES * (CUSTOMERS // len(COUNTRIES))}
        write_deltalake(lake / "customers", pa.table(customers), configuration=FEED)
        write_deltalake(lake / "orders", ORDER.empty_table(), configuration=FEED)
        DeltaTable(lake / "orders").alter.add_constraint({"priced": "cents >= 0"})
    first = DeltaTable(lake / "orders").count()
    chance, day = random.Random(first), dt.date(2026, 1, 1) + dt.timedelta(first // DAILY_ORDERS)
    orders = [
        {
            "id": first + number,
            "customer_id": chance.randrange(CUSTOMERS),
            "day": day,
            "cents": chance.randrange(100, 20_000),
            "status": chance.choice(["paid", "paid", "paid", "open"]),
        }
        for number in range(DAILY_ORDERS)
    ]
    write_deltalake(lake / "orders", pa.Table.from_pylist(orders, ORDER), mode="append")
    if first:
        refunded = ", ".join(map(str, chance.sample(range(first), 3)))
        DeltaTable(lake / "orders").update(
            {"status": "'refunded'"}, predicate=f"id IN ({refunded})"
        )
        DeltaTable(lake / "customers").update(
            {"country": "CASE country WHEN 'de' THEN 'fr' ELSE 'de' END"},
            predicate=f"id = {chance.randrange(CUSTOMERS)}",
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    play_day(Path(sys.argv[1]))
