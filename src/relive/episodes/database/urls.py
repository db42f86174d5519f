"""From a path or a URL to the backend that opens it."""

import os
import re
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from relive.episodes.database.backend import Backend
from relive.episodes.database.postgresql import PostgreSQL
from relive.episodes.database.sqlite import SQLite
from relive.errors import ArgumentError


def backend_for(url: Any, *, read_only: bool, durable: bool) -> Backend:
    if isinstance(url, os.PathLike):
        url = os.fspath(url)
    elif isinstance(url, sa.URL) or (isinstance(url, str) and "://" in url):
        try:
            parsed = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            parsed = None
        # Raised outside the handler, whose exception would show the URL and its password.
        if parsed is None or "@" in (parsed.host or ""):
            raise ArgumentError(
                "The URL cannot be parsed. Write it as postgresql://user:password@host:port/name, "
                "with special characters in the password percent-encoded."
            )
        if parsed.get_backend_name() in ("postgresql", "postgres"):
            return PostgreSQL(parsed, durable)
        if parsed.get_backend_name() != "sqlite":
            raise ArgumentError(
                f"A store cannot live in {parsed.get_backend_name()}. Use SQLite or PostgreSQL."
            )
        if parsed.host or parsed.port or parsed.username:
            raise ArgumentError(
                "A SQLite URL has no host. Write sqlite:///runs.db, with three slashes."
            )
        if parsed.query:
            raise ArgumentError("A SQLite URL takes no options. Use read_only= and durable=.")
        url = parsed.database or None
    if url is not None and (not isinstance(url, str) or not url or "\0" in url):
        raise ArgumentError("url must be a file's path, a database's URL, or None for memory.")
    if url is not None and re.search(r"^postgres\S*:|\bpassword\s*=", url):
        raise ArgumentError("Write PostgreSQL's address as postgresql://user:password@host/name.")
    path = None if url in (None, ":memory:") else Path(url).expanduser().absolute()
    return SQLite(path, read_only, durable)
