"""The manual keeps up with the code."""

import re
import runpy

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_reference_of_settings_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "configuration.py"))["page"]()
    stored = (ROOT / "docs" / "configuration.md").read_text()
    assert stored == page + "\n", "run: python docs/configuration.py > docs/configuration.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]
            assert anchor in anchors, f"{name}#{anchor}"
