import re
from pathlib import Path

import pytest

from tests.support.pages import DBT_HOW_TO, examples, run_page

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", *MANUAL, *sorted(ROOT.glob("skills/*/SKILL.md"))]
RUNNABLE = [page for page in PAGES if examples(page) and page != DBT_HOW_TO]


def name(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


@pytest.mark.parametrize("page", RUNNABLE, ids=name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("examples/*/README.md"))], ids=name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [name(page) for page in MANUAL if f"docs/{name(page)}" not in readme] == []


def test_every_error_code_is_documented_once():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    documented = re.findall(
        r"^\| (SF\d{3})", (ROOT / "docs" / "errors.md").read_text(), re.MULTILINE
    )
    assert sorted(documented) == sorted(set(re.findall(r'"(SF\d{3})"', source)))
