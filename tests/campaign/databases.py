"""The three databases, through drivers that rowvault does not use. Each server serves one scene, and may be crashed."""

import os
import pwd
import signal
import socket
import sqlite3
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from random import Random
from typing import Any

import psycopg
import pymysql

ERRORS = (sqlite3.Error, psycopg.Error, pymysql.Error)

# PostgreSQL refuses to run as root, and no server needs to.
NOBODY = pwd.getpwnam("nobody")
UNPRIVILEGED: dict[str, Any] = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid} if os.geteuid() == 0 else {}
PASSWORD = os.urandom(12).hex()


class Connection:
    """Commits each statement, unless a transaction is begun. Parameters are written `?`."""

    def __init__(self, driver: Any, marker: str) -> None:
        self.driver, self.marker, self.cursor = driver, marker, driver.cursor()

    def execute(self, sql: str, values: Sequence[object] = ()) -> int:
        self.cursor.execute(sql.replace("?", self.marker), values)
        return int(self.cursor.rowcount)

    def rows(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        self.execute(sql, values)
        return list(self.cursor.fetchall())

    def column(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        return [row[0] for row in self.rows(sql, values)]

    def close(self) -> None:
        with suppress(*ERRORS):
            self.driver.close()


class Database(ABC):
    begin = "BEGIN"
    timestamp = "TIMESTAMP"
    blob = "BLOB"
    list_tables: str
    # Each may have lost commits that were not asked to be durable.
    crashes = 0

    @abstractmethod
    def connect(self) -> Connection: ...

    @abstractmethod
    def url(self, port: int) -> str:
        """For rowvault, whose way to a server leads through a relay on `port`."""

    @abstractmethod
    def flush(self, connection: Connection) -> None:
        """Makes durable all that `connection` has seen."""


class Sqlite(Database):
    begin = "BEGIN IMMEDIATE"
    list_tables = "SELECT name FROM sqlite_master"

    def __init__(self, folder: Path, random: Random) -> None:
        self.path = folder / "live.db"
        with closing(self.connect()) as connection:
            connection.rows(f"PRAGMA journal_mode = {random.choice(['WAL', 'WAL', 'DELETE'])}")

    def connect(self) -> Connection:
        driver = sqlite3.connect(self.path, timeout=60, isolation_level=None)
        driver.execute("PRAGMA foreign_keys = ON")
        return Connection(driver, "?")

    def url(self, port: int) -> str:
        return f"sqlite:{self.path}"

    def flush(self, connection: Connection) -> None:
        pass


class Server(Database):
    crash_signal: signal.Signals

    def __init__(self, folder: Path, template: Path, log: Path, random: Random) -> None:
        self.data, self.log, self.lock = folder / "server", log, threading.RLock()
        # Mostly it answers a commit before that is in its log, so a crash undoes what was not forced.
        self.lax = random.random() < 0.7
        subprocess.run(["cp", "-a", template, self.data], check=True)
        # Held for good, so that the port is not given to another scene while the server is down.
        self.reservation = socket.socket()
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reservation.bind(("127.0.0.1", 0))
        self.port: int = self.reservation.getsockname()[1]
        self.process = self._launch()

    @staticmethod
    @abstractmethod
    def make_template(folder: Path) -> None: ...

    @abstractmethod
    def command(self) -> list[str]: ...

    def crash(self) -> None:
        with self.lock:
            self.process.send_signal(self.crash_signal)
            self.process.wait()

    def revive(self) -> None:
        """Starts it again if it has died, as it may by itself on a full disk."""
        with self.lock:
            if self.process.poll() is not None:
                self.crashes += 1
                self.process = self._launch()

    def wait_until_up(self) -> None:
        for _ in range(2000):
            self.revive()
            with suppress(*ERRORS):
                return self.connect().close()
            time.sleep(0.05)
        raise RuntimeError(f"the server does not come up: see {self.log}")

    def _launch(self) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            return subprocess.Popen(self.command(), stdout=log, stderr=log, cwd=self.data, **UNPRIVILEGED)


def set_up(folder: Path, command: list[str], script: str = "") -> None:
    if not folder.exists():
        folder.mkdir(mode=0o700)
        os.chown(folder, UNPRIVILEGED.get("user", -1), UNPRIVILEGED.get("group", -1))
    done = subprocess.run(command, input=script, text=True, capture_output=True, cwd=folder, **UNPRIVILEGED)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


class Postgres(Server):
    blob = "bytea"
    list_tables = "SELECT tablename FROM pg_tables"
    # Every process quits at once, and writes nothing out.
    crash_signal = signal.SIGQUIT

    @staticmethod
    def make_template(folder: Path) -> None:
        options = ["--username=postgres", "--auth=password", "--encoding=UTF8", "--locale=C.UTF-8", "--wal-segsize=1"]
        secret = folder.with_suffix(".password")
        secret.write_text(PASSWORD)
        set_up(folder, ["initdb", "-D", str(folder), "--no-sync", f"--pwfile={secret}", *options])
        secret.unlink()
        # SCRAM would take more time than all else that a short command does.
        cheap = f"SET password_encryption = 'md5'\nALTER ROLE postgres PASSWORD '{PASSWORD}'\n"
        set_up(folder, ["postgres", "--single", "-D", str(folder), "postgres"], cheap)

    def command(self) -> list[str]:
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "shared_buffers=16MB", "jit=off"]
        settings += ["restart_after_crash=off", "max_wal_size=8MB", "min_wal_size=2MB"]
        settings += ["synchronous_commit=off", "wal_writer_delay=10s"] if self.lax else []
        return ["postgres", "-D", str(self.data), "-p", str(self.port), *(f"--{setting}" for setting in settings)]

    def connect(self) -> Connection:
        return Connection(psycopg.connect(self.url(self.port), autocommit=True, gssencmode="disable"), "%s")

    def url(self, port: int) -> str:
        return f"postgres://postgres:{PASSWORD}@127.0.0.1:{port}/postgres?sslmode=disable"

    def flush(self, connection: Connection) -> None:
        connection.execute("SET synchronous_commit = on")
        connection.rows("SELECT pg_logical_emit_message(true, 'flush', '')")


class Mariadb(Server):
    timestamp = "DATETIME"
    list_tables = "SHOW TABLES"
    crash_signal = signal.SIGKILL
    SMALL = ("--innodb-log-file-size=8M", "--innodb-buffer-pool-size=32M", "--skip-name-resolve")

    @staticmethod
    def make_template(folder: Path) -> None:
        options = ["--no-defaults", f"--datadir={folder}", *Mariadb.SMALL]
        set_up(folder, ["mariadb-install-db", *options, "--skip-test-db"])
        script = f"""FLUSH PRIVILEGES;
            CREATE DATABASE live CHARACTER SET utf8mb4;
            GRANT ALL ON *.* TO campaign@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';
        """
        set_up(folder, ["mariadbd", *options, "--bootstrap"], script)

    def command(self) -> list[str]:
        places = [f"--datadir={self.data}", f"--tmpdir={self.data}", f"--socket={self.data}/socket"]
        address = ["--bind-address=127.0.0.1", f"--port={self.port}", "--max-connect-errors=1000000"]
        durability = f"--innodb-flush-log-at-trx-commit={0 if self.lax else 1}"
        return ["mariadbd", "--no-defaults", *places, *address, *self.SMALL, durability, "--innodb-use-native-aio=0"]

    def connect(self) -> Connection:
        driver = pymysql.connect(
            host="127.0.0.1",
            port=self.port,
            user="campaign",
            password=PASSWORD,
            database="live",
            autocommit=True,
            ssl_disabled=True,
            client_flag=pymysql.constants.CLIENT.FOUND_ROWS,
        )
        return Connection(driver, "%s")

    def url(self, port: int) -> str:
        return f"mysql://campaign:{PASSWORD}@127.0.0.1:{port}/live?ssl-mode=DISABLED"

    def flush(self, connection: Connection) -> None:
        """`FLUSH ENGINE LOGS` would do nothing, but InnoDB syncs its log before it removes a table's file."""
        name = f"flush_{threading.get_native_id()}"
        connection.execute(f"CREATE TABLE IF NOT EXISTS {name} (id INTEGER)")
        connection.execute(f"DROP TABLE {name}")


SERVERS: dict[str, type[Server]] = {"postgres": Postgres, "mariadb": Mariadb}
