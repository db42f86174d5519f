"""The HTTP server, in a thread of its own."""

import contextlib
import ipaddress
import socket
import threading
from typing import Any, Self

from werkzeug.serving import WSGIRequestHandler, make_server

from relive._arguments import whole
from relive.errors import ArgumentError
from relive.viewer._app import create_app
from relive.viewer._source import Source, Viewable


class Viewer:
    """Serves the pages in the background until `close`, or the end of a `with` block.

    `source` is a `ReplayBuffer`, an `EpisodeStore`, or whatever `relive.read` takes, with its
    `read_options`. The port 0 picks a free one. `url` is the address to open.
    """

    def __init__(
        self, source: Viewable, *, port: int = 0, host: str = "127.0.0.1", **read_options: Any
    ) -> None:
        with _listening(host, port) as listener:
            address, port = listener.getsockname()[:2]
            bound = ipaddress.ip_address(address)
            self._source = Source(source, read_options)
            app = create_app(self._source, host, public=not bound.is_loopback)
            self._server = make_server(
                address, port, app, threaded=True, request_handler=_Handler, fd=listener.fileno()
            )
        shown = "localhost" if bound.is_unspecified else f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{port}/"
        self._public = not bound.is_loopback
        self._thread = threading.Thread(
            target=self._server.serve_forever, args=(0.05,), name="relive viewer", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        """Stop serving, and let go of what the viewer opened itself."""
        self._server.shutdown()
        self._thread.join()
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Viewer at {self.url}>"


def serve(
    source: Viewable, *, port: int = 8000, host: str = "127.0.0.1", **read_options: Any
) -> None:
    """Print the address of a `Viewer`, and serve until Ctrl-C."""
    with (
        Viewer(source, port=port, host=host, **read_options) as viewer,
        contextlib.suppress(KeyboardInterrupt),
    ):
        if viewer._public:
            print(f"There is no password: whoever can reach {host} can read this data.")
        print(f"Viewing {viewer._source.name} at {viewer.url} (Ctrl-C stops)", flush=True)
        while viewer._thread.is_alive():
            viewer._thread.join(0.5)  # on Windows, a wait with no timeout ignores Ctrl-C


class _Handler(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """A page that follows a run would fill the terminal."""


def _listening(host: str, port: int) -> socket.socket:
    port = whole("port", port, 0, 65535)
    if not isinstance(host, str) or not host:
        raise ArgumentError(f"host must be an address such as '127.0.0.1', not {host!r:.60}.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise ArgumentError(
            f"Cannot listen on {host} port {port}: {reason}. "
            "Choose another port, or 0 for any free one."
        ) from None
