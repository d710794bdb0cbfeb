"""Identical, warm copies of a workload in each database."""

import csv
import os
import shutil
import sqlite3
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from cache import NULL, csv_of, kept, name_of
from timing import output
from workload import Shape, Table

COPY = "rowvault_bench"

# Commits one statement, and returns when it is durable.
Writer = Callable[[str], object]


class Database(ABC):
    name: str
    types: dict[str, str]

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def reset(self, shape: Shape) -> None:
        """Replaces the copy with an untouched one, and leaves nothing for the disk to catch up on."""
        self._copy(shape)
        os.sync()

    def settle(self) -> None:
        """Does now what the server would do in the minutes after a run, in the way of the next measurement."""
        os.sync()

    def create(self, table: Table) -> str:
        columns = [f"{name} {self.types.get(kind, kind)}" for name, kind in table.columns]
        columns[0] += " NOT NULL PRIMARY KEY"
        if table.parent:
            columns.append(f"FOREIGN KEY ({table.columns[1][0]}) REFERENCES {table.parent} (id)")
        return f"CREATE TABLE {table.name} ({', '.join(columns)});"

    def index(self, table: Table) -> str:
        kinds = [("UNIQUE INDEX", table.unique), ("INDEX", table.indexes)]
        return "".join(
            f"CREATE {kind} {table.name}_{on} ON {table.name} ({on});" for kind, all_on in kinds for on in all_on
        )

    @property
    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def sql(self, statements: str) -> str:
        """Runs statements on the copy, and gives what they print."""

    @abstractmethod
    def writer(self) -> AbstractContextManager[Writer]:
        """One connection to the copy."""

    @abstractmethod
    def _copy(self, shape: Shape) -> None: ...


@contextmanager
def piped(client: list[str]) -> Iterator[Writer]:
    """A command-line client that stays connected, and ends at its first error."""
    with subprocess.Popen(client, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def write(statement: str) -> None:
            assert process.stdin and process.stdout
            print(f"{statement}; SELECT 1;", file=process.stdin, flush=True)
            if not process.stdout.readline():
                raise RuntimeError(f"{client[0]} ended at: {statement}")

        write("SELECT 1 FROM ticket LIMIT 0")
        yield write


class Postgres(Database):
    name = "postgres"
    types = {"prose": "text", "moment": "timestamptz"}

    @property
    def url(self) -> str:
        return self._url(COPY)

    def _url(self, database: str) -> str:
        return urlsplit(os.environ["ROWVAULT_TEST_POSTGRES"])._replace(path=database, query="sslmode=disable").geturl()

    def client(self, *statements: str, database: str = COPY) -> list[str]:
        commands = ["SET timezone = UTC", "SET client_min_messages = warning", *statements]
        return [*self.psql(database), *(f"-c{command}" for command in commands)]

    def psql(self, database: str = COPY) -> list[str]:
        return ["psql", "-XqAt", "-vON_ERROR_STOP=1", self._url(database)]

    def sql(self, statements: str) -> str:
        return output(self.client(statements))

    def writer(self) -> AbstractContextManager[Writer]:
        return piped(self.psql())

    def settle(self) -> None:
        output(self.client("VACUUM ANALYZE", "CHECKPOINT"))
        super().settle()

    def empty_ledger(self) -> str:
        self._replace(f"{COPY}_ledger", "template1")
        return self._url(f"{COPY}_ledger")

    def _administer(self, *statements: str) -> str:
        return output(self.client(*statements, database="postgres"))

    def _replace(self, database: str, template: str) -> None:
        create = f"CREATE DATABASE {database} TEMPLATE {template} STRATEGY FILE_COPY"
        self._administer(f"DROP DATABASE IF EXISTS {database} WITH (FORCE)", create)

    def _load(self, shape: Shape) -> None:
        self._replace(COPY, "template1")
        for table in shape.tables():
            load = rf"\copy {table.name} FROM '{csv_of(shape, table)}' (FORMAT csv, NULL '{NULL}')"
            output(self.client(self.create(table), load, self.index(table)))
        output(self.client("CREATE EXTENSION pg_prewarm", "VACUUM (FREEZE, ANALYZE)"))
        self._administer(f"ALTER DATABASE {COPY} RENAME TO {name_of(shape)}")

    def _copy(self, shape: Shape) -> None:
        if not self._administer(f"SELECT 1 FROM pg_database WHERE datname = '{name_of(shape)}'"):
            self._load(shape)
        self._replace(COPY, name_of(shape))
        self.sql("SELECT pg_prewarm(oid) FROM pg_class WHERE relnamespace = 'public'::regnamespace")


class MariaDb(Database):
    name = "mariadb"
    types = {"prose": "mediumtext", "moment": "datetime", "uuid": "char(36)"}

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.server = urlsplit(os.environ["ROWVAULT_TEST_MYSQL"])

    @property
    def url(self) -> str:
        return self.server._replace(path=COPY, query="ssl-mode=disabled").geturl()

    def client(self, *options: str) -> list[str]:
        server = self.server
        login = [f"-h{server.hostname}", f"-P{server.port}", f"-u{server.username}", f"-p{server.password}"]
        return ["mariadb", "--no-defaults", "--local-infile", "-NB", *login, *options]

    def sql(self, statements: str) -> str:
        return output(self.client(COPY, "-e", statements))

    def writer(self) -> AbstractContextManager[Writer]:
        return piped(self.client("--unbuffered", COPY))

    def _copy(self, shape: Shape) -> None:
        """InnoDB has no templates, so each copy is loaded."""
        create = f"DROP DATABASE IF EXISTS {COPY}; CREATE DATABASE {COPY} CHARACTER SET utf8mb4"
        output(self.client("-e", f"SET GLOBAL local_infile = 1; {create}"))
        for table in shape.tables():
            load = f"LOAD DATA LOCAL INFILE '{csv_of(shape, table)}' INTO TABLE {table.name} FIELDS TERMINATED BY ',';"
            flush = f"ANALYZE TABLE {table.name}; FLUSH TABLES {table.name} FOR EXPORT; UNLOCK TABLES"
            self.sql(self.create(table) + load + self.index(table) + flush)


class Sqlite(Database):
    name = "sqlite"
    types = {"prose": "text", "moment": "datetime", "uuid": "text", "bigint": "integer"}

    @property
    def path(self) -> Path:
        return self.folder / f"{COPY}.db"

    @property
    def url(self) -> str:
        return f"sqlite:{self.path}"

    def sql(self, statements: str) -> str:
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            return "\n".join("|".join(map(str, row)) for row in connection.execute(statements))

    @contextmanager
    def writer(self) -> Iterator[Writer]:
        with closing(sqlite3.connect(self.path, isolation_level=None, timeout=600)) as connection:
            connection.execute("PRAGMA synchronous = FULL")
            yield connection.execute

    def _load(self, shape: Shape, template: Path) -> None:
        with closing(sqlite3.connect(template)) as connection:
            for table in shape.tables():
                connection.execute(self.create(table))
                marks = ", ".join([f"nullif(?, '{NULL}')"] * len(table.columns))
                with csv_of(shape, table).open(newline="") as file:
                    connection.executemany(f"INSERT INTO {table.name} VALUES ({marks})", csv.reader(file))
                connection.executescript(self.index(table))
            connection.executescript("ANALYZE; PRAGMA journal_mode = WAL")

    def _copy(self, shape: Shape) -> None:
        for leftover in self.folder.glob(f"{COPY}.db*"):
            leftover.unlink()
        shutil.copyfile(kept(f"{name_of(shape)}.db", partial(self._load, shape)), self.path)
