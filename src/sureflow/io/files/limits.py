"""Limits that keep a damaged or absurd file from using up the machine."""

from sureflow.errors import Place, StoreError

RECORD_BYTES = 32 << 20
COLUMNS = 20_000
NESTING = 32
STRUCT_FIELDS = 1_000
"""An object with more keys than this is a map, and is kept as JSON."""
BLOCK_CELLS = 4_000_000
"""No more cells are held at once, however many of them are NULL."""
ARCHIVE_MEMBERS = 1_000
EXPANSION = 200
FREE_EXPANSION_BYTES = 128 << 20
"""Up to this size, a file may unpack to any multiple of its packed size."""
SHARED_TEXT_BYTES = 512 << 20
"""A workbook's table of texts is held in memory."""


def past_limit(what: str, place: Place, next_step: str) -> StoreError:
    return StoreError(what, code="SF549", place=place, next_step=next_step)


def record_too_long(place: Place) -> StoreError:
    return past_limit(
        f"a record is longer than the limit of {RECORD_BYTES >> 20} MiB",
        place,
        "look there for a quote or bracket that is never closed, or split the record",
    )


def check_columns(count: int, place: Place) -> None:
    if count > COLUMNS:
        raise past_limit(
            f"there are more columns than the limit of {COLUMNS:,}",
            place,
            "save the data with one row for each value, or in several files",
        )


def check_expansion(unpacked: int, packed: int, place: Place) -> None:
    if unpacked > max(FREE_EXPANSION_BYTES, EXPANSION * packed):
        raise past_limit(
            f"the file unpacks to more than the limit of {EXPANSION} times its size",
            place,
            "if that is as it should be, unpack it and read the unpacked file",
        )
