"""The check that a user's value is an Ibis table."""

import sys
from typing import Any

from sureflow.errors import UsageError


def is_ibis_table(value: Any) -> bool:
    ibis = sys.modules.get("ibis")
    return bool(ibis and isinstance(value, ibis.Table))


def table_op(table: Any) -> Any:
    import ibis

    if not isinstance(table, ibis.Table):
        raise UsageError(
            f"an Ibis table is needed, and this is a {type(table).__name__}",
            next_step="give an Ibis table expression; a column becomes one with .as_table()",
        )
    return table.op()
