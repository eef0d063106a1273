"""What lasts between processes: the run log, grants, plugins and conversations, in SQLite."""

from sandboxer.settings import Settings
from sandboxer.store.database import Database
from sandboxer.store.grants import Grants
from sandboxer.store.runs import RunLog
from sandboxer.store.switches import Switches


class Store:
    def __init__(self, settings: Settings) -> None:
        log_bytes = int(settings.number("SANDBOXER_LOG_MB", 256) * 2**20)
        self.home = settings.home
        self.database = Database(settings.home)
        self.runs = RunLog(self.database, log_bytes)
        self.grants = Grants(self.database)
        self.switches = Switches(self.database)

    def close(self) -> None:
        self.database.close()
