"""The types of values, and how Python holds each of them.

| Type | Python value |
|---|---|
| Boolean, Integer, Float, String, Binary | bool, int, float, str, bytes |
| Decimal | decimal.Decimal, with the type's scale |
| Date, Time | datetime.date, datetime.time |
| Timestamp | datetime.datetime: naive, or in UTC if the type is zoned |
| Interval | Period |
| Uuid, Json | uuid.UUID, str |
| List, Struct | tuple of elements, tuple of fields in order |

NULL is None in every type.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

Value: TypeAlias = Any
Row: TypeAlias = tuple[Value, ...]

MAX_PRECISION = 38


class Period(NamedTuple):
    """The value of an interval. Months and days have no fixed length, so they stand apart."""

    months: int = 0
    days: int = 0
    microseconds: int = 0


class _Named:
    __slots__ = ()

    def __str__(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True, slots=True)
class Null(_Named):
    """The type of a bare NULL, before its use gives it another."""


@dataclass(frozen=True, slots=True)
class Boolean(_Named):
    pass


@dataclass(frozen=True, slots=True)
class Integer:
    bits: int
    signed: bool = True

    @property
    def lowest(self) -> int:
        return -(1 << self.bits - 1) if self.signed else 0

    @property
    def highest(self) -> int:
        return (1 << self.bits - self.signed) - 1

    def __str__(self) -> str:
        return f"{'' if self.signed else 'u'}int{self.bits}"


@dataclass(frozen=True, slots=True)
class Decimal:
    precision: int
    scale: int

    def __str__(self) -> str:
        return f"decimal({self.precision},{self.scale})"


@dataclass(frozen=True, slots=True)
class Float:
    bits: int

    def __str__(self) -> str:
        return f"float{self.bits}"


@dataclass(frozen=True, slots=True)
class String(_Named):
    pass


@dataclass(frozen=True, slots=True)
class Binary(_Named):
    pass


@dataclass(frozen=True, slots=True)
class Date(_Named):
    pass


@dataclass(frozen=True, slots=True)
class Time(_Named):
    pass


@dataclass(frozen=True, slots=True)
class Timestamp:
    """Microseconds. A zoned timestamp is an instant, and its calendar is that of UTC."""

    zoned: bool = False

    def __str__(self) -> str:
        return "timestamptz" if self.zoned else "timestamp"


@dataclass(frozen=True, slots=True)
class Interval(_Named):
    pass


@dataclass(frozen=True, slots=True)
class Uuid(_Named):
    pass


@dataclass(frozen=True, slots=True)
class Json(_Named):
    pass


@dataclass(frozen=True, slots=True)
class List:
    element: "Type"

    def __str__(self) -> str:
        return f"array<{self.element}>"


@dataclass(frozen=True, slots=True)
class Struct:
    fields: tuple[tuple[str, "Type"], ...]

    def __str__(self) -> str:
        return f"struct<{', '.join(f'{name}: {type_}' for name, type_ in self.fields)}>"


Type: TypeAlias = (
    Null
    | Boolean
    | Integer
    | Decimal
    | Float
    | String
    | Binary
    | Date
    | Time
    | Timestamp
    | Interval
    | Uuid
    | Json
    | List
    | Struct
)
Number: TypeAlias = Integer | Decimal | Float

NULL = Null()
BOOLEAN = Boolean()
INT8, INT16, INT32, INT64, INT128 = (Integer(bits) for bits in (8, 16, 32, 64, 128))
UINT8, UINT16, UINT32, UINT64 = (Integer(bits, signed=False) for bits in (8, 16, 32, 64))
FLOAT32, FLOAT64 = Float(32), Float(64)
STRING = String()
BINARY = Binary()
DATE = Date()
TIME = Time()
TIMESTAMP, TIMESTAMPTZ = Timestamp(), Timestamp(zoned=True)
INTERVAL = Interval()
UUID = Uuid()
JSON = Json()


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    type: Type
    nullable: bool = True

    def __str__(self) -> str:
        return f"{self.name} {self.type}{'' if self.nullable else ' not null'}"


@dataclass(frozen=True, slots=True)
class Schema:
    fields: tuple[Field, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.fields)

    def select(self, names: Iterable[str]) -> "Schema":
        named = {field.name: field for field in self.fields}
        return Schema(tuple(named[name] for name in names))

    def __iter__(self) -> Iterator[Field]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __getitem__(self, name: str) -> Field:
        for field in self.fields:
            if field.name == name:
                return field
        raise KeyError(name)

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.fields))})"


def scale_of(type_: Type) -> int:
    return type_.scale if isinstance(type_, Decimal) else 0


def parts(type_: Type) -> Iterator[Type]:
    """The type, and every type nested in it."""
    yield type_
    if isinstance(type_, List):
        yield from parts(type_.element)
    elif isinstance(type_, Struct):
        for _, field in type_.fields:
            yield from parts(field)
