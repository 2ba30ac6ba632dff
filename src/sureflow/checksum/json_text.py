"""One spelling for all JSON texts with the same content."""

import decimal
import json
from typing import Any


class _Members(list[tuple[str, Any]]):
    """The members of a JSON object. A repeated key is kept: losing one is a change."""


def canonical_json(text: str) -> str:
    try:
        number = decimal.Decimal
        parsed = json.loads(text, object_pairs_hook=_Members, parse_float=number, parse_int=number)
        return _spell_json(parsed)
    except (ValueError, RecursionError, decimal.InvalidOperation):
        return text


def _spell_json(value: Any) -> str:
    if isinstance(value, _Members):
        members = sorted(value, key=lambda member: member[0])
        return "{" + ",".join(f"{json.dumps(k)}:{_spell_json(v)}" for k, v in members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_spell_json, value)) + "]"
    if isinstance(value, decimal.Decimal):
        sign, digits, exponent = value.as_tuple()
        spelled = "".join(map(str, digits))
        kept = spelled.rstrip("0")
        return f"{'-' * sign}{kept}e{int(exponent) + len(spelled) - len(kept)}" if kept else "0"
    return json.dumps(value)
