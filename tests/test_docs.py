"""The generated pages are current, and no link is dead. Run as a script, it writes the pages."""

import re

import pytest

from tests import schema
from tests.generated_docs import BLOCK, refreshed
from tests.jobs import ROOT
from zerowatch._output.pages import all_pages

DOCS = ROOT / "docs"
GENERATED = sorted([*DOCS.glob("symptoms/*.md"), *DOCS.glob("causes/*.md"), *DOCS.glob("rules.md")])


def test_generated_pages_are_current():
    on_disk = {path.relative_to(DOCS).as_posix(): path.read_text() for path in GENERATED}
    assert on_disk == all_pages(), "run `make docs`"


def test_generated_tables_and_the_schema_are_current():
    pages = [page.read_text() for page in DOCS.glob("*.md")]
    assert sum(len(BLOCK.findall(page)) for page in pages) == 3
    assert list(map(refreshed, pages)) == pages and schema.PATH.read_text() == schema.generated(), "run `make docs`"


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *DOCS.glob("*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


if __name__ == "__main__":
    schema.PATH.write_text(schema.generated())
    for path in DOCS.glob("*.md"):
        path.write_text(refreshed(path.read_text()))
    for path in GENERATED:
        path.unlink()
    for name, text in all_pages().items():
        (DOCS / name).parent.mkdir(exist_ok=True)
        (DOCS / name).write_text(text)
