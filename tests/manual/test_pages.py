"""Every command and every piece of code in the manual, taken from the pages themselves."""

import pytest

from tests.manual import commands
from tests.manual.pages import PAGES, blocks, name_of

TOPICS = [page for page in PAGES if page.parent.name != "plugins" and blocks(page)]


@pytest.mark.parametrize(
    "program", [pytest.param(blocks(page), id=name_of(page)) for page in TOPICS], indirect=True
)
def test_a_page_works_from_top_to_bottom(program, run_blocks):
    run_blocks(program)


def test_each_reason_not_to_run_a_command_is_needed():
    shell = [block.text for page in PAGES for block in blocks(page) if block.language == "bash"]
    reasons = {commands.why_only_parsed(line) for text in shell for line in commands.lines(text)}
    assert reasons == {None, *commands.ONLY_PARSED}


@pytest.mark.parametrize(
    "block",
    [
        "```bash\ncavvy train ppo CartPole-v1 --set gama=0.9\n```",
        "```bash\ncavvy dashboard --prot 9000\n```",
        "```bash\nmake dmeo\n```",
        "```bash\npip install '.[zooo]'\n```",
        "```bash\nunheard-of\n```",
        "```python\nimport cavvy\ncavvy.trian\n```",
        "```yaml\nstages: {one: {job: train}}\n```",
        "```\ncavvy runs\n```",
    ],
)
def test_a_page_that_is_wrong_fails(block, follow, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.manual.pages.ROOT", tmp_path)
    page = tmp_path / "wrong.md"
    page.write_text(block)
    with pytest.raises(Exception, match=r"wrong\.md, line 1"):
        follow(page)
