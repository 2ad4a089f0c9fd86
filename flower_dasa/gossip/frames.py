"""The wire format: a 64-byte header, then up to `CHUNK` bytes of a message."""

import struct
from enum import IntEnum
from typing import NamedTuple

VERSION = 2
CHUNK = 256 * 1024
_HEADER = struct.Struct("<HBxIQQQQQQQ")
MAX_FRAME = _HEADER.size + CHUNK

Payload = bytes | memoryview


class ProtocolError(Exception):
    """The peer sent what no correct peer would. The link is dropped and training goes on."""


class Kind(IntEnum):
    HEARTBEAT = 0  # not a message: it only shows life, and acknowledges
    ROUND = 1  # tensors, or their coded differences, for iteration `key` and round `turn`
    ROSTER = 2  # news of which links are up
    ASK = 3  # I am waiting for the reduce `key`
    PART = 4  # my subtree's share of the reduce `key`, under the view `turn`
    TOTAL = 5  # the answer to the reduce `key`
    READY = 6  # I can train; `turn` stands for what I agreed on at set-up
    OPEN = 7  # I use this link from iteration `key`; `turn` is the epoch that I could continue
    JUMP = 8  # I skip to iteration `key`
    WANT = 9  # I am behind: send me your state
    STATE = 10  # my state, at iteration `key`
    MARK = 11  # everyone checkpoints at iteration `key`; if `turn`, someone leaves there
    BYE = 12  # I am leaving; if there is text, because of that failure


class Message(NamedTuple):
    kind: int
    key: int = 0
    turn: int = 0
    payload: Payload = b""


class Frame(NamedTuple):
    sender: int
    source: int  # the sender's session token
    target: int  # the receiver's, as far as the sender knows
    ack: int  # how many frames the sender has taken in this session
    sequence: int
    length: int  # of the whole message
    piece: Message  # whose payload is this frame's chunk


def encode(frame: Frame) -> bytes:
    sender, source, target, ack, sequence, length, (kind, key, turn, chunk) = frame
    return _HEADER.pack(VERSION, kind, sender, source, target, ack, sequence, length, key, turn) + chunk


def decode(data: bytes) -> Frame:
    if not _HEADER.size <= len(data) <= MAX_FRAME:
        raise ProtocolError(f"a frame of {len(data)} bytes")
    version, kind, sender, source, target, ack, sequence, length, key, turn = _HEADER.unpack_from(data)
    if version != VERSION:
        raise ProtocolError(f"wire protocol {version}, where ours is {VERSION}")
    if kind > Kind.BYE or not source:
        raise ProtocolError("a malformed header")
    piece = Message(kind, key, turn, memoryview(data)[_HEADER.size :])
    return Frame(sender, source, target, ack, sequence, length, piece)


def wire_size(length: int) -> int:
    """The bytes of all the frames of a message."""
    return length + _HEADER.size * max(1, -(-length // CHUNK))
