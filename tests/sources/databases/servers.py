"""PostgreSQL and MariaDB servers of our own, on loopback and in temporary folders."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from urllib.parse import quote

PASSWORD = "s3cr@t/pa:ss?#%é"
_NUMBERS = count()


def program(name):
    places = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join([*map(str, places), os.environ["PATH"]]))


def lacking(kind):
    """What must be installed for this kind of server; None if nothing."""
    programs, modules, extra = {
        "postgresql": (["initdb", "postgres"], ["adbc_driver_postgresql", "psycopg"], "postgres"),
        "mysql": (["mariadb-install-db", "mariadbd"], ["pymysql"], "mysql"),
    }[kind]
    if absent := [name for name in programs if not program(name)]:
        return f"the {kind} server's program {absent[0]} (see .ci/install-databases.sh)"
    absent = [name for name in modules if not find_spec(name)]
    return f"{absent[0]} (the extra {extra} and the dev group)" if absent else None


@dataclass
class Database:
    """Tests look at it through plain cursors, and not through Tickloft."""

    kind: str
    port: int
    name: str

    @property
    def url(self):
        return f"{self.kind}://tester:{quote(PASSWORD, '')}@127.0.0.1:{self.port}/{self.name}"

    def connect(self):
        if self.kind == "postgresql":
            import psycopg

            return psycopg.connect(self.url, autocommit=True)
        import pymysql

        return pymysql.connect(
            host="127.0.0.1",
            port=self.port,
            user="tester",
            password=PASSWORD.encode(),
            database=self.name,
            autocommit=True,
            sql_mode="ANSI_QUOTES",
            # The server demands a key of InnoDB's tables, which the tests' own tables may lack.
            init_command="SET default_storage_engine = Aria",
        )

    def __call__(self, *statements):
        """The rows of the last statement."""
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else None

    def another(self):
        name = f"db{next(_NUMBERS)}"
        self(f"CREATE DATABASE {name}")
        return Database(self.kind, self.port, name)


@contextmanager
def running(kind, durable=False):
    # Neither server will run as root.
    user = {"user": "nobody"} if os.name == "posix" and os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="tickloft-db-") as name, socket.socket() as free:
        folder = Path(name)
        if user:
            shutil.chown(folder, **user)
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        make, serve = (_postgres if kind == "postgresql" else _mariadb)(folder, port, durable)
        subprocess.run(make, check=True, capture_output=True, cwd=folder, **user)
        free.close()
        with (folder / "log").open("w") as log:
            server = subprocess.Popen(serve, stdout=log, stderr=log, cwd=folder, **user)
        try:
            database = Database(kind, port, "postgres" if kind == "postgresql" else "mysql")
            _await(database, server, folder / "log")
            yield database
        finally:
            server.send_signal(signal.SIGQUIT if kind == "postgresql" else signal.SIGKILL)
            server.wait()


def _postgres(folder, port, durable):
    (folder / "password").write_text(PASSWORD, "utf-8")
    make = [program("initdb"), "-D", "data", "-U", "tester", "--pwfile=password", "--no-sync"]
    serve = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
    # A zone other than UTC shows up any time that is sent or read without one.
    serve += ["-c", "TimeZone=Asia/Tokyo", "-c", f"fsync={'on' if durable else 'off'}"]
    return [*make, "-A", "scram-sha-256", "-E", "UTF8", "--locale=C"], serve


def _mariadb(folder, port, _durable):
    (folder / "users.sql").write_text(
        "SET NAMES utf8mb4;\n"
        f"CREATE USER tester@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
        "GRANT ALL ON *.* TO tester@'127.0.0.1';\n",
        "utf-8",
    )
    shared = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M"]
    shared += ["--skip-name-resolve", "--innodb-flush-log-at-trx-commit=0"]
    serve = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
    serve += [f"--init-file={folder}/users.sql", "--default-time-zone=+09:00"]
    serve += ["--innodb-force-primary-key"]  # as some hosted servers do
    make = [program("mariadb-install-db"), *shared, "--skip-test-db"]
    return make, [program("mariadbd"), *shared, *serve]


def _await(database, server, log):
    deadline = time.monotonic() + 60
    while True:
        try:
            return database("SELECT 1")
        except Exception as error:
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(log.read_text()) from error
            time.sleep(0.05)
