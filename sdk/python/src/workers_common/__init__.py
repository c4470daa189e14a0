"""The runtime of Telha's workers. A worker is a decorated function or generator:

    @worker("notes")
    def notes(job: IngestJob) -> Iterator[Row]:
        for line in job.text_file():
            yield Node("Note", {"text": line.strip()}, spans=[job.write(line)])

    notes.main()

The runtime signs tokens, leases jobs, keeps the leases alive, batches the rows into submissions,
replays one whose reply was lost, reports failures, and stops cleanly on a signal.
"""

from workers_common.command import at_least, escaped, parser
from workers_common.ingestion import IngestJob, worker
from workers_common.jobs import Job, LeaseLostError, PermanentError
from workers_common.questions import Question, clarifier
from workers_common.rows import Ambiguity, Edge, Node, Row, SetAside, Span
from workers_common.runtime import Worker
from workers_common.syncing import Next, SyncJob, connector

__all__ = [
    "Ambiguity",
    "Edge",
    "IngestJob",
    "Job",
    "LeaseLostError",
    "Next",
    "Node",
    "PermanentError",
    "Question",
    "Row",
    "SetAside",
    "Span",
    "SyncJob",
    "Worker",
    "at_least",
    "clarifier",
    "connector",
    "escaped",
    "parser",
    "worker",
]
