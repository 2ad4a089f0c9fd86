"""Blocks talking to their neighbours.

`frames`, `link`, `roster`, `reduction`, `lanes` and `mesh` are the protocol, and do no I/O. `network` is its
blocking face, which the training loop calls, and a `driver` feeds it. `server`, `client` and `wire` carry it
over gRPC.
"""

import os

# gRPC would log every stream that closes and every failed connection, which our own messages explain.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
