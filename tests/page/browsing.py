"""A browser profile that notes all that a page must never do."""

import re

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class Profile:
    def __init__(self, browser, origin, **options):
        self.origin, self.faults = origin, []
        self.expected = set()
        """The statuses of the refusals that a test provokes, which Chromium logs as errors."""
        self.context = browser.new_context(base_url=origin, **options)
        self.context.set_default_timeout(20_000)
        self.page = self.context.new_page()
        self.page.on("console", self._logged)
        self.page.on("request", self._requested)
        self.page.on("pageerror", lambda error: self.faults.append(f"uncaught: {error}"))
        self.page.on("dialog", lambda dialog: self.faults.append(f"alert: {dialog.message}"))

    def _logged(self, message):
        refusal = re.match(r"Failed to load resource: (?:.* status of (\d+)|(net)::)", message.text)
        if not (refusal and (refusal[1] or refusal[2]) in self.expected):
            self.faults.append(f"console: {message.text}")

    def _requested(self, request):
        if not request.url.startswith(f"{self.origin}/"):
            self.faults.append(f"request: {request.url}")

    def expecting(self, *statuses):
        self.expected.update(map(str, statuses))


def log_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Log in").click()


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def rows(page):
    return page.locator("tbody tr")


def top_dialog(page):
    return page.get_by_role("dialog").last
