"""What the manual names in its sentences exists: pages, commands, flags, extras and functions."""

import pytest

from tests.manual import commands
from tests.manual.names import exists, flags
from tests.manual.pages import PAGES, ROOT, anchors, links, name_of, spans


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_inline_code_names_what_exists(page):
    assert [span for span in spans(page) if not exists(span, page.name)] == []


@pytest.mark.parametrize(
    "span",
    [
        "cavvy trian ppo",
        "cavvy datasets mrege",
        "cavvy runs --seeds 4",
        "--sedes 4",
        "cavvy[zooo]",
        "CAVVY_HOUSE",
        "cavvy.trian",
        "cavvy.results.shwo(run)",
        "--wrapper cavvy.contracts:RewardTop",
    ],
)
def test_a_wrong_name_is_found(span):
    assert not exists(span, "training.md")


def test_the_lists_are_whole():
    listed = {(ROOT / link).resolve() for link in links(ROOT / "README.md")}
    assert set((ROOT / "docs").glob("*.md")) <= listed
    described = " ".join(spans(ROOT / "docs/command-line.md"))
    assert [own for own in flags() if own and f"cavvy {own[0]}" not in described] == []
    assert commands.extras() - {"dev"} <= set(spans(ROOT / "docs/install.md"))
