"""A small server and client for cases written in Python. A request and a reply are one line each.

An address is a TCP port on loopback, or the path of a Unix socket.
"""

import os
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

# memcached understands these too.
REQUEST = b"get key\r\n"
REPLY = b"END\r\n"


def _open(address: str) -> tuple[socket.socket, str | tuple[str, int]]:
    if not address.isdigit():
        return socket.socket(socket.AF_UNIX), address
    tcp = socket.socket()
    tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return tcp, ("127.0.0.1", int(address))


def connect(address: str) -> socket.socket:
    connection, peer = _open(address)
    connection.connect(peer)
    return connection


def ask(connection: socket.socket) -> None:
    connection.sendall(REQUEST)
    if not connection.recv(64):
        raise ConnectionError("the server closed the connection")


def listen(backlog: int = 64) -> socket.socket:
    """Listens at the address in the program's first argument."""
    listener, address = _open(sys.argv[1])
    listener.bind(address)
    listener.listen(backlog)
    return listener


def answer(connection: socket.socket, work: Callable[[], object]) -> None:
    with connection, suppress(ConnectionError):
        while connection.recv(64):
            work()
            connection.sendall(REPLY)


def serve_threads(work: Callable[[], object]) -> None:
    """Starts a thread for each connection."""
    listener = listen()
    while True:
        threading.Thread(target=answer, args=(listener.accept()[0], work), daemon=True).start()


def serve_forks(work: Callable[[], object], workers: int) -> None:
    """Forks workers that each serve one connection at a time."""
    listener = listen()
    for _ in range(workers):
        if os.fork() == 0:
            while True:
                answer(listener.accept()[0], work)
    os.wait()
