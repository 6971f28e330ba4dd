import pytest

from cavvy.registry.listing import list_plugins
from cavvy.specs.catalog import quick_jobs
from tests.manual.pages import ROOT, name_of, spans
from tests.manual.reference import GENERATED


@pytest.mark.parametrize("page", GENERATED, ids=name_of)
def test_a_reference_page_is_current(page):
    assert page.read_text() == GENERATED[page](), "Run: make reference"


def test_the_reference_leaves_no_key_out_and_explains_each():
    options = {key: own for job in quick_jobs() for key, own in job.spec.model_fields.items()}
    assert options.keys() <= set(spans(ROOT / "docs/options.md"))
    settings = [own for plugin in list_plugins().plugins for own in plugin.settings]
    listed = {span.rpartition(".")[2] for span in spans(ROOT / "docs/settings.md")}
    assert {own.name for own in settings} <= listed
    assert all(own.description for own in [*options.values(), *settings])
