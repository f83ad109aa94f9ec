"""The README's and the manual's examples run, and print what the pages say."""

import doctest
import re
import runpy
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import pacopp_stats

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_prints_what_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    # A closing fence would otherwise be read as part of the expected output.
    text = re.sub(r"^```.*$", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
    examples = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    outcome = doctest.DocTestRunner(
        optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    ).run(examples)
    plt.close("all")
    assert outcome.failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_links_only_to_files_that_exist(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    members = [name for name in dir(pacopp_stats.PacoppResult) if not name.startswith("_")]
    names = [*pacopp_stats.__all__, *pacopp_stats.paper.__all__, *members]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []


def test_the_quickstart_plans_more_visits_for_sicker_people(capsys):
    ceilings = runpy.run_path(str(ROOT / "vignettes" / "quickstart.py"))["people"]["ceiling"]
    assert 0 < ceilings[0] < ceilings[1] < ceilings[2] < 30
    assert "With 95% confidence" in capsys.readouterr().out
