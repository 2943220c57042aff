"""`agenttrace-export rows`, and the JSON Lines, CSV and Parquet that it writes."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import IO, Any, cast

import click
import orjson

from agenttrace_export.api.options import ReadOptions
from agenttrace_export.api.rows import COLUMNS, Row, RowMaker
from agenttrace_export.cli.options import GroupedCommand, value
from agenttrace_export.cli.stdio import json_line
from agenttrace_export.cli.viewing import View, print_answer, view_command
from agenttrace_export.files.output import STDOUT
from agenttrace_export.model.errors import FatalError, import_extra, reason
from agenttrace_export.model.prices import Prices
from agenttrace_export.model.text import printable

_Write = Callable[[list[Row]], Any]

# A spreadsheet runs a cell that begins with one of these, even after spaces.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
# Readers of Parquet are slow on many small row groups, and a group is held in memory until it is written.
_ROW_GROUP_BYTES = 8 << 20


@click.command("rows", cls=GroupedCommand, short_help="Write a flat table of runs or calls.")
@value("--of", "WHAT", "runs (the default), or model and tool calls.", type=click.Choice(list(COLUMNS)))
@value(
    "--output", "FILE", "Write a .jsonl, .csv or .parquet file. Default: print JSON Lines.", default=STDOUT
)
@view_command
def command(paths: tuple[str, ...], of: str | None, **options: Any) -> None:
    """Write one flat row for each run in logs, for a spreadsheet, DuckDB or pandas. Nothing is sent.

    \b
    Examples:
      agenttrace-export rows --output runs.csv logs/
      agenttrace-export rows --outcome failed --capture-content logs/ > failures.jsonl
    """
    writer = _WRITERS.get(os.path.splitext(options["output"])[1].lower())
    if not (writer or options["output"] == STDOUT):
        raise click.UsageError("--output must end in .jsonl, .csv or .parquet")
    try:
        maker = RowMaker.take(cast(ReadOptions, options), of or "runs", Prices(options["prices"]))
    except ValueError as error:
        raise click.UsageError(printable(str(error))) from None
    view = View(paths, options)
    if not writer:
        view.read(lambda: maker, lambda rows: print_answer(["".join(map(_line, rows))]))
        view.finish()
    with view.output_file() as target:
        # Each write is wrapped too, since `read` would take its `OSError` for a crash.
        with _writing(target.name), writer(target.file, maker.columns) as write:
            view.read(lambda: maker, _writing(target.name)(write))
        if not view.the_pass.found_no_run:
            target.commit()
            view.console.note(f"Wrote {target.name}")
    view.finish()


@contextmanager
def _writing(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FatalError(f"cannot write {name}: {reason(error)}") from error


def _line(row: Row) -> str:
    """orjson is several times faster than `json_line`, but escapes nothing beyond what JSON requires."""
    line = orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE).decode()
    return line if line.isascii() and "\x7f" not in line else json_line(row)


@contextmanager
def _to_json_lines(file: IO[bytes], columns: dict[str, type]) -> Iterator[_Write]:
    yield lambda rows: file.write("".join(map(_line, rows)).encode())


@contextmanager
def _to_csv(file: IO[bytes], columns: dict[str, type]) -> Iterator[_Write]:
    file.write(",".join(columns).encode() + b"\r\n")
    yield lambda rows: file.writelines(",".join(map(_cell, row.values())).encode() + b"\r\n" for row in rows)


def _cell(given: object) -> str:
    """Text is always quoted, or a spreadsheet that splits at semicolons could find a formula inside it."""
    if not isinstance(given, str):
        return "" if given is None else str(given).lower()
    text = given.replace('"', '""').replace("\0", "\ufffd")
    return f'"\'{text}"' if _FORMULA.match(given) else f'"{text}"'


@contextmanager
def _to_parquet(file: IO[bytes], columns: dict[str, type]) -> Iterator[_Write]:
    arrow, parquet = (import_extra(name, "parquet", "Parquet") for name in ("pyarrow", "pyarrow.parquet"))
    types = {str: "string", int: "int64", float: "double", bool: "bool", datetime: "string"}
    as_given = arrow.schema({name: types[kind] for name, kind in columns.items()})
    types[datetime] = arrow.timestamp("us", "UTC")
    schema = arrow.schema({name: types[kind] for name, kind in columns.items()})
    held = schema.empty_table()

    def write(rows: list[Row]) -> None:
        nonlocal held
        held = arrow.concat_tables([held, arrow.Table.from_pylist(rows, as_given).cast(schema)])
        if held.get_total_buffer_size() > _ROW_GROUP_BYTES:
            writer.write_table(held)
            held = schema.empty_table()

    with parquet.ParquetWriter(file, schema) as writer:
        yield write
        writer.write_table(held)


_WRITERS = {".jsonl": _to_json_lines, ".ndjson": _to_json_lines, ".csv": _to_csv, ".parquet": _to_parquet}
