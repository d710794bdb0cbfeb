"""Write a rowvault plugin in Python, one record at a time.

A plugin is a class, and its settings are the keyword arguments of its constructor. It has any of the
methods select, archive and destroy. Each takes a Record and returns PROCEED or keep(reason). An
exception fails that one record. End the module with `Hooks = rowvault.export(TheClass)`.
"""

from __future__ import annotations

import inspect
import json
import struct
from bisect import bisect_left
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports import hooks as wire
from wit_world.imports import http

Cell = int | float | str | bytes | None

PROCEED = object()


def keep(reason: str) -> object:
    """A report counts records by reason, so leave their values out of it."""
    return wire.Objection_Keep(reason)


def take_if(wanted: bool) -> object:
    return PROCEED if wanted else keep("not selected")


def request(method: str, url: str, headers: dict[str, str] | None = None, body: bytes = b"") -> http.Response:
    """Asks one of the plugin's allow_hosts. The response has a status, headers and a body."""
    try:
        return http.send(http.Request(method, url, list((headers or {}).items()), body))
    except Err as error:
        raise OSError(error.value) from None


class Row:
    """row[column] is None, an int, a float, a str or bytes. Decimals, JSON and times are str."""

    def __init__(self, call: _Call, part: int, index: int) -> None:
        self._call, self._part, self._index = call, part, index

    def __getitem__(self, column: str) -> Any:
        vector, row = self._call.batch.parts[self._part].vectors[self._place(column)], self._index
        match vector.classes[row]:
            case 0:
                return None
            case 1 | 2 as number:
                return struct.unpack("<q" if number == 1 else "<d", struct.pack("<Q", vector.numbers[row]))[0]
            case other:
                data = vector.bytes[vector.offsets[row] : vector.offsets[row + 1]]
                return data.decode() if other == 3 else data

    def __setitem__(self, column: str, value: Cell) -> None:
        """In archive, changes a column that the plugin lists in `changes`."""
        access = self._call.access[self._part]
        if column not in access.changes:
            raise LookupError(f"{access.table}.{column} is not among its changes")
        self._call.changes.append(wire.Change(self._part, self._index, self._place(column), _encode(value)))

    def _place(self, column: str) -> int:
        access = self._call.access[self._part]
        if column not in access.reads:
            raise LookupError(f"{access.table}.{column} is not among its reads")
        return access.reads.index(column)


class Record(Row):
    def __init__(self, call: _Call, index: int) -> None:
        super().__init__(call, 0, index)
        #: The same each time that a hook sees this record.
        self.id = call.batch.ids[index]
        #: In a preview or a test, answer as usual but have no side effects.
        self.dry_run = call.dry_run

    @property
    def retained_since(self) -> datetime | None:
        """In destroy, the time that the record's retention counts from, or None."""
        since = self._call.batch.since[self._index] if self._call.batch.since else None
        return None if since is None else datetime.fromtimestamp(0, UTC) + timedelta(microseconds=since)

    def related(self, table: str) -> list[Row]:
        for part, rows in enumerate(self._call.batch.parts):
            if part > 0 and rows.table == table:
                first, end = (bisect_left(rows.owners, self._index + n) for n in (0, 1))
                return [Row(self._call, part, index) for index in range(first, end)]
        raise LookupError(f"no column of {table} is among its reads")


class _Call:
    def __init__(self, batch: wire.Batch, access: list[wire.Access], dry_run: bool) -> None:
        self.batch, self.access, self.dry_run = batch, access, dry_run
        self.changes: list[wire.Change] = []

    def answer(self, hook: Callable[[Record], object]) -> wire.Answer:
        verdicts, objections = [], []
        for index in range(len(self.batch.ids)):
            earlier = len(self.changes)
            try:
                verdict = hook(Record(self, index))
                if verdict is not PROCEED and not isinstance(verdict, wire.Objection_Keep):
                    raise TypeError("a hook must return PROCEED or keep(reason)")
            except Exception as error:
                verdict = wire.Objection_Fail(_explain(error))
            if verdict is not PROCEED:
                del self.changes[earlier:]
                objections.append(verdict)
            verdicts.append(0 if verdict is PROCEED else len(objections))
        return wire.Answer(verdicts, objections, self.changes)


def _encode(value: Cell) -> wire.Value:
    match value:
        case None:
            return wire.Value_Null()
        case int():
            return wire.Value_Int(int(value))
        case float():
            return wire.Value_Real(value)
        case str():
            return wire.Value_Text(value)
        case bytes():
            return wire.Value_Bytes(value)
    raise TypeError(f"a column cannot hold a {type(value).__name__}")


def _explain(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _access(plugin: object, context: wire.Context) -> list[wire.Access]:
    """`reads` and `changes` list `column` or `table.column`. With no `reads`, it reads its whole row."""
    own = wire.Access(context.table.name, [], [])
    related: dict[str, wire.Access] = {}
    changes = list(getattr(plugin, "changes", []))
    reads = list(getattr(plugin, "reads", [column.name for column in context.table.columns]))
    for name in dict.fromkeys(reads + changes):
        access, table, column = own, context.table, name
        for other in context.related:
            if name.startswith(other.name + "."):
                access = related.setdefault(other.name, wire.Access(other.name, [], []))
                table, column = other, name.removeprefix(other.name + ".")
        if all(offered.name != column for offered in table.columns):
            raise LookupError(f"{table.name} has no column {column!r}")
        access.reads.append(column)
        if name in changes:
            access.changes.append(column)
    return [own, *related.values()]


def export(plugin_class: type, version: str = "0.0.0") -> type:
    class Hooks(exports.Hooks):
        # componentize-py may make a new Hooks for each call, so the state is the class's.
        planned: Any = None

        def describe(self) -> wire.About:
            stages = [stage for stage in wire.Stage if hasattr(plugin_class, stage.name.lower())]
            return wire.About(version, stages, list(inspect.signature(plugin_class).parameters))

        def plan(self, context: wire.Context) -> wire.Needs:
            try:
                plugin = plugin_class(**json.loads(context.settings))
                access = _access(plugin, context)
            except Exception as error:
                raise Err(_explain(error)) from None
            Hooks.planned = plugin, access, context.dry_run
            return wire.Needs([], False, access)

        def select(self, batch: wire.Batch) -> wire.Answer:
            return self.judge("select", batch)

        def archive(self, batch: wire.Batch) -> wire.Answer:
            return self.judge("archive", batch)

        def destroy(self, batch: wire.Batch) -> wire.Answer:
            return self.judge("destroy", batch)

        def judge(self, hook: str, batch: wire.Batch) -> wire.Answer:
            plugin, access, dry_run = Hooks.planned
            return _Call(batch, access, dry_run).answer(getattr(plugin, hook))

    return Hooks
