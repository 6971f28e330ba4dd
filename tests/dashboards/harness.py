"""Pages in Streamlit's test harness."""

import json
from importlib.util import find_spec
from urllib.parse import parse_qs

import pyarrow
from streamlit.components.v2.component_manager import BidiComponentManager
from streamlit.testing.v1 import AppTest
from streamlit.util import calc_hash


def load_page(path, user=None, **query):
    """The page at an address, whatever it shows."""
    page = AppTest.from_file(find_spec("cavvy_dashboards.app").origin, default_timeout=120)
    page._bidi_component_manager = BidiComponentManager()  # Or it reads every package's metadata.
    page.user = user or {}
    return switch(page, path, **query)


def switch(page, path, **query):
    """Go to another address in the same tab."""
    page._page_hash = calc_hash(path)  # `switch_page` knows only pages that are files.
    page.query_params = query
    assert not page.run().exception
    return page


def open_page(path, **query):
    """The page at an address, which must show no error."""
    page = load_page(path, **query)
    assert not page.error, [own.value for own in page.code]
    return page


def chart(page, name):
    """A chart's data and specification."""
    [found] = [own for own in page.get("vega_lite_chart") if own.proto.alt == f"Chart: {name}"]
    data = pyarrow.ipc.open_stream(found.proto.data.data).read_pandas()
    return data, json.loads(found.proto.spec)


def links(page):
    """The selection of each link to another page, by its label."""
    return {own.label: parse_qs(own.proto.query_string) for own in page.page_link}


def texts(page):
    return [own.value for own in page.text]


def markdown(page):
    """All that Streamlit would read as Markdown."""
    kinds = ("markdown", "caption", "header", "error", "info", "warning")
    labelled = ("button", "download_button", "page_link", "link_button", "selectbox", "expander")
    found = [own.value for kind in kinds for own in getattr(page, kind)]
    return " ".join(found + [own.label for kind in labelled for own in getattr(page, kind)])
