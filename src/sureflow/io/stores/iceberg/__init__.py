"""Iceberg tables, through pyiceberg."""

from sureflow.io.stores.iceberg.maintenance import maintain
from sureflow.io.stores.iceberg.table import IcebergLocation, connect

__all__ = ["IcebergLocation", "connect", "maintain"]
