"""Identical, warm copies of a workload in each database."""

import csv
import os
import shutil
import sqlite3
import subprocess
from abc import ABC, abstractmethod
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from workload import Shape, Table

COPY = "rowvault_bench"


def output(command: list[str]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def template_of(shape: Shape) -> str:
    return f"{COPY}_{abs(hash(shape))}"


class Database(ABC):
    name: str
    types: dict[str, str]

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.loaded: set[Shape] = set()

    def reset(self, shape: Shape) -> None:
        """Replaces the copy with an untouched one, and leaves nothing for the disk to catch up on."""
        if shape not in self.loaded:
            self._load(shape)
            self.loaded.add(shape)
        self._copy(shape)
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

    def _csv(self, shape: Shape, table: Table) -> Path:
        path = self.folder / f"{template_of(shape)}_{table.name}.csv"
        if not path.exists():
            with path.open("w", newline="") as file:
                rows = ([r"\N" if value is None else value for value in row] for row in shape.rows(table.name))
                csv.writer(file, lineterminator="\n").writerows(rows)
        return path

    @property
    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def sql(self, statements: str) -> str:
        """Runs statements on the copy, and gives what they print."""

    @abstractmethod
    def _load(self, shape: Shape) -> None: ...

    @abstractmethod
    def _copy(self, shape: Shape) -> None: ...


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
        return ["psql", "-XqAt", "-vON_ERROR_STOP=1", self._url(database), *(f"-c{command}" for command in commands)]

    def sql(self, statements: str) -> str:
        return output(self.client(statements))

    def _replace(self, database: str, template: str) -> None:
        create = f"CREATE DATABASE {database} TEMPLATE {template} STRATEGY FILE_COPY"
        output(self.client(f"DROP DATABASE IF EXISTS {database}", create, database="postgres"))

    def _load(self, shape: Shape) -> None:
        self._replace(template_of(shape), "template1")
        for table in shape.tables():
            load = rf"\copy {table.name} FROM '{self._csv(shape, table)}' (FORMAT csv, NULL '\N')"
            output(self.client(self.create(table), load, self.index(table), database=template_of(shape)))
        output(self.client("CREATE EXTENSION pg_prewarm", "VACUUM (FREEZE, ANALYZE)", database=template_of(shape)))

    def _copy(self, shape: Shape) -> None:
        self._replace(COPY, template_of(shape))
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

    def client(self, statements: str) -> list[str]:
        server = self.server
        login = [f"-h{server.hostname}", f"-P{server.port}", f"-u{server.username}", f"-p{server.password}"]
        return ["mariadb", "--no-defaults", "--local-infile", "-NB", *login, "-e", statements]

    def sql(self, statements: str) -> str:
        return output(self.client(f"USE {COPY}; {statements}"))

    def _load(self, shape: Shape) -> None:
        output(self.client("SET GLOBAL local_infile = 1"))

    def _copy(self, shape: Shape) -> None:
        output(self.client(f"DROP DATABASE IF EXISTS {COPY}; CREATE DATABASE {COPY} CHARACTER SET utf8mb4"))
        for table in shape.tables():
            load = (
                f"LOAD DATA LOCAL INFILE '{self._csv(shape, table)}' INTO TABLE {table.name} FIELDS TERMINATED BY ',';"
            )
            settle = f"ANALYZE TABLE {table.name}; FLUSH TABLES {table.name} FOR EXPORT; UNLOCK TABLES"
            self.sql(self.create(table) + load + self.index(table) + settle)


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

    def _load(self, shape: Shape) -> None:
        template = self.folder / f"{template_of(shape)}.db"
        with closing(sqlite3.connect(template)) as connection:
            for table in shape.tables():
                connection.execute(self.create(table))
                marks = ", ".join("?" * len(table.columns))
                connection.executemany(f"INSERT INTO {table.name} VALUES ({marks})", shape.rows(table.name))
                connection.executescript(self.index(table))
            connection.executescript("ANALYZE; PRAGMA journal_mode = WAL")

    def _copy(self, shape: Shape) -> None:
        for leftover in self.folder.glob(f"{COPY}.db*"):
            leftover.unlink()
        shutil.copyfile(self.folder / f"{template_of(shape)}.db", self.path)
