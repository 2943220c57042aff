"""Which subtask of which job wrote a record.

The default logger says so in each record, and the file logger in the file's name.
"""

import re
from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct

from agenttrace_export.model import attributes as attr
from agenttrace_export.model.usage import whole_number

# Rotation and compression add to the end of the name, or put something before ".log": a number, or a date
# that may have a time or a number after it.
_ROTATED = r"(?:\.\d+|[-._](?:\d{8,}|\d{4}-\d\d-\d\d)(?:[-._T]\d{1,6}){0,5})?\.log[^/]*$"
_FILE_NAME = re.compile(r"(?:events|traces)-([0-9a-f]{32})-([^/]*?)-(\d{1,5})" + _ROTATED, re.ASCII)


class Subtask(Struct, frozen=True, gc=False):
    label: str | None
    """The job's id and the subtask's index, in the short form that records keep."""
    operator: str | None
    lineage_stream: str
    order_stream: str
    """A stream's name says how it is linked. It has the task's too: each counts its subtasks from 0."""


BY_LINEAGE, BY_ORDER = "lineage/", "order/"
UNKNOWN_SUBTASK = Subtask(None, None, BY_LINEAGE, BY_ORDER)


def subtask_of_file(name: str) -> Subtask:
    match = _FILE_NAME.search(name)
    return subtask_of(*match.groups()) if match else UNKNOWN_SUBTASK


@lru_cache(maxsize=1024)
def subtask_of(job: str, task: str | None, index: int | str | None) -> Subtask:
    label = f"{job}/{'' if index is None else index}"
    return Subtask(label, task, f"{BY_LINEAGE}{label}/{task}", f"{BY_ORDER}{label}/{task}")


@lru_cache(maxsize=1024)
def subtask_attributes(label: str) -> Mapping[str, str | int]:
    job, _, index = label.rpartition("/")
    if (number := whole_number(index)) is None:
        return {attr.FLINK_JOB_ID: job}
    return {attr.FLINK_JOB_ID: job, attr.FLINK_SUBTASK: number}
