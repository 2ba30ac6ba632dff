"""Amazon Redshift, by its developer guide.

Its comparisons ignore trailing blanks, and its functions do not. So a text in a plan stands for all
that differ from it only in those, no function of text is exact, and few are `pure`: `a = b` does
not make `length(a) = length(b)`. The guide does not say how NaN compares, so doubles have no order.
"""

from sqlglot import exp

from sureflow.frontends.sql.dialects import meanings as m
from sureflow.frontends.sql.dialects import numbers as n
from sureflow.frontends.sql.dialects.dialect import Dialect, listed_in
from sureflow.frontends.sql.dialects.entries import Entry, Meaning
from sureflow.frontends.sql.dialects.kinds import UNSCALED
from sureflow.frontends.unknowns import UNKNOWN
from sureflow.plan import types as t

_GUIDE = "https://docs.aws.amazon.com/redshift/latest/dg"


def _entry(names: str, takes: str, meaning: Meaning, page: str, when: str = "") -> Entry:
    return Entry(names, takes, meaning, f"{_GUIDE}/{page}.html", when)


def _spell_out_text(tree: exp.Expr) -> None:
    for type_ in list(tree.find_all(exp.DataType)):
        if type_.is_type("text"):
            type_.replace(exp.DataType.build("varchar(256)"))
        elif type_.is_type("varchar") and [p.name.upper() for p in type_.expressions] == ["MAX"]:
            type_.set("expressions", None)
    for text in list(tree.find_all(exp.Literal, exp.RawString)):
        # A plan would tell 'a ' from 'a'. Of a concatenation it knows only that it is not NULL.
        if text.name.endswith(" ") and not isinstance(text.parent, exp.Interval):
            joined = exp.DPipe(this=text.copy(), expression=exp.Literal.string(""))
            text.replace(exp.Paren(this=joined))


_KEPT_SCALE = 4
_EXACT = "int|decimal|unscaled"
_ORDERED = ("int", "decimal|unscaled", "bool", "date", "timestamp", "instant")
_SOME_TEXT = m.strict(t.STRING, pure=False)

_TYPE_RULES, _NUMBERS = "c_Supported_data_types", "r_numeric_computations201"
_COMPARED = "r_comparison_condition"
_COMPARISONS = (
    _entry("common type", "int, int", m.WIDER_INTEGER, _TYPE_RULES),
    _entry("common type", f"decimal|unscaled, {_EXACT}", n.FINER_DECIMAL, _NUMBERS),
    _entry("common type", "double, number", m.FIRST_TYPE, _TYPE_RULES),
    _entry("common type", "timestamp|instant, date|iso timestamp", m.FIRST_TYPE, _TYPE_RULES),
    _entry("common type", "instant, timestamp", m.FIRST_TYPE, _TYPE_RULES),
    _entry("common type", "date, iso date", m.FIRST_TYPE, _TYPE_RULES),
    _entry("compared type", "decimal|unscaled, digits", m.FIRST_TYPE, _TYPE_RULES),
    *(_entry("=, <", f"{kind}, {kind}", m.COMPARED, _COMPARED) for kind in _ORDERED),
    _entry("=", "text, text", m.COMPARED, "r_Character_types", "elsewhere"),
    _entry("=", "other, other", m.COMPARED, _COMPARED),
    _entry("=, <", "double, double", m.COMPARED, _COMPARED, "run"),
    _entry("=, <", "text|double, text|double", m.strict(t.BOOLEAN), _COMPARED),
    _entry("like", "text, text", m.MATCHED, "r_patternmatching_condition_like", "run"),
    _entry("coalesce, nvl", "any...", m.COALESCE, "r_NVL_function"),
    _entry("nullif", "any, any", m.NULLIF, "r_NULLIF_function"),
    _entry("nullif", "double, number", m.UNLESS_EQUAL, "r_NULLIF_function"),
    _entry("nvl2", "any, any, any", m.IF_NOT_NULL, "r_NVL2"),
    _entry("greatest", "plain...", m.of_common_type("greatest"), "r_GREATEST_LEAST"),
    _entry("least", "plain...", m.of_common_type("least"), "r_GREATEST_LEAST"),
    _entry("greatest, least", "plain...", m.filled(UNKNOWN, pure=False), "r_GREATEST_LEAST"),
)

_ARITHMETIC = (
    # A result that is no wider than BIGINT is exact or raises.
    _entry("+, -, *", "int, int", n.integer_arithmetic(t.INT64), _NUMBERS),
    _entry("-", "int", n.integer_arithmetic(t.INT64), _NUMBERS),
    _entry("%, mod", "int, int", n.keeps_sign(t.INT64), "r_MOD"),
    _entry("+, -, *", "exact, exact", n.decimal_arithmetic(_KEPT_SCALE), _NUMBERS),
    _entry("+, *, /", f"{_EXACT}, {_EXACT}", n.keeps_sign(UNSCALED, pure=False), _NUMBERS),
    _entry("-", f"{_EXACT}, {_EXACT}", m.strict(UNSCALED, pure=False), _NUMBERS),
    _entry("-", "decimal|unscaled|double", n.OWN_TYPE_ARITHMETIC, _NUMBERS),
    *(
        entry
        for takes in ("double, number", "number, double")
        for entry in (
            _entry("+, -, *", takes, n.DOUBLE_ARITHMETIC, _NUMBERS),
            _entry("/", takes, n.double_division(), _NUMBERS),
        )
    ),
    _entry("abs", "int|decimal|unscaled|double", n.OWN_TYPE_ARITHMETIC, "r_ABS"),
    _entry("round", "decimal|unscaled|double, int?", n.keeps_sign(m.FIRST), "r_ROUND"),
    _entry("floor", "number", n.keeps_sign(m.FIRST), "r_FLOOR"),
    _entry("ceil, ceiling", "number", n.keeps_sign(m.FIRST), "r_CEILING_FLOOR"),
    _entry("random", "", m.never_null(t.FLOAT64, pure=False), "r_RANDOM"),
)

_CAST = "r_CAST_function"
_CASTS = (
    # A cast to fewer decimals rounds some values and cuts others.
    _entry("cast", "exact, exact", n.LOSSLESS_CAST, "r_Numeric_types201"),
    _entry("cast", "exact, double", m.CAST, _CAST),
    _entry("cast", "number, number", n.keeps_sign(m.LAST, pure=False), _CAST),
    _entry("cast", "int|date, text", m.CAST, _TYPE_RULES),
    _entry("cast", "moment, moment", m.CAST, _CAST),
    _entry("cast", "digits, number", m.CAST, _TYPE_RULES),
    _entry("cast", "iso date, date", m.CAST, _CAST),
    _entry("cast", "iso timestamp, timestamp|instant", m.CAST, _TYPE_RULES),
    _entry("cast", "plain, plain", m.strict(m.LAST, pure=False), _CAST),
    _entry("cast to varchar(n)", "int|date, int >= 40", m.UNCUT, _TYPE_RULES),
    _entry("cast to varchar(n)", "text, int", m.SHORT_CONSTANT, "r_Character_types"),
    _entry("cast to varchar(n)", "plain, int", _SOME_TEXT, _CAST),
)

_LENGTH = "len, length, char_length, character_length"
_TEXT = (
    _entry("||, concat", "text|int|null...", m.JOINED, "r_concat_op", "run"),
    _entry("md5", "text", m.same(), "r_MD5", "run"),
    _entry(_LENGTH, "text", m.same("length"), "r_LEN", "run"),
    _entry("lower", "text", m.same(), "r_LOWER", "run"),
    _entry("upper", "text", m.same(), "r_UPPER", "run"),
    # Trailing blanks in the argument give at most trailing blanks in the result.
    *(
        _entry(name, "text", m.strict(t.STRING), f"r_{name.upper()}")
        for name in ("lower", "upper", "trim", "btrim")
    ),
    _entry(_LENGTH, "text", m.strict(t.INT32, pure=False), "r_LEN"),
    _entry("strpos", "text, text", m.strict(t.INT32, pure=False), "r_STRPOS"),
    _entry("fnv_hash", "plain", m.filled(t.INT64, pure=False), "r_FNV_HASH"),
    *(
        _entry(names, takes, _SOME_TEXT, page)
        for names, takes, page in (
            ("||, concat", "plain...", "r_concat_op"),
            ("md5", "text", "r_MD5"),
            ("sha1", "text", "SHA1"),
            ("sha2", "text, int", "SHA2"),
            ("trim", "text, text?", "r_TRIM"),
            ("btrim", "text, text?", "r_BTRIM"),
            ("replace", "text, text, text", "r_REPLACE"),
            ("substring", "text, int, int?", "r_SUBSTRING"),
            ("left, right", "text, int", "r_LEFT"),
            ("lpad, rpad", "text, int, text?", "r_LPAD"),
            ("split_part", "text, text, int", "SPLIT_PART"),
            ("to_char", "number|moment, text", "r_TO_CHAR"),
        )
    ),
)

_LOCAL = "date|timestamp"
_TIMES = (
    _entry("getdate", "", m.never_null(t.TIMESTAMP, pure=False), "r_GETDATE"),
    _entry("current_date", "", m.TODAY, "r_CURRENT_DATE_function"),
    _entry("dateadd", f"unit, int, {_LOCAL}", m.strict(t.TIMESTAMP), "r_DATEADD_function"),
    _entry("datediff", f"unit, {_LOCAL}, {_LOCAL}", m.strict(t.INT64), "r_DATEDIFF_function"),
    _entry("date_trunc", f"unit, {_LOCAL}", m.strict(t.TIMESTAMP), "r_DATE_TRUNC"),
    _entry("date_part", f"unit, {_LOCAL}", m.strict(t.FLOAT64), "r_DATE_PART_function"),
    _entry("extract", f"date unit, {_LOCAL}", m.date_part(), "r_EXTRACT_function", "run"),
    _entry("extract", f"unit, {_LOCAL}", m.strict(t.INT64), "r_EXTRACT_function"),
    _entry("extract", "unit, instant", m.strict(t.FLOAT64), "r_EXTRACT_function"),
    _entry("last_day", _LOCAL, m.strict(t.DATE), "r_LAST_DAY"),
    _entry("to_date", "text, text", m.strict(t.DATE, pure=False), "r_TO_DATE_function"),
    _entry("convert_timezone", "text, timestamp", m.strict(t.TIMESTAMP), "CONVERT_TIMEZONE"),
    _entry("convert_timezone", "text, text, timestamp", m.strict(t.TIMESTAMP), "CONVERT_TIMEZONE"),
    _entry("+, -", f"{_LOCAL}, interval", m.MOVED, "r_interval_literals", "run"),
    _entry("+, -", f"{_LOCAL}, interval", m.strict(t.TIMESTAMP), "r_interval_literals"),
)

_AGGREGATES = (
    _entry("count", "any?", m.aggregate(), "r_COUNT"),
    *(_entry(name, "any", m.aggregate(), f"r_{name.upper()}") for name in ("min", "max")),
    _entry("sum", _EXACT, n.total(n.sum_type(t.INT64), summary="a bigint or a decimal"), "r_SUM"),
    _entry("sum", "double", m.aggregate(), "r_SUM"),
    _entry("avg", "double", m.aggregate(), "r_AVG"),
    # The mean has the scale of its values, so that of 1 and 2 is no fraction.
    _entry("avg", "int", m.some_aggregate(t.INT64, keeps_sign=True), "r_AVG"),
    _entry("avg", "decimal|unscaled", m.some_aggregate(UNSCALED, keeps_sign=True), "r_AVG"),
    _entry("bool_and", "bool", m.aggregate(), "r_BOOL_AND"),
    _entry("bool_or", "bool", m.aggregate(), "r_BOOL_OR"),
    _entry("row_number", "", m.aggregate(), "r_WF_ROW_NUMBER"),
    _entry("rank", "", m.aggregate(), "r_WF_RANK"),
    _entry("dense_rank", "", m.aggregate(), "r_WF_DENSE_RANK"),
    _entry("ntile", "int >= 1", m.aggregate(), "r_WF_NTILE"),
    _entry("lag", "any, int >= 0?", m.aggregate(), "r_WF_LAG"),
    _entry("lead", "any, int >= 0?", m.aggregate(), "r_WF_LEAD"),
    _entry("first_value, last_value", "any", m.aggregate(), "r_WF_first_value"),
)

_TYPES: dict[str, t.Type] = {
    "BOOLEAN": t.BOOLEAN,
    "SMALLINT": t.INT16,
    "INT": t.INT32,
    "BIGINT": t.INT64,
    "DOUBLE": t.FLOAT64,
    **dict.fromkeys(("TEXT", "VARCHAR"), t.STRING),
    "DATE": t.DATE,
    **dict.fromkeys(("TIMESTAMP", "DATETIME"), t.TIMESTAMP),
    "TIMESTAMPTZ": t.TIMESTAMPTZ,
    "SUPER": t.JSON,
}


def dialect(name: str) -> Dialect:
    return Dialect(
        name=name,
        entries=(*_COMPARISONS, *_ARITHMETIC, *_CASTS, *_TEXT, *_TIMES, *_AGGREGATES),
        rests_on="Redshift's developer guide. Text is taken to be case-sensitive.",
        built_in=listed_in("redshift_functions.txt"),
        types=_TYPES,
        decimals_have_forms=True,
        texts_have_forms=True,
        decimal=n.fixed_decimal,
        bare_decimal=t.Decimal(18, 0),
        conversions_raise=True,
        exponents_are_exact=True,
        like_escape="\\",
        using_leads=True,
        using_widens=True,
        names_columns_after_calls=True,
        calls_give_rows=False,
        prepare=_spell_out_text,
    )
