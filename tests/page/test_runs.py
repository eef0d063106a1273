"""The live list, one run, and the timings."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.page.browsing import button, card, rows
from tests.page.machines import unique


def waiting_for(name):
    return f"until [ -e {name} ]; do sleep 0.05; done"


def test_filters_narrow_the_list_and_are_kept_in_the_address(own, page):
    session = unique("talk")
    own.run("echo fine", "exit 2", session=session)
    own.run("echo elsewhere")
    page.goto("/")
    page.get_by_label("Conversation").fill(session)
    page.keyboard.press("Enter")
    expect(rows(page)).to_have_count(2)
    page.get_by_label("Status").select_option("Blocked")
    expect(rows(page)).to_have_text([re.compile("Blocked.*exit 2")])

    page.reload()
    expect(page.get_by_label("Status")).to_have_value("blocked")
    expect(rows(page)).to_have_count(1)
    rows(page).get_by_role("link").click()
    expect(page.get_by_role("heading", name="PreToolUse · project")).to_be_focused()
    page.go_back()
    page.get_by_label("Event").select_option("Stop")
    expect(page.get_by_text("No runs match")).to_be_visible()
    button(page, "Clear the filters").click()
    expect(rows(page).first).to_contain_text("echo elsewhere")
    assert page.url == f"{own.origin}/"


def test_new_runs_arrive_without_taking_the_focus_or_the_selection(own, page):
    session = unique("talk")
    own.run("echo first", session=session)
    page.goto(f"/?session_id={session}")
    link = page.get_by_role("link", name="echo first")
    link.focus()
    page.get_by_role("cell", name="PreToolUse").select_text()
    link.evaluate("link => link.focus()")
    selected = page.evaluate("getSelection().toString()")

    own.run("echo second", session=session)
    expect(rows(page)).to_contain_text(["echo second", "echo first"])
    expect(link).to_be_focused()
    assert page.evaluate("getSelection().toString()") == selected == "PreToolUse"


def test_a_row_in_use_outlasts_the_first_page_and_older_runs_can_be_reached(own, page):
    session = unique("talk")
    own.run("echo oldest", session=session)
    page.goto(f"/?session_id={session}")
    oldest = page.get_by_role("link", name="echo oldest")
    oldest.focus()
    own.run(*(f": {number}" for number in range(50)), session=session)
    expect(rows(page)).to_have_count(51)
    expect(oldest).to_be_focused()

    page.get_by_role("link", name="Older runs").click()
    expect(rows(page)).to_have_text([re.compile("echo oldest")])
    page.get_by_role("link", name="Latest runs").click()
    expect(rows(page)).to_have_count(50)


def test_a_paused_list_stands_still(own, page):
    session = unique("talk")
    page.goto(f"/?session_id={session}")
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
    button(page, "Pause updates").click()
    own.run("true", session=session)
    witness = page.context.new_page()
    witness.goto(page.url)
    expect(rows(witness)).to_have_count(1)
    expect(rows(page)).to_have_count(0)
    button(page, "Resume updates").click()
    expect(rows(page)).to_have_count(1)


def test_output_is_shown_while_the_hook_runs(team, visit):
    session, laptop = unique("talk"), team.member("laptop")
    page = visit("laptop", f"/?session_id={session}")
    # A server's copy of the workspace doesn't change under a hook, so `exec` gives the signal.
    gate = f"$HOME/{session}"
    with laptop.firing(f"echo early; {waiting_for(gate)}; echo late", session):
        expect(rows(page)).to_contain_text("Running")
        rows(page).get_by_role("link").click()
        output = card(page, "Standard output").locator("pre")
        expect(output).to_have_text("early")
        output.select_text()
        laptop.cli("exec", "--", "sh", "-c", f"touch {gate}")
        expect(output).to_have_text("early late")
        expect(page.get_by_role("main").get_by_role("status")).to_have_text("OK")
        assert page.evaluate("getSelection().toString()").startswith("early")


def test_a_run_shows_what_it_said_changed_and_was_refused(own, user):
    own.cli("allow", "project", "--write", "out", "--yes")
    reply = {
        "hookEventName": "PreToolUse",
        "additionalContext": "Keep it small.",
        "permissionDecision": "allow",
    }
    own.project.write("reply.json", json.dumps({"hookSpecificOutput": reply}))
    run = own.run(
        "date > out/report.txt; ln -s ../../outside out/link; echo careful >&2;"
        f"curl -s --noproxy '' -x $http_proxy {own.origin} >/dev/null; cat reply.json"
    )
    own.cli("revoke", "project")
    page = user.page
    page.goto(f"/runs/{run}")
    expect(card(page, "Standard error")).to_contain_text("careful")
    expect(card(page, "Instructions for the model")).to_contain_text("Keep it small.")
    expect(card(page, "Changed files")).to_contain_text("out/report.txt")
    expect(card(page, "Refused changes")).to_contain_text("out/link")
    expect(card(page, "Dropped from its reply")).to_contain_text("allow")
    expect(card(page, "Connections")).to_contain_text("Refused" + own.origin.removeprefix("http://"))
    expect(card(page, "Policy")).to_contain_text(re.compile("Writesout.*NetworkNone.*Memory1 GiB"))

    user.context.grant_permissions(["clipboard-read", "clipboard-write"])
    button(page, "Copy the link").click()
    expect(page.get_by_text("Copied the link.")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == f"{own.origin}/runs/{run}"


def test_a_link_to_no_run_says_so(user):
    user.expecting(404)
    user.page.goto("/runs/ffffff")
    expect(user.page.get_by_role("alert")).to_contain_text("No run has an id that starts with 'ffffff'")


def test_a_teammate_sees_a_run_once_its_owner_shares_it(team, visit):
    prompt = json.dumps({"prompt": "my private prompt"})
    run = team.member("laptop").run("echo my private output", event="UserPromptSubmit", payload=prompt)
    teammate, owner = (visit(name, f"/runs/{run}") for name in ("ci", "laptop"))
    expect(teammate.get_by_text("Ask laptop to share it")).to_be_visible()
    expect(card(teammate, "Standard output")).to_be_hidden()
    expect(teammate.get_by_role("switch")).to_have_count(0)

    share = owner.get_by_role("switch", name="Share with the team")
    share.click()
    expect(share).to_be_checked()
    teammate.reload()
    expect(card(teammate, "Standard output")).to_contain_text("my private output")
    expect(card(teammate, "Share")).to_contain_text(f"sandboxer runs replay {run}")
    teammate.get_by_text("Event payload").click()
    expect(teammate.get_by_text('"prompt": "my private prompt"')).to_be_visible()

    share.click()
    expect(share).not_to_be_checked()
    teammate.reload()
    expect(teammate.get_by_text("Ask laptop to share it")).to_be_visible()


def test_the_plot_puts_the_slowest_hook_first_and_draws_to_scale(own, page):
    session = unique("talk")
    own.run("sleep 0.1", "sleep 0.6", session=session)
    took = sorted(run["duration_ms"] for run in json.loads(own.cli("runs", "--session", session, "--json")))
    page.goto(f"/?view=timings&session_id={session}")
    plot = card(page, "Total time").get_by_role("img")
    expect(plot.locator(".label")).to_have_text(["sleep 0.6", "sleep 0.1"])
    slow, quick = (bar.bounding_box()["width"] for bar in plot.locator("rect").all())
    assert slow / quick == pytest.approx(took[1] / took[0], rel=0.02)
    expect(rows(page)).to_contain_text(["sleep 0.6", "sleep 0.1"])

    page.get_by_label("Status").select_option("Timed out")
    expect(page.get_by_text("No runs in this period")).to_be_visible()
