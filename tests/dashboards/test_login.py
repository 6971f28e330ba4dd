"""Who is let in. The browser's side of this is in test_browser.py."""

import types

import pytest

from cavvy import InputError
from cavvy_dashboards import access
from cavvy_dashboards.pages import BUILT_IN
from tests.dashboards.browser import free_port
from tests.dashboards.harness import load_page, texts

PASSWORD = "correct hörse"


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only by sleeping."""
    now = [1000.0]
    fake = types.SimpleNamespace(
        monotonic=lambda: now[0], sleep=lambda s: now.append(now.pop() + s)
    )
    monkeypatch.setattr(access, "time", fake)
    monkeypatch.setattr(access, "_failures", {})
    return fake


def sign_in(page, password):
    page.text_input("name").set_value("Ada")
    page.text_input("password").set_value(password)
    return page.button[0].click().run()


@pytest.mark.parametrize("path", BUILT_IN)
def test_every_page_asks_for_the_password_first(path, filled, monkeypatch):
    monkeypatch.setenv(access.PASSWORD, PASSWORD)
    page = load_page(path)
    assert [own.value for own in page.header] == ["Sign in to Cavvy"]
    assert not (page.dataframe or page.selectbox or page.text or page.code)


def test_only_the_right_password_leads_on_to_the_shared_view(filled, tmp_path, monkeypatch, clock):
    (tmp_path / "secret").write_text(f"{PASSWORD}\r\n", "utf-8-sig")
    monkeypatch.setenv(access.PASSWORD_FILE, str(tmp_path / "secret"))
    page = sign_in(load_page("run", run="fast"), "correct horse")
    assert page.error[0].value == "That is not the password." and not page.selectbox
    sign_in(page, PASSWORD)
    assert page.selectbox("run").value == "fast" and "Ada" in texts(page)
    assert not load_page("run", run="fast").selectbox
    clock.sleep(13 * 3600)
    assert page.run().header[0].value == "Sign in to Cavvy"


def test_retries_slow_down_for_one_client_and_not_for_another(clock):
    guesses, end = 0, clock.monotonic() + 3600
    while clock.monotonic() < end:
        with pytest.raises(InputError) as refusal:
            access.check_password("guess", PASSWORD, "one")
        guesses += "not the password" in str(refusal.value)
        clock.sleep(1)
    assert 10 < guesses < 25
    with pytest.raises(InputError, match="Too many attempts"):
        access.check_password(PASSWORD, PASSWORD, "one")
    access.check_password(PASSWORD, PASSWORD, "other")


@pytest.mark.parametrize("contents", ["", "\n", "short", " " * 20, "two lines\nof text", None])
def test_an_unusable_password_file_never_means_no_password(contents, tmp_path, monkeypatch):
    if contents is not None:
        (tmp_path / "secret").write_text(contents)
    monkeypatch.setenv(access.PASSWORD_FILE, str(tmp_path / "secret"))
    with pytest.raises(InputError, match=r"(?i)password"):
        access.require_login("127.0.0.1")


def test_a_password_file_may_be_utf_16(tmp_path, monkeypatch):
    (tmp_path / "secret").write_text(f"{PASSWORD}\r\n", "utf-16")
    monkeypatch.setenv(access.PASSWORD_FILE, str(tmp_path / "secret"))
    assert access.Login.current().password == PASSWORD


def test_only_loopback_goes_without_a_login():
    for host in ("127.0.0.1", "127.8.0.1", "::1", "::ffff:127.0.0.1", "localhost"):
        assert not access.require_login(host).is_required
    for host in ("0.0.0.0", "::", "", None, "192.0.2.1", "localhost.example", "127.0.0.1.example"):
        with pytest.raises(InputError, match="needs a login"):
            access.require_login(host)


def test_the_list_of_users_takes_only_verified_addresses_that_match():
    login = access.Login(None, [None], ["*@lab.example"])
    assert login.allows({"email": "Ada@Lab.example"})
    assert not login.allows({"email": "ada@lab.example.org"}) and not login.allows({"sub": "ada"})
    assert not login.allows({"email": "ada@lab.example", "email_verified": False})


def test_the_command_refuses_another_address_without_a_login(cavvy):
    outcome = cavvy("dashboard", "--host", "0.0.0.0", "--port", free_port())
    assert outcome.status == 2 and access.PASSWORD in outcome.err and "Traceback" not in outcome.err
