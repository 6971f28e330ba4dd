"""A password and OIDC in Chromium, behind a real TLS proxy."""

import shutil
import types

import httpx
import pytest
from playwright.sync_api import expect

from cavvy import feedback
from cavvy_dashboards.access import COOKIE
from tests.dashboards.browser import PATIENT, button, drawn, free_port, go_to, served, visit
from tests.dashboards.provider import SECRETS, provider
from tests.dashboards.proxy import tls_proxy
from tests.flows.waiting import until

PASSWORD = "correct horse"


@pytest.fixture(scope="module")
def running(sample_home, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("proxied"), free_port()
    home, clock = shutil.copytree(sample_home, folder / "home"), folder / "hours"
    clock.write_text("0")
    login = {"CAVVY_DASHBOARD_PASSWORD": PASSWORD, "CAVVY_DASHBOARD_USERS": "*@lab.example"}
    login |= {"HOURS_AHEAD": str(clock)}
    (folder / ".streamlit").mkdir()
    with provider() as accounts:
        secrets = SECRETS.format(site=f"https://127.0.0.1:{port}", provider=accounts.base)
        (folder / ".streamlit" / "secrets.toml").write_text(secrets)
        with (
            served(home, command=["tests.dashboards.hurried"], cwd=folder, **login) as behind,
            tls_proxy(folder, port, behind) as url,
        ):
            yield types.SimpleNamespace(url=url, home=home, clock=clock, accounts=accounts)


@pytest.fixture
def site(running, workspace, monkeypatch):
    monkeypatch.setenv("CAVVY_HOME", str(running.home))
    running.clock.write_text("0")
    return running


def sign_in(tab, name):
    tab.get_by_label("Your name").fill(name)
    tab.get_by_label("Password", exact=True).fill(PASSWORD)
    button(tab, "Sign in").click()


def is_there(tab, name):
    expect(tab.get_by_text(name, exact=True)).to_be_visible(**PATIENT)
    return drawn(tab)


def cookie(tab):
    [found] = [own for own in tab.context.cookies() if own["name"] == COOKIE]
    return found


def video(tab):
    return tab.locator("video").first.evaluate("video => video.src")


def status(url, cookie=""):
    options = {"cookies": {COOKIE: cookie}, "verify": False, "trust_env": False}
    return httpx.get(url, **options).status_code


def test_each_sign_in_has_a_name_and_a_new_cookie_which_guards_pages_and_videos(tab, site):
    tab.context.add_cookies([{"name": COOKIE, "value": "known-before", "url": site.url}])
    visit(tab, f"{site.url}/episodes?dataset=films")
    assert "films" not in tab.locator("body").inner_text()
    sign_in(tab, "  ")
    tab.get_by_text("Give your name").wait_for()
    sign_in(tab, "ada")
    source, first = video(is_there(tab, "ada")), cookie(tab)
    assert first["secure"] and first["httpOnly"] and first["sameSite"] == "Lax"
    assert [status(source, own) for own in (first["value"], "known-before", "")] == [200, 403, 403]
    button(tab, "Sign out").click()
    tab.get_by_text("Sign in to Cavvy").wait_for()
    assert status(source, first["value"]) == 403
    sign_in(tab, "bob")
    source = video(is_there(tab, "bob"))
    assert [status(source, own["value"]) for own in (cookie(tab), first)] == [200, 403]


def test_a_tab_left_open_answers_as_whoever_has_signed_in_since(chromium, tab, site):
    sign_in(visit(tab, f"{site.url}/feedback?datasets=films&kind=rating"), "cy")
    is_there(tab, "cy")
    with chromium.new_page() as other:
        button(visit(other, f"{site.url}/plugins"), "Sign out").click()
        sign_in(other, "dee")
        button(is_there(tab, "dee"), "Good").click()
    [record] = until(lambda: feedback.records(kind="rating"))
    assert record.rater == "dee"


def test_a_passwords_sign_in_ends_after_twelve_hours_and_says_so(tab, site):
    sign_in(visit(tab, f"{site.url}/feedback?datasets=films&kind=text"), "eli")
    source, own = video(is_there(tab, "eli")), cookie(tab)["value"]
    site.clock.write_text("11.9")
    assert status(source, own) == 200
    site.clock.write_text("12.1")
    assert status(source, own) == 403
    tab.get_by_text("Your sign-in has ended. An answer given after that was not saved").wait_for()
    sign_in(tab, "eli")
    assert is_there(tab, "eli").get_by_label("Comment").count() == 1


def test_oidc_admits_only_listed_accounts_and_for_twelve_hours(tab, site):
    site.accounts.email = "eve@other.example"
    button(visit(tab, site.url), "Sign in with your account").click()
    tab.get_by_text("not among the dashboard's users").wait_for()
    assert COOKIE not in [own["name"] for own in tab.context.cookies()]
    site.accounts.email = "ada@lab.example"
    button(tab, "Sign in with your account").click()
    source = video(go_to(is_there(tab, "ada@lab.example"), "Episodes"))
    assert [status(source, own) for own in (cookie(tab)["value"], "")] == [200, 403]

    site.clock.write_text("12.1")  # Streamlit's own cookie would last for 30 days.
    visit(tab, tab.url).get_by_text("Your sign-in has ended").wait_for()
    assert status(source, cookie(tab)["value"]) == 403
    site.clock.write_text("0")
    button(visit(tab, tab.url), "Sign out").click()
    tab.wait_for_url(f"{site.url}/")
    button(drawn(tab), "Sign in with your account").wait_for()
