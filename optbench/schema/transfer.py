"""A study as one file: gzipped JSON, with one record on each line.

The first line is the `Header`. Each job follows, with its epochs, logs and weights after it.
"""

import re
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, Field

from optbench.schema.fields import Id
from optbench.schema.study_results import StudyStatus

FORMAT, VERSION = "optbench study", 1
MEDIA_TYPE, SUFFIX = "application/gzip", ".optbench"
MAX_FILE_BYTES = 16 << 30  # packed or unpacked
MAX_JOB_BYTES = 128 << 20  # without its weights
MAX_LINE_BYTES = 16 << 20
MAX_FILE_JOBS = 100_000  # a study's own limit does not count the jobs that it has set aside

Moment = Annotated[float, Field(ge=0, le=1e10)]  # in seconds since 1970


class Header(BaseModel):
    format: str = FORMAT
    version: int = VERSION
    status: StudyStatus
    created_at: Moment
    finished_at: Moment | None
    jobs: int = Field(ge=0, le=MAX_FILE_JOBS, description="How many follow. All have ended.")
    entry_names: list[str] = Field(description="A job's `entry` is its place among these.")
    request: dict[str, Any]
    plan: dict[str, Any]


class Imported(BaseModel):
    study_id: Id = Field(description="The study that holds the file's runs.")
    added_jobs: int = Field(description="None are added if the study had them already.")
    missing_shards: list[int] = Field(description="Those of that study, numbered from 1.")
    note: str | None = Field(None, description="Why it did not join a study of the same request.")


class Shard(NamedTuple):
    """Names one of the `total` shares of a study's seeds. The first is number 1."""

    number: int
    total: int

    @classmethod
    def read(cls, text: str) -> Self:
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise ValueError(f"write K/N with K from 1 to N, as in 2/5, and not {text[:40]!r}")
        return cls(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"
