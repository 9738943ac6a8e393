"""Where the page is served. This imports little, so that the address is printed at once."""

import errno
import secrets
import socket
from typing import NamedTuple

HOST = "127.0.0.1"


class Address(NamedTuple):
    socket: socket.socket  # it listens already, so an early visitor waits and is not turned away
    secret: str

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.socket.getsockname()[1]}/{self.secret}/"


def listen(port: int) -> Address:
    """Port 0 is any free one."""
    try:
        return Address(socket.create_server((HOST, port)), secrets.token_urlsafe(18))
    except OSError as error:
        cause = "is taken by another program" if error.errno == errno.EADDRINUSE else "is not open to you"
        raise ValueError(f"Port {port} {cause}. Choose another --port, or leave it out to get a free one.") from None
