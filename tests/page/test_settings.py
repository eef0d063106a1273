"""Plugins, grants, hooks and the audit log, and who may change them."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.page.browsing import button, card, rows, top_dialog


def sources_that_run(machine):
    return [run["source"] for run in machine.fire("Stop", payload="{}")["runs"]]


def policy_of(machine, source):
    return json.loads(machine.cli("policy", "show", source, "--json"))


def test_a_plugin_is_reviewed_disabled_enabled_and_removed(own, page):
    servers = {".mcp.json": {"mcpServers": {"search": {"command": "search-server"}}}}
    name = own.install(version="1.2.0", description="Checks the work.", files=servers)
    page.goto("/?view=plugins")
    switch = page.get_by_role("switch", name=f"Enable {name}")
    switch.press("Space")
    expect(switch).not_to_be_checked()
    expect(switch).to_be_focused()
    assert name not in sources_that_run(own)

    page.get_by_role("link", name=name).click()
    expect(card(page, "Hooks")).to_contain_text(re.compile("Stop.*echo checked"))
    expect(card(page, "Not contained")).to_contain_text("search-server")
    expect(card(page, "About")).to_contain_text("1.2.0")
    switch.click()
    expect(switch).to_be_checked()

    button(page, "Remove…").click()
    expect(button(page, "Cancel")).to_be_focused()
    page.keyboard.press("Enter")
    expect(button(page, "Remove…")).to_be_focused()
    assert name in sources_that_run(own)
    button(page, "Remove…").click()
    button(page, "Remove").click()
    expect(page.get_by_text(f"Removed {name}.")).to_be_visible()
    assert name not in own.cli("plugin", "list", "--json")


def test_a_system_plugin_has_no_remove_button_and_a_damaged_one_has(own, user):
    system, damaged = own.install("--system"), own.install()
    installed = {it["name"]: it["path"] for it in json.loads(own.cli("plugin", "list", "--json"))}
    page = user.page
    page.goto(f"/?view=plugins&plugin={system}")
    expect(card(page, "Hooks")).to_be_visible()
    expect(button(page, "Remove…")).to_have_count(0)

    own.folder.joinpath(installed[damaged]).rename(own.folder.joinpath(f"{installed[damaged]}-lost"))
    user.expecting(400)
    page.goto(f"/?view=plugins&plugin={damaged}")
    expect(page.get_by_text("Damaged", exact=True)).to_be_visible()
    button(page, "Remove…").click()
    button(page, "Remove").click()
    expect(page.get_by_text(f"Removed {damaged}.")).to_be_visible()


def test_a_grant_is_checked_confirmed_given_and_revoked(own, user):
    name, page = own.install(), user.page
    user.expecting(400, 422)
    page.goto(f"/?view=plugins&plugin={name}")
    button(page, "Grant…").click()
    page.get_by_label("Write to", exact=True).fill("../outside")
    page.get_by_label("Memory").fill("2g")
    page.get_by_label("Approve tool calls").check()
    button(page, "Review…").click()
    expect(top_dialog(page).get_by_role("alert")).to_contain_text("outside")

    page.get_by_label("Write to", exact=True).fill("notes für später\nbuild")
    button(page, "Review…").click()
    expect(top_dialog(page)).to_contain_text("It can approve tool calls")
    assert not policy_of(own, name)["write"]
    button(page, "Allow").click()
    expect(card(page, "Grants")).to_contain_text(re.compile("notes für später.*approve.*2 GiB"))
    policy = policy_of(own, name)
    assert (policy["write"], policy["answers"]) == (["notes für später", "build"], ["approve"])

    page.get_by_role("button", name="Revoke the grant").click()
    button(page, "Revoke").click()
    expect(card(page, "Grants")).to_contain_text("No grants")
    assert not policy_of(own, name)["write"]


def test_no_grant_goes_to_a_plugin_that_changed_after_its_review(own, page):
    name = own.install()
    page.goto(f"/?view=plugins&plugin={name}")
    button(page, "Grant…").click()
    page.get_by_label("Variables", exact=True).fill("CI")
    (own.folder / name / "new.sh").write_text("true")
    own.cli("plugin", "update", name, "--yes")
    button(page, "Review…").click()
    expect(page.get_by_role("alert")).to_contain_text("has changed since this page showed it")


def add_prompt(page, text):
    button(page, "Add a hook…").click()
    page.get_by_label("Event", exact=True).select_option("UserPromptSubmit")
    expect(page.get_by_label("Matcher")).to_be_disabled()
    page.get_by_label("Type").select_option("Prompt")
    page.get_by_label("Command or prompt").fill(text)
    button(page, "Add").click()
    expect(rows(page).filter(has_text=text)).to_be_visible()


def instructions(machine):
    return [it["text"] for it in machine.fire("UserPromptSubmit", payload='{"prompt": "go"}')["instructions"]]


@pytest.mark.parametrize("kind", ["ui", "team"])
def test_a_hook_is_added_switched_off_and_removed(request, kind):
    if kind == "ui":
        machine, page = request.getfixturevalue("own"), request.getfixturevalue("page")
        page.goto("/?view=hooks")
    else:
        machine = request.getfixturevalue("team").member("laptop")
        page = request.getfixturevalue("visit")("lead", "/?view=hooks")
    text = "Prices are whole cents."
    add_prompt(page, text)
    assert text in instructions(machine)

    switch = page.get_by_role("switch", name=f"Enable {text}")
    switch.click()
    expect(switch).not_to_be_checked()
    assert text not in instructions(machine)

    button(page, f"Remove {text}").click()
    button(page, "Remove").click()
    expect(switch).to_have_count(0)
    expect(button(page, "Add a hook…")).to_be_focused()
    assert text not in machine.cli("hooks", "list", "--json")


def test_a_broken_hook_file_is_reported(own, page):
    broken = own.project.write(".claude/settings.local.json", "{")
    page.goto("/?view=hooks")
    expect(page.locator(".note")).to_contain_text("settings.local.json")
    broken.unlink()


def test_only_an_administrator_gets_the_controls_and_the_audit_log(team, visit):
    name = team.member("lead").install()
    address = f"/?view=plugins&plugin={name}"
    lead = visit("lead", address)
    button(lead, "Grant…").click()
    lead.get_by_label("Where").select_option("Every project")
    lead.get_by_label("Variables", exact=True).fill("CI")
    button(lead, "Review…").click()
    button(lead, "Allow").click()
    expect(card(lead, "Grants")).to_contain_text("In every project")
    lead.get_by_role("link", name="Audit log").click()
    expect(rows(lead).first).to_contain_text(f"leadallow{name} in every project: --env CI")

    for member, options, offered in (
        ("laptop", (), []),
        ("wall", (), []),
        ("owner", ("--project", "shop"), ["Grant…"]),
    ):
        page = visit(member, address, *options)
        main = page.get_by_role("main")
        expect(card(page, "Grants")).to_contain_text("CI")
        expect(main.locator("button")).to_have_text(offered)
        expect(page.get_by_role("link", name="Audit log")).to_have_count(0)
        page.get_by_role("link", name="Hooks").click()
        expect(page.get_by_text("No hooks")).to_be_visible()
        expect(main.locator("button")).to_have_text(offered)


@pytest.mark.parametrize("source", ["user", "plugin"])
def test_a_grant_from_a_teams_page_holds_for_its_members(team, visit, source):
    laptop = team.member("laptop")
    laptop.run("true")
    if source == "plugin":
        source = team.member("lead").install()
    page = visit("lead", "/?view=hooks" if source == "user" else f"/?view=plugins&plugin={source}")
    expect(button(page, "Grant…")).to_have_count(1)  # None for `project`, whose grants need a checkout.
    button(page, "Grant…").click()
    page.get_by_label("Where").select_option("shop")
    page.get_by_label("Write to", exact=True).fill("build")
    page.get_by_label("Variables", exact=True).fill("CI")
    button(page, "Review…").click()
    button(page, "Allow").click()
    expect(page.get_by_text("Granted.")).to_be_visible()
    policy = policy_of(laptop, source)

    button(page, "Revoke the grant in shop").click()
    button(page, "Revoke").click()
    expect(page.get_by_text("Revoked.")).to_be_visible()
    assert (policy["write"], policy["env"]) == (["build"], ["CI"])
    assert not policy_of(laptop, source)["env"]
