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
from relive.viewer._watcher import Viewable, Watcher


class Viewer:
    """Serves the pages from a background thread, until `close` or the end of a `with` block.

    It takes the arguments of `serve`, and raises the same errors, but picks a free port by default.

    Attributes:
        url: The address to open in a browser.
    """

    def __init__(
        self, source: Viewable, *, port: int = 0, host: str = "127.0.0.1", **read_options: Any
    ) -> None:
        with _listening(host, port) as listener:
            address, port = listener.getsockname()[:2]
            bound = ipaddress.ip_address(address)
            self._public = not bound.is_loopback
            self._watcher = Watcher(source, read_options)
            app = create_app(self._watcher, host, public=self._public)
            self._server = make_server(
                address, port, app, threaded=True, request_handler=_Handler, fd=listener.fileno()
            )
        shown = "localhost" if bound.is_unspecified else f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{port}/"
        self._thread = threading.Thread(
            target=self._server.serve_forever, args=(0.05,), name="relive viewer", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        """Stop serving, and let go of what the viewer opened itself."""
        self._server.shutdown()
        self._thread.join()
        self._watcher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Viewer at {self.url}>"


def serve(
    source: Viewable, *, port: int = 8000, host: str = "127.0.0.1", **read_options: Any
) -> None:
    """Show a buffer or a store in a read-only web page: print its address, and serve until Ctrl-C.

    The pages follow the data as it is written. They count no draw, and migrate nothing.

    Args:
        source: A `ReplayBuffer`, an `EpisodeStore`, or a path or URL that `relive.read` takes.
        port: 0 picks a free one.
        host: The address to listen on. There is no password, so with "0.0.0.0" whoever can reach
            the port can read the data.
        read_options: For `relive.read`, such as `columns=` or `time_limit=`.

    Raises:
        ArgumentError: The port is in use, or `source` is something else.
        FormatError: The file cannot be read.
    """
    with (
        Viewer(source, port=port, host=host, **read_options) as viewer,
        contextlib.suppress(KeyboardInterrupt),
    ):
        if viewer._public:
            print(f"There is no password: whoever can reach {host} can read this data.")
        print(f"Viewing {viewer._watcher.name} at {viewer.url} (Ctrl-C stops)", flush=True)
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
