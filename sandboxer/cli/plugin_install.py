"""The dialogue of `plugin install` and `plugin update`: show, ask, then change."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from sandboxer.cli.plugin_text import changes_text, review_text, section
from sandboxer.cli.terminal import Terminal
from sandboxer.errors import InputError
from sandboxer.plugins.changes import Changes, changes_between, line_changes
from sandboxer.plugins.dependencies import carry_over, registry_hosts
from sandboxer.plugins.fetch.locations import describe
from sandboxer.plugins.installer import Installer
from sandboxer.plugins.record import Record
from sandboxer.plugins.registry import Plugin
from sandboxer.plugins.requirements import declared_dependencies
from sandboxer.plugins.review import review_of
from sandboxer.policy.commands import allow_command
from sandboxer.policy.grants import EVERYWHERE
from sandboxer.service.views import GrantView
from sandboxer.store.plugins import PluginRow


def grant_command(grant: GrantView) -> str:
    where = "--everywhere" if grant.project == EVERYWHERE else f"--project {shlex.quote(grant.project)}"
    return f"{allow_command(grant.source, grant.layer)} {where}"


def grants_held(terminal: Terminal, row: PluginRow) -> list[str]:
    """The grants that count for this version, as the commands that give them."""
    return [grant_command(grant) for grant in terminal.service.grants(row.name) if grant.digest == row.digest]


@dataclass
class Dialogue:
    terminal: Terminal
    installer: Installer
    yes: bool = False
    as_json: bool = False
    options: Mapping[str, str] = field(default_factory=dict)
    dependencies: bool = False
    system: bool = False
    keep_grants: bool = False
    diff: bool = False

    def _tell(self, text: str) -> None:
        (self.terminal.warn if self.as_json else self.terminal.say)(text)

    def _confirm(self, question: str) -> None:
        if not self.terminal.confirm(question, yes=self.yes):
            raise InputError("Nothing was changed.")

    def _offer(self, question: str) -> bool:
        """For anything beyond the installation itself, to which --yes never agrees."""
        return self.terminal.interactive and not self.yes and self.terminal.confirm(question, yes=False)

    def install(self, plugin: Plugin) -> None:
        if row := self.installer.plugins.table.find(plugin.name):
            self._install_again(plugin, row)
            return
        plugin = self.installer.with_options(plugin, self.options)
        self._tell(review_text(review_of(plugin, None)) + "\n")
        self._confirm(f"Install {plugin.name} for all your projects, with no network and no right to write?")
        self.installer.install(self._with_packages(plugin), None, system=self.system)
        self._tell(f"Installed and enabled {plugin.name}.")
        self._finish(plugin.name)
        if plugin.contents.hooks:
            self._offer_rehearsal(plugin.name)

    def _with_packages(self, plugin: Plugin, old: Plugin | None = None) -> Plugin:
        plugin = carry_over(old, plugin) if old and not self.dependencies else plugin
        if plugin.record.dependencies or not (declared := declared_dependencies(plugin)):
            return plugin
        hosts = {host for found in declared for host in registry_hosts(found.kind, self.terminal.settings)}
        question = f"Install its packages, in a sandbox that reaches only {', '.join(sorted(hosts))}?"
        if not (self.dependencies or self._offer(question)):
            return plugin
        return self.terminal.service.with_packages(self.terminal.call(None), plugin)

    def _offer_rehearsal(self, name: str) -> None:
        terminal, plugins = self.terminal, self.installer.plugins
        if not self._offer("Rehearse its hooks on a throw-away copy of this project?"):
            self._tell(f"To see which grants it needs: sandboxer plugin test {name}")
            return
        from sandboxer.cli.plugin_trial import grant_proposal, report_text

        call, plugin = terminal.call(None), plugins.load(plugins.table.get(name))
        report = terminal.service.rehearse(call, plugin)
        self._tell(report_text(report))
        if call.project and report.grant and self._offer(f"Grant this in {call.project}?"):
            grant_proposal(terminal, plugin, call, report.grant)
            self._tell("Allowed, from the next event on.")

    def _install_again(self, plugin: Plugin, row: PluginRow) -> None:
        # A stranger's plugin of the same name would inherit this one's data and options.
        origin = Record.of(row).origin
        if origin != plugin.record.origin and row.digest != plugin.digest:
            raise InputError(
                f"A plugin named {row.name} is already installed, from {describe(origin)}.",
                f"Replace it with `sandboxer plugin update {row.name} SOURCE`, or choose a --name.",
            )
        self.update(plugin, row)
        if not row.enabled:
            self._tell(f"It is disabled. To enable it: sandboxer plugin enable {row.name}")

    def update(self, plugin: Plugin, row: PluginRow) -> None:
        before = Record.of(row)
        plugin = self.installer.with_options(plugin, self.options, before)
        try:
            old = self.installer.plugins.load(row)
        except InputError:
            old = None
        if plugin.digest == row.digest:
            self._refresh(plugin, row, old)
            return
        changes, held = self._show_changes(plugin, row, old), grants_held(self.terminal, row)
        self._tell(
            "\n".join([*section("Grants of the installed version", (f"  {line}" for line in held)), ""])
        )
        self._confirm(f"Update {row.name}?")
        keep = self.keep_grants or (bool(held) and self._offer("Give the new version these grants?"))
        self.installer.install(self._with_packages(plugin, old), row, system=self.system, keep_grants=keep)
        self._tell(f"Updated {row.name}" + (", which keeps its grants." if keep and held else "."))
        lapsed = [] if keep else held
        if lapsed:
            self._tell("\n  ".join(["Its grants have lapsed. To restore them:", *lapsed]))
        self._finish(row.name, changes=changes, lapsed_grants=lapsed)

    def _show_changes(self, plugin: Plugin, row: PluginRow, old: Plugin | None) -> Changes:
        before, review = Record.of(row), review_of(plugin, row)
        changes = changes_between(
            review_of(old, row) if old else None, before.files, review, plugin.record.files
        )
        self._tell(changes_text(review, changes, f"{row.digest[:12]} {before.version or ''}"))
        if self.diff:
            names = sorted([*changes.files.added, *changes.changed_files, *changes.files.removed])
            lines = line_changes(self.installer.plugins.root(row), plugin.root, names)
            self._tell("\n".join(section("Lines", (f"  {line}" for line in lines))))
        return changes

    def _refresh(self, plugin: Plugin, row: PluginRow, old: Plugin | None) -> None:
        """The code is what the user has already agreed to."""
        if self.dependencies or not (old and old.record.dependencies):
            plugin = self._with_packages(plugin)
        if old and plugin.record.dependencies:
            self.installer.install(plugin, row, system=self.system)
            self._tell(f"Installed the packages of {row.name}.")
        elif old:
            self.installer.reconfigure(plugin, row, system=self.system)
            self._tell(f"{row.name} is up to date.")
        else:
            self.installer.install(plugin, row, system=self.system)
            self._tell(f"Restored the damaged copy of {row.name}.")
        self._finish(row.name, changes=None, lapsed_grants=[])

    def _finish(self, name: str, **more: object) -> None:
        row = self.installer.plugins.table.get(name)
        plugin = self.installer.plugins.load(row)
        if not plugin.record.dependencies and declared_dependencies(plugin):
            self._tell(
                "Its packages are not installed. If its hooks need them: "
                f"sandboxer plugin update {name} --dependencies"
            )
        if self.as_json:
            self.terminal.json(vars(review_of(plugin, row)) | more)
