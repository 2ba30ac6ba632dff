"""Regular expressions, rewritten so that no flavour reads Unicode or line ends into them."""

import re

from sureflow.engines.portable.primitives import Refused

_CLASSES = {"d": "0-9", "w": "0-9A-Za-z_", "s": r"\t\n\f\r "}
_TOKEN = re.compile(r"\\.|\[\^?(?:\\.|[^\]])+\]|.", re.DOTALL)


def portable_pattern(pattern: str, *, end: str = r"\z", boundary: str | None = None) -> str:
    """`end` matches only at the end of the text, and `boundary` at the edge of an ASCII word."""

    def render(token: str) -> str:
        if token == r"\b":
            if boundary is None:
                raise Refused(r"`\b` in a pattern", "it has no ASCII word boundary")
            return boundary
        if token[0] == "[":
            start = 1 + (token[1] == "^")
            return token[:start] + re.sub(r"\\.|[&~]", _member, token[start:])
        if token[0] == "\\" and token[1].lower() in _CLASSES:
            return f"[{'^' * token[1].isupper()}{_CLASSES[token[1].lower()]}]"
        return {".": r"[^\n]", "$": end, r"\<": "<", r"\>": ">"}.get(token, token)

    return "".join(map(render, _TOKEN.findall(pattern)))


def _member(found: re.Match[str]) -> str:
    last = found[0][-1]
    if last in "DWS":
        raise Refused(f"`{found[0]}` inside brackets in a pattern", "it reads that as Unicode")
    return _CLASSES.get(last) or (last if last in "<>" else "\\" + last)


def rust_replacement(replacement: str) -> str:
    """With `\\1` for a group, as the regex crate writes it."""
    return re.sub(r"\\(\d)|\$", lambda found: f"${{{found[1]}}}" if found[1] else "$$", replacement)


def rust_pattern(pattern: str) -> str:
    return portable_pattern(pattern, boundary=r"(?-u:\b)")
