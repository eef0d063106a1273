"""One Chromium, one `sandboxer ui` and one team server, with real hooks, for all the page's tests."""

import os
import shutil
from contextlib import ExitStack, closing
from functools import cache
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.page.browsing import FLAGS, Profile
from tests.page.machines import Machine

MEMBERS = {"lead": "admin", "laptop": "member", "ci": "member", "wall": "viewer"}

expect.set_options(timeout=20_000)


# Playwright keeps an event loop running in this thread, which other tests could not live with.
@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture(scope="package")
def own(browser, tmp_path_factory):
    """A machine that runs `sandboxer ui`. Its link works once, so the login is kept."""
    with (
        closing(Machine(tmp_path_factory.mktemp("own"))) as machine,
        machine.serving("ui", "--no-open") as link,
    ):
        machine.origin = link.partition("/#")[0]
        with browser.new_context() as context:
            page = context.new_page()
            page.goto(link)
            expect(page.get_by_role("heading", name="Runs")).to_be_visible()
            machine.login = context.storage_state()
        yield machine


@pytest.fixture(scope="package")
def team(browser, tmp_path_factory):
    with ExitStack() as stack:

        def machine(name, **variables):
            return stack.enter_context(closing(Machine(tmp_path_factory.mktemp(name), **variables)))

        @cache
        def token(name, *options):
            role = MEMBERS.get(name, "admin")
            return server.cli("token", "create", name, "--role", role, *options).strip()

        @cache
        def member(name):
            return machine(name, SANDBOXER_SERVER=origin, SANDBOXER_TOKEN=token(name))

        server = machine("server")
        origin = stack.enter_context(server.serving("serve", "--port", 0))
        yield SimpleNamespace(origin=origin, server=server, token=token, member=member)


@pytest.fixture
def profile(browser):
    """Opens browser profiles. The test fails if a page logs an error or calls on another origin."""
    opened = []

    def open_profile(origin, **options):
        opened.append(Profile(browser, origin, **options))
        return opened[-1]

    yield open_profile
    for each in opened:
        each.context.close()
    assert [fault for each in opened for fault in each.faults] == []


@pytest.fixture
def user(own, profile):
    """A profile that is logged in to `sandboxer ui`."""
    return profile(own.origin, storage_state=own.login)


@pytest.fixture
def page(user):
    return user.page


@pytest.fixture
def visit(team, profile):
    """Opens an address of the team server as a member, through the login form."""

    def visit_as(name, path, *token_options):
        page = profile(team.origin).page
        page.goto(path)
        page.get_by_label("Token").fill(team.token(name, *token_options))
        page.keyboard.press("Enter")
        expect(page.get_by_role("banner")).to_contain_text(name)
        return page

    return visit_as
