"""The daemon's clients, whose connections and watchers last from one command to the next."""

import threading

from sandboxer.remote.connection import ROUTE_VARIABLES
from sandboxer.remote.login import Login
from sandboxer.remote.service import RemoteService
from sandboxer.settings import Settings

_lock = threading.Lock()
_services: dict[object, RemoteService] = {}


def kept_service(login: Login, settings: Settings) -> RemoteService:
    key = (login, settings.home, settings.user_home, *map(settings.environ.get, ROUTE_VARIABLES))
    with _lock:
        if key not in _services:
            _services[key] = RemoteService(login, settings)
        return _services[key]
