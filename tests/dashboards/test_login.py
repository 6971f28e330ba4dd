"""Who is let in. The browser's side of this is in test_signing_in.py."""

import re
import types

import pytest

from cavvy import InputError
from cavvy_dashboards import access, login as signing_in
from cavvy_dashboards.pages import BUILT_IN
from tests.dashboards.harness import load_page, texts
from tests.dashboards.provider import SECRETS
from tests.servers import free_port

PASSWORD = "correct hörse"


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only by sleeping."""
    now = [1000.0]
    fake = types.SimpleNamespace(
        time=lambda: now[0], monotonic=lambda: now[0], sleep=lambda s: now.append(now.pop() + s)
    )
    monkeypatch.setattr(access, "time", fake)
    monkeypatch.setattr(access, "_failures", {})
    return fake


def sign_in(page, password, name="Ada"):
    """The ticket that the form gives, if it gives one."""
    page.text_input("name").set_value(name)
    page.text_input("password").set_value(password)
    scripts = [own.proto.body for own in page.button[0].click().run().get("html")]
    return next(iter(re.findall(r'cavvySignIn\(".*", "(.*)"\)', "".join(scripts))), None)


@pytest.mark.parametrize("path", BUILT_IN)
def test_every_page_asks_for_the_password_first(path, filled, monkeypatch):
    monkeypatch.setenv(access.PASSWORD, PASSWORD)
    page = load_page(path)
    assert [own.value for own in page.header] == ["Sign in to Cavvy"]
    assert not (page.dataframe or page.selectbox or page.text or page.code)


def test_only_the_right_password_leads_on_to_the_shared_view(filled, tmp_path, monkeypatch, clock):
    (tmp_path / "secret").write_text(f"{PASSWORD}\r\n", "utf-8-sig")
    monkeypatch.setenv(access.PASSWORD_FILE, str(tmp_path / "secret"))
    page = load_page("run", run="fast")
    assert not sign_in(page, "correct horse") and page.error[0].value == "That is not the password."
    browser = access.admit(sign_in(page, PASSWORD))
    assert not load_page("run", run="fast").selectbox
    monkeypatch.setattr(signing_in, "_browser", lambda: browser)
    assert page.run().selectbox("run").value == "fast" and "Ada" in texts(page)


@pytest.mark.parametrize("name", ["", " \t", "\x07"])
def test_nobody_signs_in_without_a_name(name, monkeypatch):
    monkeypatch.setenv(access.PASSWORD, PASSWORD)
    page = load_page("runs")
    assert not sign_in(page, PASSWORD, name) and "Give your name" in page.error[0].value


def test_a_ticket_serves_once_and_only_at_once(clock):
    first, second = access.issue_ticket("ada"), access.issue_ticket("ada")
    assert access.name_of(first) is None and access.name_of(access.admit(first)) == "ada"
    clock.sleep(61)
    assert [access.admit(own) for own in (first, second, "")] == [None] * 3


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


def test_oidc_without_a_list_of_users_does_not_start_and_a_star_admits_all(
    cavvy, tmp_path, monkeypatch
):
    (tmp_path / ".streamlit").mkdir()
    secrets = SECRETS.format(site="http://127.0.0.1", provider="http://127.0.0.1")
    (tmp_path / ".streamlit" / "secrets.toml").write_text(secrets)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(access.USERS, " , ")
    outcome = cavvy("dashboard", "--port", free_port())
    assert outcome.status == 2 and f"OIDC needs {access.USERS}" in outcome.err
    assert access.Login(None, [None], ["*"]).allows({"sub": "without an address"})


def test_the_command_refuses_another_address_without_a_login(cavvy):
    outcome = cavvy("dashboard", "--host", "0.0.0.0", "--port", free_port())
    assert outcome.status == 2 and access.PASSWORD in outcome.err and "Traceback" not in outcome.err
