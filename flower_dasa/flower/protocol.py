"""What the strategy and its nodes say to each other through Flower.

Each message holds one of these models as JSON. The user's own handlers keep the plain `query` and `train`.
"""

import re
from typing import Annotated, Any, TypeVar

from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, RecordDict
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from flower_dasa import errors
from flower_dasa.config.network import MAX_AGENTS
from flower_dasa.errors import DasaError, RunError

VERSION = 1
ACTION = "gossip"
QUERY, TRAIN = f"query.{ACTION}", f"train.{ACTION}"
ARRAYS, FILES = "arrays", "files"
MAX_TEXT = 256 * 2**20

Agent = Annotated[int, Field(ge=0, lt=MAX_AGENTS)]
Count = Annotated[int, Field(ge=1, le=MAX_AGENTS)]
Text = Annotated[str, Field(max_length=4096)]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Peer(Model):
    """Where a block listens, and the certificate that it will show."""

    address: Text
    certificate: Text


class Question(Model):
    peers: list[str]
    """`network.peers`, for nodes that have no address of their own."""


class Card(Model):
    """A node's answer to the question of who it is."""

    agent: Agent
    partitions: Count | None
    host: Text
    evaluates: bool
    """Whether its ClientApp has an `evaluate` handler."""
    peer: Peer | None = None
    """A device's. A virtual node has none until an actor runs it."""
    actors: Count = 1


class Contact(Model):
    """How to reach the strategy's monitor."""

    peer: Peer
    guest_key: str = Field(repr=False)
    """Lets in the actors of a simulation, which the strategy doesn't know beforehand."""
    guest_certificate: str


class Order(Model):
    """One round's work."""

    settings: dict[str, Any]
    out: str
    """The strategy's output folder. Simulated blocks share it; devices name their own after it."""
    until: int
    conclude: bool
    """End the run there, though it has iterations left."""
    resume: bool
    overwrite: bool
    revise: bool
    reset: bool
    """Set every agent's x to the message's arrays. Otherwise they only say how the model is built."""
    want_model: bool
    waited: float
    """Seconds of set-up so far. Devices' clocks may be wrong, so it is not a time of day."""
    secret: str = Field(repr=False)
    monitor: Contact | None
    devices: list[tuple[int, Peer]]
    """Each live agent, in order. Empty in a simulation."""
    reporter: int
    """The one agent that sends the model back."""


class Answer(Model):
    iteration: int
    reporter: bool
    took_part: list[Agent] | None
    """None if the graph has split, so that others may end the round apart."""
    summary: dict[str, Any]
    metrics: list[dict[str, Any]]


M = TypeVar("M", bound=Model)


def record(model: Model) -> ConfigRecord:
    return ConfigRecord({"version": VERSION, "json": model.model_dump_json()})


def content(model: Model) -> RecordDict:
    return RecordDict({ACTION: record(model)})


def read(message: Message, kind: type[M]) -> M:
    sender = f"node {message.metadata.src_node_id}"
    fields = message.content.config_records.get(ACTION, ConfigRecord())
    if fields.get("version") != VERSION:
        raise RunError(
            f"{sender} does not speak version {VERSION} of the protocol: install one release on all"
        )
    text = fields.get("json")
    if not isinstance(text, str) or len(text) > MAX_TEXT:
        raise RunError(f"{sender} sent no {kind.__name__}, or one over {MAX_TEXT // 2**20} MiB")
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        raise RunError(
            printable(f"{sender} sent a bad {kind.__name__}: {problem['loc']} {problem['msg']}")
        ) from None


def pack_files(files: dict[str, bytes]) -> ArrayRecord:
    """As arrays, which Flower sends in chunks."""
    return ArrayRecord({name: Array("uint8", (len(data),), "bytes", data) for name, data in files.items()})


# Our failures travel as Flower's errors, under codes far above its own.
_FIRST_CODE = 1000
_FAILURES = (
    errors.RunError,
    errors.InputError,
    errors.DivergedError,
    errors.SplitError,
    errors.StoppedError,
    errors.NeighbourError,
)


def to_error(failure: DasaError) -> Error:
    kind = next((kind for kind in type(failure).__mro__ if kind in _FAILURES), RunError)
    return Error(_FIRST_CODE + _FAILURES.index(kind), str(failure))


def to_failure(error: Error, prefix: str = "") -> DasaError | None:
    """None if the error is Flower's own: the node is gone, or its ClientApp crashed or didn't load."""
    kind = dict(enumerate(_FAILURES, _FIRST_CODE)).get(error.code)
    return kind(prefix + printable(error.reason or "")) if kind else None


def printable(text: str) -> str:
    """A node's text, cut short and with no control characters to act on a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text[:4096])
