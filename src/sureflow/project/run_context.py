"""What a run depends on besides its graph: connection options, variables and defaults."""

import os
from collections.abc import Container, Mapping
from typing import Any

from sureflow.errors import ProjectChangedError
from sureflow.plan.fingerprint import digest
from sureflow.project.document import Text, texts_in
from sureflow.project.spec import ProjectSpec
from sureflow.redaction import is_secret_name, redact


def option_digests(spec: ProjectSpec) -> dict[str, str]:
    """By connection. Any option may lead to other data, but credentials may be renewed."""
    return {
        str(name): digest(
            sorted(
                (str(key), redact(str(value)))
                for key, value in connection.options.items()
                if not (is_secret_name(key) or "key" in key.casefold())
            )
        )[:16]
        for name, connection in spec.connections.items()
    }


def variable_digests(spec: ProjectSpec, given: Container[str]) -> dict[str, str]:
    """By name, the variables that may decide a row. `given` has the parameters that were set."""
    params = {name: text for name, text in spec.params.items() if name not in given}
    texts = texts_in(spec.model_copy(update={"params": params, "connections": {}}))
    names = (name for _, text in texts for name in text.variables if not is_secret_name(name))
    return {name: _value_digest(os.environ.get(name, "")) for name in names}


def default_digests(spec: ProjectSpec, given: Container[str]) -> dict[str, str]:
    """By name, the defaults in use, except those that come from a variable."""
    return {
        str(name): _value_digest(text)
        for name, text in spec.params.items()
        if name not in given and not text.variables
    }


def had_params(spec: ProjectSpec, request: Mapping[str, Any], given: Mapping[str, str]) -> bool:
    """Whether a run had the values that `given` and today's defaults make, however it got them."""
    then, defaults = request["selection"]["params"], request.get("defaults", {})
    variables, today = request.get("variables", {}), variable_digests(spec, ())

    def had(name: str, default: Text) -> bool:
        value = given.get(name, default)
        if name in then:
            return bool(then[name] == value)
        if name in defaults:
            return bool(defaults[name] == _value_digest(value))
        if all(variables.get(each) == today.get(each) for each in default.variables):
            return value == default
        return _value_digest(value) in map(variables.get, default.variables)

    return all(had(name, default) for name, default in spec.params.items())


def require_same_options(spec: ProjectSpec, request: Mapping[str, Any], run: str) -> None:
    if name := _changed(request.get("options", {}), option_digests(spec)):
        raise ProjectChangedError(
            f"the project has changed since run {run}",
            cause=f"the `options` of the connection `{name}` differ",
            next_step="undo the change, or start a new run with `sureflow run`",
        )


def require_same_variables(spec: ProjectSpec, request: Mapping[str, Any], run: str) -> None:
    """An edit of the project may be a fix for dead letters. A scheduler's next date is not."""
    now = variable_digests(spec, request["selection"]["params"])
    if name := _changed(request.get("variables", {}), now):
        raise ProjectChangedError(
            f"the environment variable {name} has changed since run {run}",
            code="SF803",
            cause="its dead letters would be loaded with another value than its other records",
            next_step="set it as it was, or write the new value into the project file",
        )


def require_same_defaults(spec: ProjectSpec, request: Mapping[str, Any], run: str) -> None:
    """A parameter says which load a run is, whether it was given or left at its default."""
    now = {str(name): _value_digest(text) for name, text in spec.params.items()}
    if name := _changed(request.get("defaults", {}), now):
        raise ProjectChangedError(
            f"the default of the parameter `{name}` has changed since run {run}",
            code="SF803",
            cause="its dead letters would be loaded with another value than its other records",
            next_step="set it as it was; to replay with the new value, write that into the flow",
        )


def _value_digest(value: str) -> str:
    return digest(redact(str(value)))[:16]


def _changed(then: Mapping[str, str], now: Mapping[str, str]) -> str | None:
    return next((name for name in then if now.get(name, then[name]) != then[name]), None)
