"""Asking every device how it is doing, and working out from two such polls which one holds the rest back."""

import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from flower_dasa.errors import NeighbourError
from flower_dasa.gossip import client, tls

TIMEOUT = 3.0
LAGGING = 1.25
"""A device holds the rest back if its own work takes this many times that of the median other device."""

Amount = Annotated[float, Field(ge=0, lt=1e30)]
Whole = Annotated[int, Field(ge=0, lt=10**18)]


class Answer(BaseModel):
    """What a block says to `status`. The figures are there once it trains."""

    version: Literal[1]
    agent: Whole
    stage: Annotated[str, Field(pattern=r"^[a-z ]{1,32}$")]
    links: dict[Whole, bool]
    waiting_for: list[Whole]
    iteration: Whole | None = None
    iterations: Whole | None = None
    loss: float | None = None
    steps: Whole = 0
    seconds: Amount = 0
    seconds_in_gossip: Amount = 0
    bytes_sent: Amount = 0


@dataclass(frozen=True)
class Poll:
    time: float
    answers: list[Answer | str]
    """Each agent's answer, or why there is none."""


@dataclass(frozen=True)
class Row:
    answer: Answer
    speed: float | None = None
    """Iterations a second."""
    work: float | None = None
    """Seconds an iteration, apart from the wait for neighbours."""


def ask(address: str, agent: int, credentials: tls.Credentials | None) -> Answer | str:
    try:
        said = client.ask(address, "status", b"", credentials, tls.agent_name(agent), TIMEOUT)
        answer = Answer.model_validate_json(said)
    except NeighbourError as error:
        why = "".join(filter(str.isprintable, str(error)))[:300]
        plain = {"Connection refused": "connection refused", "Method not found": "it is starting"}
        return next((f"{address}: {text}" for sign, text in plain.items() if sign in why), why)
    except ValidationError:
        return f"{address}: its answer is not one that this release knows"
    return answer if answer.agent == agent else f"{address} is agent {answer.agent}, not agent {agent}"


def poll(peers: Sequence[str], credentials: tls.Credentials | None) -> Poll:
    began = time.monotonic()
    with ThreadPoolExecutor(256) as threads:
        return Poll(began, list(threads.map(ask, peers, range(len(peers)), [credentials] * len(peers))))


def compare(before: Poll, now: Poll) -> dict[int, Row]:
    """A row for each agent that answers now."""
    rows = {}
    for agent, (old, new) in enumerate(zip(before.answers, now.answers, strict=True)):
        if isinstance(new, str):
            continue
        rows[agent] = Row(new)
        # The counters of a device that has just started, or started again, cannot be subtracted.
        if (
            isinstance(old, Answer)
            and old is not new
            and old.iteration is not None
            and new.steps >= old.steps
        ):
            steps, waited = new.steps - old.steps, new.seconds_in_gossip - old.seconds_in_gossip
            work = max(0.0, new.seconds - old.seconds - waited) / steps if steps and waited >= 0 else None
            rows[agent] = Row(new, steps / (now.time - before.time), work)
    return rows


def holding_back(rows: dict[int, Row]) -> int | None:
    """Gossip keeps all at one speed, so the slow one is the one that does not wait."""
    work = {agent: row.work for agent, row in rows.items() if row.work is not None}
    if len(work) > 1:
        slowest = max(work, key=work.__getitem__)
        others = statistics.median(seconds for agent, seconds in work.items() if agent != slowest)
        return slowest if work[slowest] > LAGGING * others else None
    # Nothing has moved: follow the waiting to its end, which may be a device that does not answer.
    awaited = [agent for row in rows.values() for agent in row.answer.waiting_for]
    ends = [agent for agent in awaited if agent not in rows or not rows[agent].answer.waiting_for]
    return max(ends, key=ends.count, default=None)
