"""Every route with no token, each role, and another project's token."""

import json
import subprocess
import time

import pytest
import urllib3

from sandboxer.server.app import ROUTERS
from tests.server.conftest import Member
from tests.support import SANDBOXER

PROJECT, OTHER = "routes", "elsewhere"
HERE = {"project": PROJECT}
COPY = {**HERE, "workspace": {"machine": "m", "top": "/w/app"}}
GRANT = {**HERE, "source": "user", "layer": {"limits": {"memory": "512m"}}}
RANKS = {"anyone": 0, "viewer": 1, "member": 2, "admin": 3}

# The least role; the status that it gets; what an administrator of another project gets; the body.
# "hidden" is a success that shows nothing of the project.
EXPECTED = {
    "GET /": ("anyone", 200, 200, None),
    "GET /runs/{run_id}": ("anyone", 200, "hidden", None),
    "GET /page/{name:path}": ("anyone", 404, 404, None),
    "GET /healthz": ("anyone", 200, 200, None),
    "POST /api/login": ("anyone", 401, 401, {"token": "wrong"}),
    "POST /api/logout": ("viewer", 200, 200, None),
    "GET /api/me": ("viewer", 200, "hidden", None),
    "GET /metrics": ("viewer", 200, "hidden", None),
    "GET /api/projects": ("viewer", 200, "hidden", None),
    "GET /api/events": ("viewer", 200, 200, None),
    "GET /api/runs": ("viewer", 200, "hidden", None),
    "GET /api/runs/feed": ("viewer", 200, "hidden", None),
    "GET /api/runs/{run_id}": ("viewer", 200, 404, None),
    "GET /api/runs/{run_id}/feed": ("viewer", 200, 404, None),
    "GET /api/runs/{run_id}/event": ("viewer", 200, 404, None),
    "GET /api/timings": ("viewer", 200, "hidden", None),
    "DELETE /api/runs/{run_id}/share": ("member", 200, 404, None),
    "PUT /api/runs/{run_id}/share": ("member", 200, 404, None),
    "POST /api/runs/{run_id}/replay": ("member", 200, 404, {"project": OTHER}),
    "POST /api/fire": ("member", 200, 403, {**HERE, "event": "Stop"}),
    "POST /api/briefings": ("member", 200, 403, {**HERE, "session_id": "s", "outline": {"api": "anthropic"}}),
    "POST /api/exec": ("member", 200, 403, {**HERE, "source": "project", "argv": ["true"]}),
    "POST /api/uploads": ("member", 200, 403, COPY),
    "POST /api/batches/{batch_id}/contents": ("member", 404, 403, COPY),
    "POST /api/batches/{batch_id}/receipt": ("member", 200, 403, COPY),
    "POST /api/rehearsals": ("member", 404, 403, {**HERE, "name": "none"}),
    "DELETE /api/requests/{key}": ("member", 200, 200, None),
    "POST /api/policy": ("member", 200, 403, {**HERE, "source": "project"}),
    "GET /api/policies": ("viewer", 200, 200, None),
    "GET /api/grants": ("viewer", 200, "hidden", None),
    "POST /api/grants/proposal": ("admin", 200, 403, GRANT),
    "POST /api/grants": ("admin", 200, 403, GRANT),
    "POST /api/grants/revocation": ("admin", 200, 403, GRANT),
    "GET /api/ceiling": ("viewer", 200, 200, None),
    "PUT /api/ceiling": ("admin", 200, 403, {}),
    "PUT /api/pause": ("member", 200, 200, {"seconds": 0}),
    "DELETE /api/pause": ("member", 200, 200, None),
    "GET /api/sandboxes": ("viewer", 200, "hidden", None),
    "GET /api/audit": ("admin", 200, 403, None),
    "GET /api/configuration": ("viewer", 200, "hidden", None),
    "GET /api/plugins": ("viewer", 200, "hidden", None),
    "GET /api/plugins/{name}": ("viewer", 404, 404, None),
    "GET /api/plugins/{name}/archive": ("viewer", 404, 404, None),
    "PUT /api/plugins/{name}": ("admin", 400, 403, {"digest": "", "record": {}, "archive": ""}),
    "PATCH /api/plugins/{name}": ("admin", 404, 403, {"enabled": False}),
    "DELETE /api/plugins/{name}": ("admin", 404, 403, None),
    "GET /api/hooks": ("viewer", 200, 200, None),
    "POST /api/hooks": ("admin", 400, 403, {"event": "Nothing", "command": "true"}),
    "PATCH /api/hooks/{hook_id}": ("admin", 404, 403, {"enabled": False}),
    "DELETE /api/hooks/{hook_id}": ("admin", 404, 403, None),
}
ROUTES = [f"{method} {it.path}" for router in ROUTERS for it in router.routes for method in it.methods]


@pytest.fixture(scope="module")
def cast(team, tmp_path_factory):
    """Tokens, and a shared run, a sandbox and a grant in the project."""
    owner = Member(tmp_path_factory.mktemp("owner"), team, "owner", "member", PROJECT, SANDBOXER_SHARE="1")
    run_id = owner.sh(f"echo {PROJECT}").id
    owner.close()
    tokens = {"member": owner.token, "viewer": team.token("v", "viewer"), "admin": team.token("a", "admin")}
    return tokens | {"stranger": team.token("s", "admin", [OTHER])}, run_id


def ask(team, route, token, run_id):
    method, path = route.split()
    values = {"run_id": run_id, "key": "k" * 16, "name": "none", "hook_id": "none", "batch_id": "0" * 32}
    path = path.replace(":path", "").format(**values) + "?source=user" * route.endswith("GET /api/grants")
    response = team.ask(method, path, token, EXPECTED[route][3], preload_content=False)
    body = next(response.stream(2**20)) if route.endswith("feed") else response.read()
    response.close()
    return response.status, body.decode()


def test_the_table_has_every_route(team):
    assert sorted(ROUTES) == sorted(EXPECTED)
    paths = team.ask("GET", "/openapi.json").json()["paths"]
    assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} <= EXPECTED.keys()


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_is_for_its_role_and_its_project(team, cast, route):
    (tokens, run_id), (least, status, for_stranger, _) = cast, EXPECTED[route]
    assert team.ask("POST", "/api/grants", tokens["admin"], GRANT).status == 200
    assert team.ask("PUT", f"/api/runs/{run_id}/share", tokens["member"]).status == 200
    for token in (None, "sbx_unknown"):
        assert ask(team, route, token, run_id)[0] == (status if least == "anyone" else 401)
    for role in ("viewer", "member", "admin"):
        assert ask(team, route, tokens[role], run_id)[0] == (
            status if RANKS[role] >= RANKS[least] else 403
        ), role
    got, body = ask(team, route, tokens["stranger"], run_id)
    assert got == (200 if for_stranger == "hidden" else for_stranger)
    assert for_stranger != "hidden" or not any(
        mark in body for mark in (run_id, f'"{PROJECT}"', f"echo {PROJECT}")
    )


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("PUT", "/api/pause", {"everyone": True}),
        ("DELETE", "/api/pause?everyone=true", None),
        ("POST", "/api/grants", {**GRANT, "project": OTHER, "everywhere": True}),
        ("POST", "/api/fire", {"event": "Stop"}),
    ],
)
def test_a_limited_administrator_cannot_reach_beyond_their_projects(team, cast, method, path, body):
    assert team.ask(method, path, cast[0]["stranger"], body).status == 403


def test_a_projects_grant_needs_its_hooks(team, cast):
    assert team.ask("POST", "/api/grants", cast[0]["admin"], {**GRANT, "source": "project"}).status == 400


def test_a_member_cannot_borrow_another_sources_sandbox(team, cast):
    assert (
        team.ask("POST", "/api/exec", cast[0]["member"], {"source": "user", "argv": ["true"]}).status == 403
    )


def test_tokens_are_hashed_and_end_by_expiry_or_revocation(team, project):
    variables = {"SANDBOXER_HOME": str(team.home)}
    made = project.cli(
        "token", "create", "Leaver", "--role", "viewer", "--project", "git@x.test:A/b.git", env=variables
    )
    (token,) = made.stdout.splitlines()
    assert team.ask("GET", "/api/me", token).json()["projects"] == ["x.test/a/b"]
    assert token.encode() not in team.stored_bytes()
    assert project.cli("token", "revoke", "leaver", env=variables).returncode == 0
    assert "revoked" in team.ask("GET", "/api/me", token).json()["message"]
    brief = team.token("brief", seconds=0.01)
    time.sleep(0.02)
    assert "expired" in team.ask("GET", "/api/me", brief).json()["message"]


def test_a_browser_needs_its_cookie_its_key_and_our_own_site(team, cast):
    login = team.ask("POST", "/api/login", body={"token": cast[0]["viewer"]})
    cookie, _, attributes = login.headers["set-cookie"].partition(";")
    assert "HttpOnly" in attributes and "SameSite=strict" in attributes
    both = {"Cookie": cookie, "X-Sandboxer-Key": login.json()["key"]}

    def status(headers):
        return team.ask("GET", "/api/me", headers=headers).status

    assert status(both) == status(both | {"Origin": team.url}) == 200
    assert [status({name: value}) for name, value in both.items()] == [401, 401]
    for foreign in (
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.test"},
    ):
        assert status(both | foreign) == 403
    assert "default-src 'none'" in team.ask("GET", "/").headers["content-security-policy"]
    team.ask("POST", "/api/logout", headers=both)
    assert status(both) == 401


def test_bodies_are_limited_however_they_are_sent(team, cast):
    large = json.dumps({"token": "x" * 5000}).encode()
    assert team.ask("POST", "/api/login", body=large).status == 413
    assert team.ask("POST", "/api/login", body=iter([large])).status == 413


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b"[]",
        b'{"event": "Nope"}',
        b'{"event": "Stop", "payload": {"cwd": 1}}',
        b'{"event": "Stop", "payload": {"x": "\\ud800"}}',
        b'{"event": "Stop", "project": "*"}',
        b'{"event": "Stop", "agent": "nobody"}',
        b'{"event": "Stop", "workspace": {"machine": "m", "top": "/w"}}',
        b'{"event": "Stop", "agent": "claude", "native": {"x": "\\ud800"}}',
        b'{"event": "Stop", "paylod": {}}',
        b'{"event": "Stop", "project": "p", "workspace": {"machine": "m", "top": "/w", "digest": "%s", '
        b'"folder": "%s"}}' % (b"0" * 64, b"x" * 256),
    ],
)
def test_a_malformed_event_gets_a_message(team, cast, body):
    response = team.ask("POST", "/api/fire", cast[0]["member"], body)
    assert response.status in (400, 422) and response.json()["message"]


@pytest.mark.parametrize(
    ("request_line", "body", "kind", "words"),
    [
        ("POST /api/fire", b'{"event": Stop}', "application/json", "not valid JSON at character 11"),
        ("POST /api/fire", b'{"event": "Stop"}', "application/x-www-form-urlencoded", "Content-Type"),
        ("PUT /api/pause", b'{"second": 5}', "application/json", "body.second"),
        ("GET /runs/abc/api/me", None, "", "nothing at '/runs/abc/api/me'"),
        ("GET /api/runs?event=Stp", None, "", "Did you mean Stop?"),
    ],
)
def test_a_slip_in_a_request_is_named(team, cast, request_line, body, kind, words):
    response = team.ask(*request_line.split(), cast[0]["member"], body, {"Content-Type": kind})
    assert 400 <= response.status < 500 and words in response.data.decode()


def test_filters_take_names_in_any_case(team, cast):
    found = team.ask("GET", "/api/runs?owner=Owner&event=pre-tool-use", cast[0]["viewer"]).json()
    assert cast[1] in [run["id"] for run in found]


@pytest.mark.parametrize("route", ["POST /api/exec", "GET /api/runs/feed", "GET /metrics"])
def test_openapi_has_the_type_of_an_answer_that_is_not_json(team, cast, route):
    method, path = route.split()
    response = team.ask(method, path, cast[0]["member"], EXPECTED[route][3], preload_content=False)
    response.close()
    described = team.ask("GET", "/openapi.json").json()["paths"][path][method.lower()]["responses"]
    assert list(described["200"]["content"]) == [response.headers["content-type"].split(";")[0]]


def test_ui_has_a_link_that_works_once_and_none_of_a_teams_routes(project):
    project.sh("echo mine")
    with subprocess.Popen(
        [SANDBOXER, "ui", "--no-open"], cwd=project.root, stdout=subprocess.PIPE, text=True
    ) as ui:
        try:
            url, _, secret = ui.stdout.readline().strip().partition("/#login=")
            first, second = (
                urllib3.request("POST", f"{url}/api/login", json={"token": secret}) for _ in range(2)
            )
            assert (first.status, second.status) == (200, 401)
            both = {
                "Cookie": first.headers["set-cookie"].split(";")[0],
                "X-Sandboxer-Key": first.json()["key"],
            }
            assert urllib3.request("GET", f"{url}/api/runs").status == 401
            assert urllib3.request("GET", f"{url}/api/runs", headers=both).json()[0]["stdout"] == "mine\n"
            assert urllib3.request("POST", f"{url}/api/exec", headers=both).status == 404
            assert urllib3.request("GET", f"{url}/api/hooks?project=/etc", headers=both).status == 404
        finally:
            ui.terminate()
