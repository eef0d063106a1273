"""Nothing is shown or done without a login, nor for another site."""

import json
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.page.browsing import button, log_in, rows
from tests.page.machines import Machine, unique


def test_the_link_of_ui_works_once_and_logging_out_ends_it(profile, tmp_path):
    with closing(Machine(tmp_path)) as machine, machine.serving("ui", "--no-open") as link:
        first, second = (profile(link.partition("/#")[0]) for _ in range(2))
        first.page.goto(link)
        expect(first.page.get_by_text("No runs yet")).to_be_visible()
        assert first.page.url == f"{first.origin}/"

        second.expecting(401)
        second.page.goto(link)
        expect(second.page.get_by_role("alert")).to_contain_text("A link works once")

        first.expecting(401)
        button(first.page, "Log out").click()
        expect(first.page.get_by_label("Token")).to_be_focused()
        assert first.page.evaluate("localStorage.length") == 0
        assert first.context.cookies() == []


@pytest.mark.parametrize("kept", [None, "cookies", "origins"], ids=["nothing", "the cookie", "the key"])
def test_a_run_is_not_shown_with_less_than_the_whole_login(own, profile, kept):
    run = own.run("echo private-output")
    stranger = profile(own.origin, storage_state={kept: own.login[kept]} if kept else None)
    stranger.expecting(401)
    stranger.page.goto(f"/runs/{run}")
    expect(stranger.page.get_by_role("heading", name="Log in")).to_be_visible()
    assert "private-output" not in stranger.page.content()
    assert stranger.page.evaluate("path => fetch(path).then(it => it.status)", f"/api/runs/{run}") == 401


def test_a_wrong_token_is_refused_and_a_revoked_one_loses_its_live_list(team, profile):
    name = unique("guest")
    guest = profile(team.origin)
    guest.expecting(401)
    page = guest.page
    team.member("laptop").run("true")
    page.goto("/")
    log_in(page, "no-such-token")
    expect(page.get_by_role("alert")).to_contain_text("does not know this token")
    log_in(page, team.token(name))
    expect(rows(page).first).to_be_visible()

    team.server.cli("token", "revoke", name)
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
    expect(rows(page)).to_have_count(0)


def test_the_list_says_when_the_server_is_away_and_carries_on_after_it(profile, tmp_path):
    with closing(Machine(tmp_path)) as server:
        token = server.cli("token", "create", "wall", "--role", "viewer").strip()
        with server.serving("serve", "--port", 0) as origin:
            wall = profile(origin)
            wall.expecting("net", 503)
            wall.page.goto("/")
            log_in(wall.page, token)
            expect(wall.page.get_by_text("Live", exact=True)).to_be_visible()
        expect(wall.page.get_by_text("Reconnecting…")).to_be_visible()
        with server.serving("serve", "--port", origin.rpartition(":")[2]):
            expect(wall.page.get_by_text("Live", exact=True)).to_be_visible()
        wall.page.get_by_role("link", name="Plugins").click()
        expect(wall.page.get_by_role("alert")).to_contain_text("The server doesn't answer.")
        expect(button(wall.page, "Try again")).to_be_visible()


@pytest.fixture
def other_site(tmp_path):
    """Another port of the same host, which is sent the login's cookie."""
    (tmp_path / "index.html").write_text(
        "<form method=post enctype=text/plain><input></form><iframe></iframe>"
    )
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.parametrize("kind", ["ui", "team"])
def test_another_site_cannot_add_a_hook_read_runs_or_frame_the_page(request, other_site, kind):
    if kind == "ui":
        page, own = request.getfixturevalue("page"), request.getfixturevalue("own")
        origin, query = own.origin, f"?project={own.project.root}"
        page.goto("/?view=hooks")
    else:
        origin, query = request.getfixturevalue("team").origin, ""
        page = request.getfixturevalue("visit")("lead", "/?view=hooks")
    target = f"{origin}/api/hooks{query}"
    body = json.dumps({"event": "Stop", "command": "echo planted", "description": "="})
    other = page.context.new_page()
    other.goto(other_site)

    send = """([url, options]) =>
        fetch(url, {credentials: 'include', ...options}).then(it => it.type, () => 'failed')"""
    as_json = {"method": "POST", "body": body, "headers": {"Content-Type": "application/json"}}
    assert other.evaluate(send, [f"{origin}/api/runs", {}]) == "failed"
    assert other.evaluate(send, [target, as_json]) == "failed"
    assert other.evaluate(send, [target, {"method": "POST", "body": body, "mode": "no-cors"}]) == "failed"

    with other.expect_console_message(lambda message: "frame-ancestors" in message.text):
        other.evaluate("url => document.querySelector('iframe').src = url", origin)

    submit = """([action, name, value]) => {
        Object.assign(document.forms[0][0], {name, value});
        Object.assign(document.forms[0], {action}).submit();
    }"""
    with other.expect_response(lambda response: "/api/hooks" in response.url) as answer:
        other.evaluate(submit, [target, *body.split("=")])
    assert answer.value.status == 403
    assert "sandboxer-" in answer.value.request.all_headers()["cookie"]

    page.reload()
    expect(page.get_by_role("table").or_(page.get_by_text("No hooks"))).to_be_visible()
    expect(page.get_by_text("planted")).to_have_count(0)
