"""Keeps secrets out of everything that sureflow prints or stores.

Secrets are registered where they enter (a connection URL, an environment variable), and every
exit (errors, reports, state, dead letters) passes its text through `redact`.
"""

import json
import re
from typing import Any
from urllib.parse import quote, unquote

MASK = "***"
# Masking a shorter secret wherever it occurs would garble ordinary words and numbers.
# Inside a URL or an option it is masked by the patterns below, whatever its length.
_SHORTEST_SECRET = 4
_SECRET_WORDS = r"password|passwd|pwd|secret|token|credential|api_?key|access_?key|private_?key"
_SECRET_NAME = re.compile(_SECRET_WORDS, re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]*:)\S*(@)")
_OPTION_PASSWORD = re.compile(rf"([?&]\w*(?:{_SECRET_WORDS})\w*=)([^&\s]+)", re.IGNORECASE)

_secrets: tuple[str, ...] = ()


def register_secret(secret: str) -> None:
    """Mask `secret` from now on, also as a URL, JSON or `repr` would spell it."""
    global _secrets
    forms = {secret, unquote(secret), quote(secret, safe="")}
    forms |= {json.dumps(form)[1:-1] for form in forms} | {repr(form)[1:-1] for form in forms}
    long_enough = {form for form in forms if len(form) >= _SHORTEST_SECRET}
    _secrets = tuple(sorted({*_secrets, *long_enough}, key=len, reverse=True))


def register_url(url: str) -> None:
    """Register the passwords in `url`, which may be malformed: drivers echo exactly those."""
    credentials, at, _ = _OPTION_PASSWORD.sub("", url).partition("://")[2].rpartition("@")
    if at and ":" in credentials:
        password = credentials.partition(":")[2]
        for piece in {password, *re.split(r"[@\s/?#]", password)}:
            register_secret(piece)
    for option in _OPTION_PASSWORD.finditer(url):
        register_secret(option[2])


def is_secret_name(name: str) -> bool:
    """Whether an option or environment variable of this name is taken to hold a secret."""
    return _SECRET_NAME.search(name) is not None


def redact(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, MASK)
    # Every value of every dead letter comes through here, and a search for a mark is quicker.
    text = _URL_PASSWORD.sub(rf"\1{MASK}\2", text) if "@" in text else text
    return _OPTION_PASSWORD.sub(rf"\1{MASK}", text) if "=" in text else text


def redact_json(value: Any) -> Any:
    """A copy of a JSON value with every string value redacted."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {key: redact_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_json(item) for item in value]
    return value
