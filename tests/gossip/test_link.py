"""Two real ends of a link, joined in memory."""

import itertools
import random

import pytest

from flower_dasa.gossip import frames
from flower_dasa.gossip.frames import CHUNK, Kind, Message, ProtocolError
from flower_dasa.gossip.link import CONTROL_LIMIT, Link


def carry(sender, receiver, now=0.0):
    received = []
    while frame := sender.next_frame(now):
        received.append(receiver.receive(frame, now))
    return [message._replace(payload=bytes(message.payload)) for message in received if message]


def connect(a, b, now=0.0):
    for _ in range(3):
        carry(a, b, now)
        carry(b, a, now)
    assert a.session == b.session != 0


@pytest.fixture
def ends():
    tokens = itertools.count(1)
    a, b = (Link(me, 1 - me, 10.0, lambda: next(tokens) ** 3) for me in (0, 1))
    connect(a, b)
    return a, b


@pytest.mark.parametrize("seed", range(20))
def test_messages_arrive_once_and_in_order_however_streams_break(ends, seed):
    (a, b), rng = ends, random.Random(seed)
    sizes = [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 3 * CHUNK]
    sent = [Message(Kind.ROUND, k, 0, rng.randbytes(rng.choice(sizes))) for k in range(8)]
    for message in sent:
        a.send(message)
    received = []
    while not a.delivered:
        frame = a.next_frame(0.0)
        if frame is None or rng.random() < 0.2:
            a.rewind()
        elif message := b.receive(frame, 0.0):
            received.append(message._replace(payload=bytes(message.payload)))
        if rng.random() < 0.3:
            b.rewind()
            carry(b, a)
    assert received == sent


@pytest.mark.parametrize("length", [0, 5, CHUNK, CHUNK + 1, 2 * CHUNK + 7])
def test_wire_size_is_the_size_of_the_frames(ends, length):
    ends[0].send(Message(Kind.ROUND, payload=bytes(length)))
    assert sum(map(len, iter(lambda: ends[0].next_frame(0.0), None))) == frames.wire_size(length)


def test_nothing_crosses_from_one_session_to_the_next(ends):
    a, b = ends
    first = a.session
    a.send(Message(Kind.ROUND, 1))
    late = a.next_frame(0.0)
    b.reset()
    assert b.receive(late, 0.0) is None
    connect(a, b)
    assert a.session != first
    a.send(Message(Kind.ROUND, 2))
    assert [message.key for message in carry(a, b)] == [2]


def test_heartbeats_keep_an_idle_link_up_and_silence_ends_it(ends):
    a, b = ends
    for now in range(100):
        assert a.tick(now)
        assert b.tick(now)
        connect(a, b, now)
    assert a.tick(108.9)
    assert not a.tick(109.1)


def test_a_peer_that_acknowledges_nothing_cannot_fill_memory(ends):
    payload = bytes(CONTROL_LIMIT)
    for _ in range(17):
        ends[0].send(Message(Kind.ROUND, payload=payload))
    assert not ends[0].tick(0.0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sender": 2}, "another sender"),
        ({"length": CONTROL_LIMIT + 1}, "too large"),
        ({"length": 2}, "unlike its frames"),
        ({"sequence": 5}, "out of order"),
        ({"ack": 5}, "never sent"),
        ({"piece": Message(Kind.ROUND, payload=bytes(CHUNK + 1))}, "a frame of"),
        ({"piece": Message(200)}, "malformed"),
    ],
)
def test_a_bad_frame_is_refused_with_its_fault(ends, change, cause):
    a, b = ends
    a.send(Message(Kind.ROUND, payload=b"abcd"))
    frame = frames.decode(a.next_frame(0.0))
    with pytest.raises(ProtocolError, match=cause):
        b.receive(frames.encode(frame._replace(**change)), 0.0)


def test_another_version_of_the_protocol_is_named(ends):
    ends[0].rewind()
    with pytest.raises(ProtocolError, match="wire protocol 9"):
        ends[1].receive(b"\x09" + ends[0].next_frame(0.0)[1:], 0.0)
