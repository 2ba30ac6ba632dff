import io
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal as D

import openpyxl
import pytest
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from sureflow.errors import StoreError
from tests.support.files import read_content


def workbook(formats=None, epoch=WINDOWS_EPOCH, **sheets):
    book = openpyxl.Workbook()
    book.epoch = epoch
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    for cell, number_format in (formats or {}).items():
        book.worksheets[0][cell].number_format = number_format
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def test_cells_keep_their_values():
    rows = [
        ["Orders"],
        [],
        [None, "price", "day", "at", "paid", "zip", "code"],
        [None, 1.234, date(2024, 1, 2), datetime(2024, 1, 2), True, "007", 501],
        [],
        [None, 2, None, datetime(2024, 1, 2, 3, 4, 5), False, 12],
        [None, 3, None, None, None, None, None, "stray"],
    ]
    found = read_content(workbook({"G4": "00000"}, data=rows, empty=[]), "f.xlsx")
    assert found.rows == [
        (D("1.234"), date(2024, 1, 2), datetime(2024, 1, 2), True, "007", "00501"),
        (2, None, datetime(2024, 1, 2, 3, 4, 5), False, "12", None),
    ]
    assert found.places == ["f.xlsx:4", "f.xlsx:6"]
    assert [bad.place for bad in found.bad] == ["f.xlsx:7"]


def test_a_number_cell_is_never_read_as_thousands():
    content = workbook(data=[["v"], [1.234], ["2,5"]])
    assert read_content(content, "f.xlsx").column("v") == ["1.234", "2,5"]
    assert read_content(content, "f.xlsx", decimal=",").column("v") == [D("1.234"), D("2.5")]


def test_one_of_several_sheets_must_be_chosen():
    content = workbook(old=[["a"], [1]], new=[["a"], [2]])
    with pytest.raises(StoreError, match=r"(?s)several sheets.*`sheet`.*`old`, `new`"):
        read_content(content, "f.xlsx")
    with pytest.raises(StoreError, match="did you mean `new`"):
        read_content(content, "f.xlsx", sheet="neww")
    assert read_content(content, "f.xlsx", sheet="new").rows == [(2,)]
    assert read_content(content, "f.xlsx", sheet=1).rows == [(1,)]


def test_a_formula_without_a_result_is_not_null():
    with pytest.raises(StoreError, match="B2 has no saved result"):
        read_content(workbook(data=[["a", "b"], [1, "=A2*2"]]), "f.xlsx")


def test_a_workbook_that_is_cut_off():
    with pytest.raises(StoreError, match="as an xlsx workbook"):
        read_content(workbook(data=[["a"], [1]])[:-100], "f.xlsx")


def test_a_read_me_sheet_is_passed_over():
    content = workbook(about=[["Made on Monday"]], data=[["k", "v"], ["a", "1.234,50"]])
    found = read_content(content, "f.xlsx")
    assert (found.rows, found.notes[0]) == ([("a", D("1234.5"))], "sheet 'data'")


def test_text_with_a_point_beside_decimal_commas():
    content = workbook(data=[["price", "n"], ["19,99", "1.500"], ["1.234,5", 3]])
    with pytest.raises(StoreError, match=r"(?s)`n` are ambiguous.*'1\.500'.*`decimal"):
        read_content(content, "f.xlsx")
    assert read_content(content, "f.xlsx", decimal=",").column("n") == [1500, 3]
    assert "'1.500'" in read_content(workbook(data=[["n"], ["1.500"]]), "f.xlsx").warnings[0].cause
    assert not read_content(workbook(data=[["n"], [1.501]]), "f.xlsx").warnings


def test_a_number_cell_does_not_say_how_text_with_a_comma_is_meant():
    content = workbook(data=[["n"], ["1,500"], [2.5]])
    assert "'1,500'" in read_content(content, "f.xlsx").warnings[0].cause
    assert read_content(content, "f.xlsx", decimal=",").column("n") == [1.5, 2.5]


def test_a_sheet_without_a_header_or_without_its_last_name():
    content = workbook(data=[[1, "x"], [2]])
    assert read_content(content, "f.xlsx", header=False).rows == [(1, "x"), (2, None)]
    content = workbook(data=[["a", "b"], [1, 2, "x"], [3, 4, "y"]])
    assert read_content(content, "f.xlsx").column("column3") == ["x", "y"]
    assert "`column3`" in read_content(content, "f.xlsx").warnings[0].cause


def with_other_part_names(content):
    def renamed(text):
        for usual in (b"styles.xml", b"sharedStrings.xml", b"worksheets/", b"workbook.xml"):
            text = text.replace(usual, b"my" + usual.upper().replace(b".XML", b".xml"))
        return text

    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(saved := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            new.writestr(renamed(name.encode()).decode(), renamed(old.read(name)))
    return saved.getvalue()


def test_parts_of_a_workbook_may_have_any_names():
    content = with_other_part_names(workbook(data=[["k", "day"], ["x", date(2024, 1, 2)]]))
    assert read_content(content, "f.xlsx").rows == [("x", date(2024, 1, 2))]
    with pytest.raises(StoreError, match="no saved result"):
        read_content(with_other_part_names(workbook(data=[["a"], ["=1"]])), "f.xlsx")


@pytest.mark.parametrize(("format_", "codes"), [("yyyy-mm-dd", ["SF557"]), ("General", [])])
def test_a_number_too_large_for_its_date_format_is_a_warning(format_, codes):
    rows = [["k", "v"], ["a", 20240131], ["b", "#VALUE!"]]
    read = read_content(workbook({"B2": format_}, data=rows), "f.xlsx")
    assert [each.code for each in read.warnings] == codes


def edited(content, changes):
    """The workbook with these pieces of its XML replaced."""
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(saved := io.BytesIO(), "w") as new,
    ):
        parts = {name: old.read(name).decode() for name in old.namelist()}
        for before, after in changes.items():
            assert any(before in text for text in parts.values())
            parts = {name: text.replace(before, after) for name, text in parts.items()}
        for name, text in parts.items():
            new.writestr(name, text)
    return saved.getvalue()


def with_rows(xml, shared=""):
    """A sheet with the columns `k` and `v`, whose records are this XML."""
    changes = {"</sheetData>": xml + "</sheetData>"}
    if shared:
        changes["</Types>"] = (
            f'<Override PartName="/xl/texts.xml" ContentType="{SHARED_STRINGS}"/></Types>'
        )
    content = edited(workbook(data=[["k", "v"]]), changes)
    with zipfile.ZipFile(saved := io.BytesIO(content), "a") as archive:
        archive.writestr("xl/texts.xml", f'<sst xmlns="{SHEET_MAIN_NS}">{shared}</sst>')
    return saved.getvalue()


def records(*cells):
    return "".join(f"<row><c><v>1</v></c>{cell}</row>" for cell in cells)


@pytest.mark.parametrize(
    ("saved", "text"),
    [
        ("a_x000D_b", "a\rb"),
        ("_x005F_x000D_", "_x000D_"),
        ("First_x005F_x0020_Name", "First_x0020_Name"),
        ("ax005F_b", "ax005F_b"),
        ("_xD83D__xde00_ a_x00A0_b", "😀 a\u00a0b"),
        ("_xD83D_", "_xD83D_"),
    ],
)
def test_escapes_mean_the_same_in_each_kind_of_text_cell(saved, text):
    rows = records(
        '<c t="s"><v>0</v></c>',
        f'<c t="inlineStr"><is><r><t>{saved}</t></r><rPh><t>reading</t></rPh></is></c>',
        f'<c t="str"><f>A1</f><v>{saved}</v></c>',
        f'<c t="inlineStr"><v>{saved}</v></c>',
    )
    content = with_rows(rows, shared=f"<si><t>{saved}</t></si>")
    assert read_content(content, "f.xlsx").column("v") == [text] * 4


@pytest.mark.parametrize(
    ("format_", "value"),
    [
        *((each, 45322) for each in ("#,##0.00 USD", "CHF 0.00", "0 km", "Standard", "0*s")),
        *((each, date(2024, 1, 31)) for each in ('"a;b" d.m.yy', "yyyy-mm-01", 'd "h" mmm')),
        *((each, datetime(2024, 1, 31)) for each in ("d/m h:mm:ss.000", "d/m h:00")),
    ],
)
def test_only_a_date_format_makes_a_number_a_date(format_, value):
    content = workbook({"B2": format_}, data=[["k", "v"], ["a", 45322]])
    assert read_content(content, "f.xlsx").column("v") == [value]


@pytest.mark.parametrize("number", [27, 31, 57, 81])
def test_the_built_in_date_formats_of_asian_versions(number):
    content = workbook({"B2": "mm-dd-yy"}, data=[["k", "v"], ["a", 45322]])
    content = edited(content, {'numFmtId="14"': f'numFmtId="{number}"'})
    assert read_content(content, "f.xlsx").column("v") == [date(2024, 1, 31)]


@pytest.mark.parametrize(
    ("saved", "value"),
    [
        ("2024-01-31T00:00:00.000Z", date(2024, 1, 31)),
        ("2024-01-31T10:00:00.123999", datetime(2024, 1, 31, 10, 0, 0, 123999)),
        ("2024-01-31T00:00:00+02:00", datetime(2024, 1, 30, 22, tzinfo=UTC)),
    ],
)
def test_a_date_that_is_saved_in_iso_8601(saved, value):
    content = with_rows(records(f'<c t="d"><v>{saved}</v></c>'))
    assert read_content(content, "f.xlsx").column("v") == [value]


def test_no_cell_is_lost_by_its_place_in_the_file():
    row = '<row r="2"><c r="B2"><v>5</v></c><c r="A2"><v>4</v></c></row>'
    assert read_content(with_rows(row), "f.xlsx").rows == [(4, 5)]
    with pytest.raises(StoreError, match="row 2 is saved after row 2"):
        read_content(with_rows(row * 2), "f.xlsx")
    with pytest.raises(StoreError, match="A2 is saved with two values"):
        read_content(with_rows(row.replace("B2", "A2")), "f.xlsx")


@pytest.mark.parametrize(
    ("results", "flag", "codes"),
    [
        ("00", "1", ["SF557"]),
        ("07", "1", []),
        ("00", "0", []),
        (["0.0", "0.0"], "1", ["SF557"]),
        (["0.0", "0.0"], "0", ["SF557"]),
        (["0.0", "7.0"], "0", []),
    ],
)
def test_zeros_that_stand_in_for_results_are_a_warning(results, flag, codes):
    rows = records(*(f"<c><f>A2*5</f><v>{result}</v></c>" for result in results))
    content = edited(with_rows(rows), {'fullCalcOnLoad="1"': f'fullCalcOnLoad="{flag}"'})
    assert [each.code for each in read_content(content, "f.xlsx").warnings] == codes


def test_a_text_formula_without_a_result_is_not_empty_text():
    content = with_rows(records('<c t="str"><f>""</f><v/></c>'))
    assert read_content(content, "f.xlsx").rows == [(1, None)]
    with pytest.raises(StoreError, match="B2 has no saved result"):
        read_content(edited(content, {"<v/>": ""}), "f.xlsx")


def test_a_column_of_zeros_beside_calculated_formulas_is_no_warning():
    row = "<row><c><f>1+1</f><v>2.0</v></c><c><f>A2*0</f><v>0.0</v></c></row>"
    read = read_content(edited(with_rows(row), {'fullCalcOnLoad="1"': ""}), "f.xlsx")
    assert (read.rows, list(read.warnings)) == ([(2, 0)], [])


@pytest.mark.parametrize(("marker", "codes"), [('vm="1"', ["SF557"]), ("", [])])
def test_a_picture_or_linked_value_in_a_cell_is_a_warning(marker, codes):
    content = with_rows(records(f'<c t="e" {marker}><v>#VALUE!</v></c>'))
    assert [each.code for each in read_content(content, "f.xlsx").warnings] == codes


@pytest.mark.parametrize(
    ("format_", "number", "value"),
    [
        ('[=0]"";yyyy-mm-dd', 45322, date(2024, 1, 31)),
        ('[=0]"-";h:mm', 0, time(0)),
        ("[<1]h:mm;0.00", 0.5, time(12)),
        ("[<1]h:mm;0.00", 45322, 45322),
        ("[<10000]0;d.m.yy", 45322, date(2024, 1, 31)),
        ("[<10000]0;d.m.yy", 2024, 2024),
        ("[<0.04]mm:ss;[h]:mm", 1.25, "1 day, 6:00:00"),
        ('[$-411]ggge"年"', 45322, date(2024, 1, 31)),
        ("aaa", 45322, date(2024, 1, 31)),
        ("General;[Red]-General", 45322, 45322),
        (";;;", 45322, 45322),
    ],
)
def test_the_section_of_a_format_that_applies_tells_the_kind_of_value(format_, number, value):
    content = workbook({"B2": format_}, data=[["k", "v"], ["a", number]])
    assert read_content(content, "f.xlsx").column("v") == [value]


@pytest.mark.parametrize(
    ("format_", "number", "value"),
    [
        ("h:mm", -0.25, "-1 day, 18:00:00"),
        ("[h]:mm", -0.25, "-1 day, 18:00:00"),
        ("h:mm", 0.25, time(6)),
        ("mm:ss", 0.25, time(6)),
        ("yyyy-mm-dd", 0, date(1904, 1, 1)),
        ("yyyy-mm-dd h:mm", 0.25, datetime(1904, 1, 1, 6)),
    ],
)
def test_the_1904_system_has_negative_times_and_a_day_0(format_, number, value):
    content = workbook({"B2": format_}, MAC_EPOCH, data=[["k", "v"], ["a", number]])
    assert read_content(content, "f.xlsx").column("v") == [value]


@pytest.mark.parametrize(
    ("formula", "codes"),
    [("SUBTOTAL(109,[v])", ["SF557"]), ("SUM(B2:B2)", ["SF557"]), ("SUM(C3:D3)", [])],
)
def test_a_total_with_a_result_hides_no_zeros_above_it(formula, codes):
    rows = records("<c><f>A2*5</f><v>0</v></c>", f"<c><f>{formula}</f><v>5</v></c>")
    assert [each.code for each in read_content(with_rows(rows), "f.xlsx").warnings] == codes
