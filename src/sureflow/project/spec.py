"""The keys of the project file, and the kind of value that each takes."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

from sureflow.errors import ProjectError
from sureflow.errors.diagnostic import suggest
from sureflow.project.document import Text, invalid


def _text(value: Any) -> Text:
    if not isinstance(value, Text):
        raise PydanticCustomError("text", "Input should be one value, not a list or a mapping")
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, Text) else value


def _named(value: Any) -> Any:
    """A list of columns maps each to itself."""
    if isinstance(value, list) and all(isinstance(item, Text) for item in value):
        return {item: item for item in value}
    return value


def _short_for(key: str, spec: Any) -> BeforeValidator:
    return BeforeValidator(
        lambda value: {key: value} if isinstance(value, Text) else value, Str | spec
    )


def _by_input(value: Any) -> Any:
    return value if isinstance(value, dict) else {None: value}


def _tables(value: Any) -> Any:
    return {value: {}} if isinstance(value, Text) else value


# The second argument of a `BeforeValidator` is every form that it takes, for the JSON Schema.
_SCALAR = {"type": ["string", "number", "boolean", "null"]}
Str = Annotated[Text, PlainValidator(_text), WithJsonSchema(_SCALAR)]
Texts = Annotated[list[Str], BeforeValidator(_listed, Str | list[Str])]
Columns = Annotated[dict[Str, Str], BeforeValidator(_named, list[Str] | dict[Str, Str])]


class _Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        """A key with no value counts as absent."""
        if isinstance(value, Text) and value.is_null:
            return {}
        if not isinstance(value, dict):
            return value
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in (key for key in value if key not in known):
            raise invalid(f"`{key}` is not a valid key here", key, suggest(key, known))
        if isinstance(word := value.get("nulls"), Text) and word.is_null and word.isalpha():
            raise invalid(f"YAML takes `{word}` for no value", word, f"write `nulls: [{word}]`")
        return {str(k): v for k, v in value.items() if not (isinstance(v, Text) and v.is_null)}


class ConnectionSpec(_Keys):
    url: Str
    options: dict[Str, Str] = {}


class SourceSpec(_Keys):
    from_: Str = Field(alias="from")
    description: Str | None = None
    columns: dict[Str, Str] = {}
    requires: Texts = []
    nulls: Texts | None = None
    delimiter: Str | None = None
    encoding: Str | None = None
    decimal: Str | None = None
    date_format: Str | None = None
    skip: NonNegativeInt | None = None
    sheet: Str | None = None
    header: bool | NonNegativeInt | None = None
    quote: Str | None = None
    escape: Str | None = None
    cursor: Str | None = None
    lookback: Str | None = None
    track: Literal["files"] | None = None
    sensitive: Texts = []


class LookupSpec(_Keys):
    from_: Str = Field(alias="from")
    on: Str
    required: bool = False
    many: bool = False


class TableSpec(_Keys):
    key: Texts = []
    columns: Columns | None = None
    ensures: Texts = []
    unnest: Str | None = None
    latest_by: Str | None = None


class FlowSpec(TableSpec):
    description: Str | None = None
    from_: Str | None = Field(None, alias="from")
    sql: Str | None = None
    file: Str | None = None
    python: Str | None = None
    dialect: Str | None = None
    semantics: Literal["reference", "duckdb"] = "reference"
    where: Str | None = None
    join: dict[Str, LookupSpec] = {}
    to: Annotated[dict[Str, TableSpec], BeforeValidator(_tables, Str | dict[Str, TableSpec])] = {}
    mode: Literal["replace", "append", "upsert", "incremental", "history"] = "replace"
    replace_where: Str | None = None
    delete_when: Str | None = None
    delete_missing: bool = False
    max_deleted: Str | None = None
    requires: Annotated[
        dict[Str | None, Texts], BeforeValidator(_by_input, Texts | dict[Str, Texts])
    ] = {}
    on_unproved: Literal["error", "check", "warn"] = "error"
    on_inferred: Literal["warn", "error", "ignore"] = "warn"
    on_error: Literal["fail", "dead_letter"] = "fail"
    max_errors: NonNegativeInt | None = None
    publish: Literal["always", "verified"] = "always"
    allow_empty: bool = False
    expect: dict[Str, Str] = {}
    on_schema_change: Literal["fail", "add_columns"] = "fail"
    partition_rows: PositiveInt | None = None
    partition_by: Texts = []
    include: Texts = []
    exclude: Texts = []
    names: Literal["keep", "lower", "snake_case"] = "keep"


class AssertionSpec(_Keys):
    description: Str | None = None
    query: Str | None = None
    expected: Annotated[list[Any], BeforeValidator(_listed, Any)] | None = None
    table: Str | None = None
    rules: Texts = []
    severity: Literal["error", "warn"] = "error"
    max_bad: NonNegativeInt = 0


class EnvironmentSpec(_Keys):
    connections: dict[Str, Annotated[ConnectionSpec, _short_for("url", ConnectionSpec)]] = {}
    params: dict[Str, Str] = {}


class ProjectSpec(EnvironmentSpec):
    environments: dict[Str, EnvironmentSpec] = {}
    defaults: FlowSpec = FlowSpec.model_construct()
    sources: dict[Str, Annotated[SourceSpec, _short_for("from", SourceSpec)]] = {}
    validate_: dict[Str, AssertionSpec] = Field({}, alias="validate")
    flows: dict[Str, FlowSpec] = {}
    verify: dict[Str, AssertionSpec] = {}
    jobs: dict[Str, Texts] = {}
    keep_runs: PositiveInt = 100

    def flow(self, name: Text) -> FlowSpec:
        """A flow's settings, with `defaults` filled in."""
        own, defaults = self.flows[name], self.defaults
        inherited = defaults.model_fields_set - own.model_fields_set
        return own.model_copy(update={key: getattr(defaults, key) for key in inherited})


def read_spec(document: Any, file: str) -> ProjectSpec:
    if not isinstance(document, dict) or not document:
        message = f"{file} is not a project: it needs keys such as `sources` and `flows`"
        raise invalid(message, None, "`sureflow init` writes an example")
    try:
        return ProjectSpec.model_validate(document)
    except ValidationError as error:
        raise _explained(document, error.errors()[0]) from None


def _explained(document: Any, error: Any) -> ProjectError:
    key, value = None, document
    for step in error["loc"]:
        if isinstance(value, dict) and step in value:
            key, value = next(item for item in value.items() if item[0] == step)
        elif isinstance(value, list) and isinstance(step, int):
            value = value[step]
    if error["type"] == "missing":
        return invalid(f"`{key}` needs the key `{error['loc'][-1]}`", key, "add it")
    at = value if isinstance(value, Text) else key
    if error["type"] == "literal_error" and isinstance(value, Text):
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return invalid(f"`{key}` can't be `{value}`", at, suggest(value, choices))
    if error["type"] == "text" and isinstance(value, dict):
        return invalid(f"`{key}` has a mapping where text belongs", at, "quote text that has `: `")
    wanted = error["msg"].removeprefix("Input should be ").split(",")[0]
    if error["type"] in ("model_type", "dict_type"):
        wanted = "a mapping of keys to values"
    return invalid(f"`{key}` has the wrong kind of value", at, f"give {wanted}")
