"""Defines the tables. Times are seconds since 1970, on the database's clock."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
    }
)
Json = JSON(none_as_null=True)

studies = Table(
    "studies",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("status", Text, nullable=False),
    Column("request", Json, nullable=False),
    Column("plan", Json, nullable=False),
    Column("idempotency_key", Text, unique=True),
    Column("request_digest", Text),
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double),
    Index("ix_studies_status", "status", "id"),
    sqlite_autoincrement=True,  # the id of a deleted row is never given out again
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("status", Text, nullable=False),
    # Copied from the spec, for filters and routing.
    Column("dataset", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("optimizer", Text, nullable=False),
    Column("precision", Text, nullable=False),
    Column("device", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("label_digest", Text),  # a long label would not fit in a PostgreSQL index
    Column("idempotency_key", Text, unique=True),
    Column("request_digest", Text),
    # The number of the latest ticket, which alone can claim the job. It is 0 for a study's job that
    # has none yet.
    Column("ticket", Integer, nullable=False, default=0),
    Column("queue", Text),
    # The ticket by which a worker holds the job; a cohort's trials all have the first one's. Every
    # write by a worker is conditional on it.
    Column("claim", Text),
    Column("attempt", Integer, nullable=False, default=0),
    Column("failures", Integer, nullable=False, default=0),
    Column("worker_id", Text),
    Column("stage", Text),
    Column("epochs_done", Integer, nullable=False, default=0),
    Column("resumed_after", Integer, nullable=False, default=0),
    Column("timed_from", Integer, nullable=False, default=1),  # first epoch on the last hardware
    Column("checkpoint_key", Text),
    Column("checkpoint_epoch", Integer),
    Column("study_id", ForeignKey("studies.id", ondelete="CASCADE")),
    Column("entry", Integer),  # index into the study's plan
    Column("search", Integer),  # null once another job has taken its place
    Column("rung", Integer),  # null for a run on a fresh seed
    Column("trial", Integer),  # its number in its search; a seed has the winner's
    Column("searched", Json),  # that trial's values
    Column("checks", Integer),  # the id of a stored run that it repeats, to see if that holds
    Column("stop_after", Integer),  # epochs, when halving cuts a trial short
    Column("tuning_trials", Integer, nullable=False, default=0),
    Column("search_key", Text),  # names the entry of a seed that had its own search
    Column("work_key", Text),  # null unless a study may take its results
    Column("reused_from", Integer),  # the job whose results it took, which may have been deleted
    Column("board_key", Text),
    Column("board_version", BigInteger),
    Column("baseline_key", Text),  # null unless the job may serve as a default baseline
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("summary", Text),  # JSON, parsed in bulk
    Column("error", Text),
    Column("own_fault", Boolean),  # it failed in its own code, which counts against its entry
    Column("spec", Json, nullable=False),
    Column("environment", Json),
    Column("diagnosis", Json),
    Index("ix_jobs_status", "status", "id"),
    Index("ix_jobs_queue", "status", "queue"),
    Index("ix_jobs_dataset", "dataset", "id"),
    Index("ix_jobs_model", "model", "id"),
    Index("ix_jobs_optimizer", "optimizer", "id"),
    Index("ix_jobs_precision", "precision", "id"),
    Index("ix_jobs_label", "label_digest", "id"),
    Index("ix_jobs_study", "study_id", "status", "ticket", "id"),
    Index("ix_jobs_search", "study_id", "entry", "search", "status"),
    Index("ix_jobs_work", "work_key"),
    Index("ix_jobs_board", "board_key", "board_version"),
    Index("ix_jobs_entrants", "board_key", "optimizer", "precision"),
    Index("ix_jobs_baseline", "baseline_key", "id"),
    sqlite_autoincrement=True,
)

epochs = Table(
    "epochs",
    metadata,
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("epoch", Integer, primary_key=True),
    Column("measures", Json, nullable=False),  # by the names of the fields of `Epoch`
    Column("phases", Json),
    Column("evidence", Json, nullable=False),
    Column("trace", Json),  # its own steps' part, so that it is dropped and copied with the epoch
)

logs = Table(
    "logs",
    metadata,
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("text", Text, nullable=False),  # what the job printed
)

# The bytes of checkpoints and weights, by their SHA-256.
blobs = Table(
    "blobs",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

checkpoint_parts = Table(
    "checkpoint_parts",
    metadata,
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("key", Text, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("digest", ForeignKey("blobs.digest"), nullable=False),
    Index("ix_checkpoint_parts_digest", "digest"),
)

boards = Table(
    "boards",
    metadata,
    Column("key", Text, primary_key=True),
    Column("dataset", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("epochs", Integer, nullable=False),
    Column("batch_size", Integer, nullable=False),
    Column("job_count", Integer, nullable=False),
    # Raised by every change, so that a reader can fetch only the jobs that it has not seen.
    Column("version", BigInteger, nullable=False),
    Column("last_removal", BigInteger, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("problem", Json, nullable=False),
    Index("ix_boards_updated", "updated_at", "key"),
)

# Fingerprints of users' code that gave different results without changing. Each key is a digest of
# such a fingerprint, and replaces it.
superseded = Table("superseded", metadata, Column("key", Text, primary_key=True))

# The browsers that are signed in, by a digest of their cookie and the service's token.
sign_ins = Table(
    "sign_ins",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("expires_at", Double, nullable=False),
)

# The jobs and studies that a client's own workers run, by those workers' queue.
assignments = Table(
    "assignments",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("queue", Text, nullable=False),
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE")),
    Column("study_id", ForeignKey("studies.id", ondelete="CASCADE")),
    Index("ix_assignments_job", "job_id"),
    Index("ix_assignments_study", "study_id"),
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("host", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("device", Text, nullable=False),
    Column("threads", Integer, nullable=False),
    Column("queue", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("problem", Text),
    Column("eager", Json),  # the kinds of job that it does not replay, with reasons
    Column("lacks", Json),  # the plug-ins and data sets that it lacks, with reasons
    Column("started_at", Double, nullable=False),
    Column("heartbeat_at", Double, nullable=False),
)
