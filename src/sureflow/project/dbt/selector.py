"""A selector with which `dbt build` does all but run the proved tests."""

import io
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from sureflow.errors import Diagnostic, Place, UsageError
from sureflow.plan.fingerprint import digest
from sureflow.project.dbt.results import STALE_SELECTOR, DbtCheck

NAME = "sureflow"
_PROVED_OF = "Write it again after any change. It is for the compiled SQL"


def write_selector(checked: DbtCheck, file: Path) -> int:
    """Keeps the file's other selectors, and gives the number of tests that it skips."""
    skipped = _skippable(checked)
    everything: list[Any] = [{"method": "fqn", "value": "*"}]
    excluded = [{"method": "fqn", "value": path} for path in dict.fromkeys(skipped)]
    selector = {
        "name": NAME,
        "description": f"All but the proved tests. {_PROVED_OF} {_project_digest(checked)}.",
        "definition": {"union": everything + [{"exclude": excluded}] * bool(excluded)},
    }
    yaml, out = YAML(), io.StringIO()
    yaml.width, yaml.preserve_quotes = 1000, True
    yaml.indent(mapping=2, sequence=4, offset=2)
    try:
        content = yaml.load(file.read_text(encoding="utf-8")) if file.exists() else None
        content = {"selectors": []} if content is None else content
        listed = content["selectors"]
        for index in reversed(range(len(listed))):
            if listed[index]["name"] == NAME:
                del listed[index]
        listed.append(selector)
        yaml.dump(content, out)
        file.write_text(out.getvalue(), encoding="utf-8")
    except (OSError, YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(
            f"the selector can't be written to `{file}`",
            code="SF357",
            cause=error.strerror if isinstance(error, OSError) else "it is not a file of selectors",
            next_step="name the project's selectors.yml, or a new file in a folder that exists",
        ) from None
    return len(skipped)


def stale_selector(checked: DbtCheck) -> Diagnostic | None:
    """A warning if the project's selector was written for other SQL, or skips an unproved test."""
    file = checked.manifest.root / "selectors.yml"
    with suppress(OSError, YAMLError, ValueError, LookupError, TypeError, AttributeError):
        listed = YAML(typ="safe").load(file.read_text(encoding="utf-8"))["selectors"]
        [selector] = [each for each in listed if each["name"] == NAME]
        excluded = (e for part in selector["definition"]["union"] for e in part.get("exclude", ()))
        unproved = sorted({each["value"] for each in excluded} - set(_skippable(checked)))
        description = str(selector.get("description"))
        if unproved or (_PROVED_OF in description and _project_digest(checked) not in description):
            named = ", ".join(path.rpartition(".")[2] for path in unproved[:5])
            return Diagnostic(
                STALE_SELECTOR,
                f"the selector `{NAME}` is stale",
                Place(str(file), 1),
                f"it skips tests that have to run: {named}{' and more' if unproved[5:] else ''}"
                if unproved
                else "the compiled SQL has changed since it was written",
                f"write it again with `--selector {file}`",
                "warning",
            )
    return None


def _project_digest(checked: DbtCheck) -> str:
    nodes = (*checked.manifest.tables.values(), *checked.manifest.tests)
    return digest([(node.id, node.sql, node.materialized) for node in nodes])[:16]


def _skippable(checked: DbtCheck) -> list[str]:
    """dbt takes a path for a pattern and a prefix, so one that fits another node is left out."""
    # A placeholder for a missing source gets rows once the source arrives, with no edit at all.
    proved = [o.test for o in checked.outcomes if o.status == "proved" and not o.empty_models]
    matched: dict[str, set[str]] = defaultdict(set)
    for id_, raw in checked.manifest.nodes.items():
        parts = ".".join(raw.get("fqn") or ()).split(".")
        for start in (0, 1):
            for end in range(start + 1, len(parts) + 1):
                matched[".".join(parts[start:end])].add(id_)
    ids = {test.id for test in proved}
    paths = (".".join(test.raw.get("fqn") or ()) for test in proved)
    return [path for path in paths if re.fullmatch(r"\w[\w.-]*\w", path) and matched[path] <= ids]
