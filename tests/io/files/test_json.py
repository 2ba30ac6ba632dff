import json
from datetime import date
from decimal import Decimal as D

import pytest

from sureflow.errors import SchemaError, StoreError
from sureflow.io.files import limits
from sureflow.plan import types as t
from tests.support.files import read_content


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("f.jsonl", '{"a":1}\r\n\r\n{"a":2}', [1, 3]),
        ("f.jsonl", '{"a":1}\n{"A ":2}\n'.encode("utf-16"), [1, 2]),
        ("f.ndjson", '[{"a":1},{"a":2}]', [1, 1]),
        ("f.json", '\ufeff[\n {\n  "a": 1\n },\n {"a": 2}\n]', [2, 5]),
        ("f.json", '{"a":1}\n{"a":2}\n', [1, 2]),
        ("f.json", '{\n"a":1\n}\n{\n"a":2\n}\n', [1, 4]),
    ],
)
def test_layouts(name, content, lines):
    found = read_content(content, name)
    assert (found.types, found.rows) == ({"a": "int64"}, [(1,), (2,)])
    assert found.places == [f"{name}:{line}" for line in lines]


@pytest.mark.parametrize(
    ("texts", "type_", "values"),
    [
        (["1", "12345678901234567890.10"], "decimal(38,2)", [1, D("12345678901234567890.1")]),
        (["1e-3", "2"], "float64", [0.001, 2]),
        (["1e999"], "json", ["1e999"]),
        (['"007"', '""', "null"], "string", ["007", "", None]),
        (['"12"', '"true"'], "string", ["12", "true"]),
        (['"2024-01-02"', '""'], "string", ["2024-01-02", ""]),
        (['"2024-01-02"'], "date", [date(2024, 1, 2)]),
        (['"13/01/2024"'], "date", [date(2024, 1, 13)]),
        (["1.10", '"1"', "true", '{"a":[1]}'], "json", ["1.10", '"1"', "true", '{"a":[1]}']),
        (["{}"], "json", ["{}"]),
        (['{"a":1,"A":2}'], "json", ['{"a":1,"A":2}']),
        (["[]", "null", "[[1],null]"], "array<array<int64>>", [[], None, [[1], None]]),
        (['[1,"a"]'], "array<json>", [["1", '"a"']]),
        (
            ['{"a":0.5}', "null", '{"b":"2024-01-02"}'],
            "struct<a: decimal(18,1), b: date>",
            [{"a": D("0.5"), "b": None}, None, {"a": None, "b": date(2024, 1, 2)}],
        ),
    ],
)
def test_inferred_values(texts, type_, values):
    found = read_content("\n".join(f'{{"v":{text}}}' for text in texts), "f.jsonl")
    assert (found.types["v"], found.column("v"), found.bad) == (type_, values, [])


def test_a_field_of_the_last_record_is_a_column():
    found = read_content('{"a":1}\n' * 70_000 + '{"late":true}', "f.jsonl")
    assert (found.rows[0], found.rows[-1]) == ((1, None), (None, True))


def test_an_object_with_very_many_keys_is_json():
    record = {"v": {f"k{i}": i for i in range(limits.STRUCT_FIELDS + 1)}}
    assert json.loads(read_content(json.dumps(record), "f.json").rows[0][0]) == record["v"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"a":', "not JSON"),
        ("[1]", "not a JSON object"),
        ('{"a":1,"a":2}', "twice"),
        ('{"a":"\\ud800"}', "surrogate"),
        ('{"a":' + "[" * 40 + "]" * 40 + "}", "nested deeper"),
        ('{"a":' + "[" * 100_000, "nested deeper"),
    ],
    ids=lambda text: text[:16],
)
def test_an_unreadable_line_is_a_bad_record(line, reason):
    found = read_content(f'{{"a":1}}\n{line}\n{{"a":3}}', "f.jsonl")
    [bad] = found.bad
    assert (found.rows, bad.place, bad.record) == ([(1,), (3,)], "f.jsonl:2", {"_raw": line})
    assert reason in bad.reason


def test_bad_records_inside_an_array():
    found = read_content(
        '[{"a":"é"},\n{"a":1,"a":2},\nnull,\n'.encode() + b'{"a":"\xff"}]', "f.json"
    )
    assert found.rows == [("é",)]
    assert [bad.record["_raw"] for bad in found.bad] == ['{"a":1,"a":2}', "null", '{"a":"\\xff"}']


def test_a_declared_struct_drops_no_field():
    columns = {"v": t.List(t.Struct((("n", t.INT8),)))}
    values = [[{"n": "5"}], [{"n": 1}, {"n": 300}], [{"n": 1, "extra": 2}], "x"]
    found = read_content(json.dumps([{"v": v} for v in values]), "f.json", columns)
    assert found.rows == [([{"n": 5}],)]
    assert [bad.record["v"] for bad in found.bad] == values[1:]


def test_no_records_need_declared_columns():
    assert read_content("[]", "f.json", {"a": t.INT64}).types == {"a": "int64"}


@pytest.mark.parametrize(
    ("content", "code", "told"),
    [
        ('[{"a":1},\n{"a":2}', "SF548", "cut off"),
        ('[{"a":1},\n{"a":"x', "SF548", "f.json:2"),
        ('[{"a":1}\n{"a":2}]', "SF548", "f.json:2"),
        ("[" * 100_000, "SF549", "nested deeper"),
        ('{"id":1,"ID":2}', "SF543", "`id` and `ID`"),
        ('{"d":"01/02/2024"}', "SF546", "date_format"),
        ("[]", "SF542", "`columns`"),
    ],
    ids=lambda text: text[:16],
)
def test_a_fault_of_the_whole_file_is_named(content, code, told):
    with pytest.raises(StoreError) as raised:
        read_content(content, "f.json")
    assert raised.value.code == code
    assert told in str(raised.value)


@pytest.mark.parametrize(
    "line",
    [
        '{"v":{"a":1,"a":2}}',
        '{"v":[{"a":1,"\\u0061":2}]}',
        '{"v":"x","v":"\\u003a"}',
        '{"v":1} {"v":2}',
        '{"v":"a\tb"}',
        '{"v":"\\x"}',
        '{"v":01}',
        '{"v":1.}',
        '{"v":[1,]}',
    ],
)
def test_a_fault_is_found_among_many_sound_records(line):
    found = read_content('{"w":1}\n' * 100 + line + '\n{"w":2}' * 100, "f.jsonl")
    assert (len(found.rows), [bad.place for bad in found.bad]) == (200, ["f.jsonl:101"])


def test_values_that_only_some_writers_give():
    found = read_content(
        '{"a":NaN,"b":[-Infinity],"c":-0,"d":{ "x" : "\\u00e9" }}', "f.jsonl", {"d": t.STRING}
    )
    assert found.rows == [("NaN", ["-Infinity"], 0, '{"x":"é"}')]


def test_a_record_spread_over_lines():
    record = {"v": {"tags": ["a\nb", None], "n": 1}}
    assert read_content(json.dumps([record], indent=1), "f.json").rows == [(record["v"],)]


def test_a_string_of_spaces_among_dates_is_not_made_null():
    found = read_content('{"a": "2024-01-01"}\n{"a": " "}\n', "f.jsonl")
    assert found.column("a") == ["2024-01-01", " "]


def test_a_declared_field_that_no_record_has_is_null():
    columns = {"a": t.INT64, "coupon": t.STRING, "day": t.DATE, "tags": t.List(t.STRING)}
    sparse = read_content('{"a":1}', "f.jsonl", columns)
    assert (sparse.rows, sparse.warnings) == ([(1, None, None, None)], [])
    assert "no record has the declared field `coupon`, so it is NULL" in sparse.notes
    (warning,) = read_content('{"cupon":"x"}', "f.jsonl", {"coupon": t.STRING}).warnings
    assert (warning.code, "`cupon`" in warning.cause) == ("SF556", True)
    with pytest.raises(SchemaError, match="has no column `b`"):
        read_content('{"a":1}', "f.jsonl", {"b": t.Field("b", t.INT64, nullable=False)})


@pytest.mark.parametrize("blank", ["\\u00a0", "\u00a0", "\\f", "\\u0020"])
def test_a_blank_string_among_dates_is_not_null(blank):
    found = read_content(f'{{"v": "2024-01-31"}}\n{{"v": "{blank}"}}\n', "f.jsonl")
    assert found.column("v") == ["2024-01-31", json.loads(f'"{blank}"')]
