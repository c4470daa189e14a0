"""Bots that put a source's questions to people."""

from collections.abc import Callable
from typing import Any

from telha import Client, v1
from workers_common.jobs import Job
from workers_common.runtime import Worker

Handler = Callable[["Question"], int | None]


class Question(Job):
    """One attempt at getting an answer. Each attempt goes to the next person in the ranking."""

    def __init__(self, client: Client, message: v1.JobPayload) -> None:
        super().__init__(client, message)
        self.text: str = self.payload["question"]
        self.options: list[str] = [option["label"] for option in self.payload["options"]]
        self.source_name: str = self.payload["name"]
        self.record_count: int = self.payload["nodeCount"]
        ranking: list[str] = self.payload["ranking"]
        self.person = ranking[self.attempts] if self.attempts < len(ranking) else None
        """Who to ask. None if the source named nobody."""

    def _run(self, handler: Handler) -> None:
        self._persist(*self._answer(handler(self)))

    def _failure(self, reason: str, *, permanent: bool) -> tuple[Callable[..., Any], object]:
        """A question cannot fail. It goes on to the next person."""
        return self._answer(None)

    def _answer(self, option: int | None) -> tuple[Callable[..., Any], object]:
        return self._service.SubmitClarification, v1.SubmitClarificationRequest(
            job_id=self.id, lease_generation=self.generation, option=option
        )


def clarifier(handler: Handler) -> Worker[Question]:
    """Makes a bot of a function that returns the position of the chosen option, or None for no answer."""
    return Worker("clarify", (), Question, lambda job: job._run(handler))
