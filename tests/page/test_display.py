"""Text stays text, and every view fits its window."""

import json
import re
import sys
from urllib.parse import urlencode

from playwright.sync_api import expect

from sandboxer.text import printable
from tests.page.browsing import card, rows
from tests.page.machines import unique

MARKUP = "<img src=/planted onerror=alert(1)><script>alert(2)</script></pre><a href=/planted>x</a>"
HOSTILE = f"{MARKUP}\x1b[2J\u202egnp.exe\u200b\U000e0041"
SHOWN = rf"{MARKUP}\x1b[2J\u202egnp.exe\u200b\U000e0041"


def assert_shown_as_text(page, *places):
    for place in places:
        expect(place).to_contain_text(SHOWN)
    assert page.locator("body :is(script, [src*=planted], [href='/planted'])").count() == 0
    assert not set(page.title() + page.locator("body").text_content()) & set("\x1b\u202e\u200b\U000e0041")


def test_each_character_is_spelled_as_it_is_for_terminals(page):
    page.goto("/?view=plugins")
    changed = page.evaluate(
        """async (last) => {
            const { printable } = await import("/page/lib/text.js");
            const changed = [];
            for (let code = 0; code <= last; code++) {
                const character = String.fromCodePoint(code);
                if (printable(character) !== character) changed.push([code, printable(character)]);
            }
            return changed;
        }""",
        sys.maxunicode,
    )
    every = "".join(map(chr, range(sys.maxunicode + 1)))
    assert every.translate(dict(changed)) == printable(every)


def test_what_a_hook_prints_and_is_called_stays_text(own, page):
    session = unique(HOSTILE)
    reply = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "additionalContext": HOSTILE}}
    own.project.write("hostile.json", json.dumps(reply))
    run = own.run(f"printf %s '{HOSTILE}' >&2; cat hostile.json", session=session)
    page.goto(f"/runs/{run}")
    titles = ("Hook", "Standard error", "Instructions for the model", "Details")
    assert_shown_as_text(page, *(card(page, title) for title in titles))

    card(page, "Details").get_by_role("link", name=SHOWN).click()
    assert_shown_as_text(page, rows(page))
    assert SHOWN in rows(page).get_by_role("link").get_attribute("title")
    page.goto(f"/?{urlencode({'view': 'timings', 'session_id': session})}")
    assert_shown_as_text(page, card(page, "Total time"), rows(page))
    page.goto("/?view=hooks")
    assert_shown_as_text(page, page.get_by_role("table"))


def test_what_a_plugin_or_an_address_says_stays_text(own, page):
    name = own.install(command=f": '{HOSTILE}'", description=HOSTILE, author=HOSTILE)
    page.goto("/?view=plugins")
    assert_shown_as_text(page, rows(page).filter(has_text=name))
    page.get_by_role("link", name=name).click()
    assert_shown_as_text(page, card(page, "Hooks"), card(page, "About"))
    page.goto(f"/?{urlencode({'view': 'plugins', 'plugin': HOSTILE})}")
    assert_shown_as_text(page, page.get_by_role("alert"))
    own.cli("plugin", "remove", name, "--yes")


def test_every_view_fits_a_phone_and_names_its_controls(own, profile):
    long = "x" * 400
    run, plugin = own.run(f"echo {long}"), own.install(command=f"echo {long}", description=long)
    phone = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
    page = profile(own.origin, storage_state=own.login, **phone).page
    views = ("timings", "plugins", f"plugins&plugin={plugin}", "hooks")
    for path in ("/", f"/runs/{run}", *(f"/?view={view}" for view in views)):
        page.goto(path)
        expect(page.get_by_role("main")).to_contain_text(long)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        outline = page.locator("body").aria_snapshot()
        assert not re.search(r'- (button|link|switch|textbox|combobox)(?! ")\b', outline), path
