"""A worker for a format of our own, with lines such as `2024-03-01T09:30:00Z ana signed in`.

Run this, then: telha ingest --format log app.log
"""

from collections.abc import Iterator
from datetime import datetime

from workers_common import Edge, IngestJob, Node, Row, SetAside, worker


@worker("log")
def read_log(job: IngestJob) -> Iterator[Row]:
    previous = None
    for number, line in enumerate(job.text_file(), 1):
        span = job.write(line, {"line": number})
        if not line.strip():
            continue
        try:
            time, user, action = line.strip().split(maxsplit=2)
            moment = datetime.strptime(time, "%Y-%m-%dT%H:%M:%S%z")
        except ValueError:
            yield SetAside("expected a time, a user and an action", span)
            continue
        event = Node("Event", {"user": user, "action": action}, valid_from=moment, spans=[span])
        yield event
        if previous:
            yield Edge("FOLLOWS", event, previous, valid_from=moment)
        previous = event


if __name__ == "__main__":
    read_log.main()
