"""A stand-in for a Service, since the test cluster has no kube-proxy."""

import itertools
import select
import socket
import socketserver
import threading
from contextlib import suppress


class Relay(socketserver.ThreadingTCPServer):
    """Gives each connection to the next target that is up: an address, or the path of a socket."""

    daemon_threads = True

    def __init__(self, host, targets):
        super().__init__((host, 0), None)
        self.port, self._targets = self.server_address[1], itertools.cycle(targets)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, address):
        for target in itertools.islice(self._targets, 10):
            family = socket.AF_UNIX if isinstance(target, str) else socket.AF_INET
            with socket.socket(family) as server, suppress(ConnectionError):
                if server.connect_ex(target):
                    continue
                other = {client: server, server: client}
                while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                    other[ready].sendall(data)
            return

    def server_close(self):
        self.shutdown()
        super().server_close()
