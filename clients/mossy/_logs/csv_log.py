"""CSV logs: one column per field of `Experience`. Every other column is a percept."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from mossy_core.csv.reader import escape_formula, fold_text, locate_errors, read_table
from mossy_core.csv.values import Separators, parse_field
from mossy_core.errors import InvalidInput
from mossy_core.schemas.agents import Experience
from mossy_core.schemas.base import parse
from mossy_core.tokens import Percept

_TEXT_FIELDS = ("id", "action", "correct_action", "vector_model")
_SCALAR_FIELDS = ("reward", "probability", "abstained")
_JSON_FIELDS = ("percepts", "history", "vector", "allowed", "offered", "next")
_FIELDS = dict.fromkeys([*_TEXT_FIELDS, *_SCALAR_FIELDS, *_JSON_FIELDS])

_encode_json = json.JSONEncoder(ensure_ascii=False).encode


def read_experiences(path: Path) -> Iterator[tuple[int, Experience]]:
    """Yield each experience of the CSV file at `path`, with its line number."""
    separators = Separators(path)
    for line, row in read_table(path, ["action", "reward"], [*_FIELDS]):
        with locate_errors(path, line):
            experience = parse(Experience, _parse_row(row))
        separators.check(line, {column: text for column, text in row.items() if column not in _TEXT_FIELDS})
        yield line, experience


def _parse_row(row: dict[str, str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    percepts = {}
    for column, text in row.items():
        try:
            if column not in _FIELDS:
                if (value := parse_field(text)) is not None:
                    percepts[column] = value
            elif text:
                fields[column] = (
                    text
                    if column in _TEXT_FIELDS
                    else parse_field(text)
                    if column in _SCALAR_FIELDS
                    else json.loads(text)
                )
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{column}: {error}.") from None
    if isinstance(json_percepts := fields.setdefault("percepts", {}), dict):
        fields["percepts"] = percepts | json_percepts
    return fields


def write_experiences(file: TextIO, experiences: list[Experience]) -> None:
    """Write `experiences` to `file` in the CSV format."""
    headers: dict[str, str] = {}
    for percept_names in dict.fromkeys(tuple(experience.percepts) for experience in experiences):
        headers |= {fold_text(name): name for name in percept_names if fold_text(name) not in headers}
    column_indices = {name: index for index, name in enumerate(headers.values()) if _is_valid_header(name)}
    rows = [_format_row(experience, column_indices) for experience in experiences]
    used_columns = {"action", "reward"}.union(*rows)
    columns = [column for column in (*column_indices, *_FIELDS) if column in used_columns]
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(escape_formula, columns))
    writer.writerows([row.get(column, "") for column in columns] for row in rows)


def _format_row(experience: Experience, column_indices: dict[str, int]) -> dict[str, str]:
    fields = experience.model_dump(exclude_none=True)
    row = {}
    # If separate columns would change a percept's type or order, all of them go in the `percepts` JSON column.
    order = [column_indices.get(name, -1) for name in experience.percepts]
    if -1 not in order and order == sorted(order) and all(map(_can_round_trip, experience.percepts.values())):
        row = {name: _format_value(value) for name, value in fields.pop("percepts").items()}
    for column, value in fields.items():
        row[column] = _encode_json(value) if column in _JSON_FIELDS else _format_value(value)
    return row


def _format_value(value: Percept) -> str:
    return escape_formula(value) if isinstance(value, str) else str(value).lower().removesuffix(".0")


def _is_valid_header(name: str) -> bool:
    return fold_text(name) not in _FIELDS and name == name.strip() and name.isprintable()


def _can_round_trip(value: Percept | None) -> bool:
    try:
        return not isinstance(value, str) or (value == value.strip() == parse_field(value) and value.isprintable())
    except ValueError:
        return False
