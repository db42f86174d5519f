"""The web application: who may ask, what every answer carries, and how errors look."""

import contextlib
import ipaddress
import socket
from urllib.parse import urlsplit

from flask import Flask, Response, g, render_template, request
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException

from relive.episodes import EpisodeStore
from relive.errors import ReliveError
from relive.viewer import _text, _urls
from relive.viewer._buffer import pages as buffer_pages
from relive.viewer._store import pages as store_pages
from relive.viewer._watcher import Watcher

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_app(source: Watcher, host: str, *, public: bool) -> Flask:
    """The pages of `source`, for a server on `host`, which other machines reach if `public`."""
    app = Flask(__name__)
    pages = store_pages if isinstance(source.current(), EpisodeStore) else buffer_pages
    app.register_blueprint(pages.blueprint)
    app.jinja_options = {
        "undefined": StrictUndefined,
        "finalize": _text.encodable,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    app.jinja_env.filters.update(_text.FILTERS)
    app.jinja_env.globals.update(
        source=source, tabs=pages.TABS, link=_urls.link, here=_urls.here, pinned=_urls.pinned
    )

    @app.before_request
    def admit() -> Response | None:
        if not is_own_host(request.headers.get("Host", ""), host, public=public):
            message = "This viewer does not answer to that name. Open the address that it printed."
            return Response(message, 403, mimetype="text/plain")
        if request.endpoint not in (None, "static"):
            g.container = source.current()
        return None

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> tuple[str, int]:
        page = render_template("error.html", title=error.name, message=error.description)
        return page, error.code or 500

    @app.errorhandler(ReliveError)
    def explain(error: ReliveError) -> tuple[str, int]:
        return render_template("error.html", title="Cannot read the data", message=str(error)), 503

    return app


def is_own_host(header: str, host: str, *, public: bool) -> bool:
    """Whether a Host header names this server, and not a site that rebinds its name to it.

    Any port will do, so that the pages work through a tunnel.
    """
    try:
        name = urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return False
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(name).is_loopback or public
    return name in ("localhost", host.lower()) or (public and name == socket.gethostname().lower())
