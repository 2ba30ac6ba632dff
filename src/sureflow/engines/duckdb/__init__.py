"""The DuckDB engine. Its renderings can be imported without loading DuckDB."""

from typing import TYPE_CHECKING

from sureflow.lazy import lazy_names

if TYPE_CHECKING:
    from sureflow.engines.duckdb.engine import DuckDBEngine, to_sql

__all__ = ["DuckDBEngine", "to_sql"]

__getattr__ = lazy_names(__name__, dict.fromkeys(__all__, "engine"))
