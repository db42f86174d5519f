"""A throwaway PostgreSQL cluster on loopback, and what can stand before it, for tests."""

import itertools
import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

PASSWORD = "open-sesame-4711"


def find_programs():
    """The folder that holds `initdb`, or None."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    return Path(found[-1]).parent if found[-1] else None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Cluster:
    """A new cluster, or one with a copy of the `data` that another has kept."""

    def __init__(self, data=None, **settings):
        self._programs = find_programs()
        self._folder = Path(tempfile.mkdtemp(prefix="relive-postgres-"))
        self._numbers = itertools.count()
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        (self._folder / "password").write_text(PASSWORD)
        if data:
            shutil.copytree(data, self._folder / "data")
        if self.user:
            for path in (self._folder, *self._folder.rglob("*")):
                shutil.chown(path, self.user)
        self.port = free_port()
        self.url = f"postgresql://relive:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        options = ["--auth=password", "--pwfile=password", "--no-sync", "--locale=C", "-EUTF8"]
        if not data:
            self._run("initdb", "-Ddata", "-Urelive", *options)
        settings |= {"listen_addresses": "127.0.0.1", "port": self.port}
        settings |= {"unix_socket_directories": ""}
        with (self._folder / "data" / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
        self.start()

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments]
        subprocess.run(command, cwd=self._folder, user=self.user, check=True, capture_output=True)

    def start(self):
        self._run("pg_ctl", "-Ddata", "-llog", "--wait", "start")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "-Ddata", f"--mode={mode}", "--wait", "stop")

    def keep(self, data):
        self.stop()
        shutil.copytree(self._folder / "data", data)
        self.start()

    def destroy(self):
        self.stop("immediate")
        shutil.rmtree(self._folder)

    def execute(self, sql):
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(sql)

    def new_url(self):
        """The URL of a new, empty schema."""
        schema = f"store_{next(self._numbers)}"
        self.execute(f"CREATE SCHEMA {schema}")
        return self.url_of(schema)

    def url_of(self, schema):
        return f"{self.url}?options=-csearch_path%3D{schema}"


def find_pgbouncer():
    return shutil.which("pgbouncer", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")


@contextmanager
def pooled(cluster, connections):
    """The port of a PgBouncer in transaction mode, with so many connections to the cluster."""
    port = free_port()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        folder.chmod(0o755)
        (folder / "users").write_text(f'"relive" "{PASSWORD}"\n')
        (folder / "pool.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={cluster.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = plain\nauth_file = {folder / 'users'}\n"
            f"pool_mode = transaction\ndefault_pool_size = {connections}\n"
        )
        command = [find_pgbouncer(), "--quiet", folder / "pool.ini"]
        with subprocess.Popen(command, user=cluster.user) as process:
            try:
                while process.poll() is None and not _is_listening(port):
                    time.sleep(0.02)
                yield port
            finally:
                process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Relay:
    """Stands before a port, counts the requests, and can lose one of them or its reply."""

    def __init__(self, port):
        self.requests = 0
        self.lose_reply = self.hold_request = None  # the number of that request
        self.held, self.resumed, self.answered = (threading.Event() for _ in range(3))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self, port):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, client, server):
        with client, server, suppress(OSError):
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                if source is server:
                    client.sendall(data)
                    continue
                self.requests += 1
                is_held = self.requests == self.hold_request
                is_last = is_held or self.requests == self.lose_reply
                if is_held:  # It arrives late, long after its sender gave up.
                    client.close()
                    self.held.set()
                    self.resumed.wait()
                server.sendall(data)
                if is_last:
                    server.recv(1)
                    self.answered.set()
                    return
