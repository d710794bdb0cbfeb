"""A loopback relay between one command and its server, in which a trap can be set."""

import re
import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

COMMIT = re.compile(rb"COMMIT(?![A-Z_])")


@dataclass
class Request:
    """Bytes on their way to the server."""

    client: socket.socket
    server: socket.socket
    content: bytes

    def deliver(self) -> None:
        self.server.sendall(self.content)

    def hang_up(self) -> None:
        """On the client alone. The server notices nothing yet."""
        self.client.shutdown(socket.SHUT_RDWR)

    def swallow_reply(self) -> None:
        self.server.shutdown(socket.SHUT_WR)
        while self.server.recv(1 << 16):
            pass


# It decides what becomes of the request that springs it.
Trap = Callable[[Request], None]


class Relay:
    def __init__(self, server_port: int) -> None:
        self.server_port = server_port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self.listener.getsockname()[1]
        self.lock = threading.Lock()
        self.clients: list[socket.socket] = []
        self.traps: list[tuple[Trap, bool]] = []
        self.threads = [threading.Thread(target=self._accept, daemon=True)]
        self.threads[0].start()

    def on_request(self, trap: Trap) -> None:
        with self.lock:
            self.traps.append((trap, False))

    def on_commit(self, trap: Trap) -> None:
        with self.lock:
            self.traps.append((trap, True))

    def cut(self) -> None:
        """Breaks every open connection. New ones are served."""
        for client in list(self.clients):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Returns when the traps that have sprung are done."""
        with self.lock:
            self.traps.clear()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.threads[0].join()
        self.listener.close()
        self.cut()
        for thread in self.threads:
            thread.join()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                self.clients.append(self.listener.accept()[0])
                self.threads.append(threading.Thread(target=self._serve, args=[self.clients[-1]], daemon=True))
                self.threads[-1].start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self.server_port)) as server:
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for end in select.select([client, server], [], [])[0]:
                    content = end.recv(1 << 18)
                    if not content:
                        return
                    if end is server:
                        client.sendall(content)
                    else:
                        self._trap_for(content)(Request(client, server, content))

    def _trap_for(self, content: bytes) -> Trap:
        with self.lock:
            for place, (_, commits_only) in enumerate(self.traps):
                if not commits_only or COMMIT.search(content):
                    return self.traps.pop(place)[0]
        return Request.deliver
