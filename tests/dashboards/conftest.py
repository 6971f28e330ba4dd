import shutil

import pytest

from tests.dashboards import browser, sample


@pytest.fixture(autouse=True)
def no_login(monkeypatch):
    for name in ("PASSWORD", "PASSWORD_FILE", "USERS"):
        monkeypatch.delenv(f"CAVVY_DASHBOARD_{name}", raising=False)


@pytest.fixture(scope="session")
def sample_home(tmp_path_factory):
    """The folder of a workspace with every kind of run. Tests must not change it."""
    home = tmp_path_factory.mktemp("sample")
    with sample.inside(home):
        sample.fill()
    return home


@pytest.fixture
def filled(sample_home, workspace):
    """The test's own workspace, as a copy of the sample."""
    return shutil.copytree(sample_home, workspace)


@pytest.fixture(scope="module")
def chromium():
    """For one module only, because Playwright keeps an event loop running in this thread."""
    if shutil.which("chromium") is None:
        pytest.skip("chromium is not on PATH")
    with browser.launched() as launched:
        yield launched


@pytest.fixture
def tab(chromium):
    chromium.clear_cookies()
    opened = chromium.new_page()
    yield opened
    opened.close()


@pytest.fixture
def address(server, workspace, monkeypatch):
    """Of the module's own `server`, whose workspace becomes the test's."""
    monkeypatch.setenv("CAVVY_HOME", str(server[0]))
    return server[1]
