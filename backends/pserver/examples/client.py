"""Trains one block on a parameter server, with nothing but grpcio and the modules made from pserver.proto.

python -m grpc_tools.protoc -Iproto --python_out=. --grpc_python_out=. pserver.proto
OARLOCK_TOKEN=... PYTHONPATH=. python examples/client.py HOST:PORT
"""

import itertools
import os
import secrets
import sys
from array import array
from typing import Any

import grpc
import pserver_pb2 as pb
from pserver_pb2_grpc import ParameterServerStub


def floats(*values: float) -> bytes:
    return array("f", values).tobytes()


def main() -> None:
    server = ParameterServerStub(grpc.insecure_channel(sys.argv[1], options=[("grpc.enable_http_proxy", 0)]))
    options = {"metadata": [("authorization", "Bearer " + os.environ["OARLOCK_TOKEN"])], "timeout": 60}
    session, numbers = secrets.randbits(64), itertools.count(1)

    def caller() -> Any:
        return pb.Caller(rank=0, session=session, call=next(numbers))

    server.Join(pb.JoinRequest(caller=caller(), ranks=1, timeout_seconds=60, shard=0, shards=1), **options)

    sgd = pb.Optimizer(kind="sgd", numbers={"momentum": 0, "weight_decay": 0})
    block = pb.Block(name="w", rows=2, width=2)
    server.Declare(pb.DeclareRequest(caller=caller(), blocks=[block], optimizer=sgd), **options)
    values = pb.Piece(block="w", values=floats(1, 2, 3, 4))
    server.Assign(pb.AssignRequest(caller=caller(), pieces=[values]), **options)

    push = pb.PushRequest(caller=caller(), pieces=[values])
    server.Push(push, **options)
    server.Push(push, **options)  # A repeat under the same number counts once.
    server.Update(pb.UpdateRequest(caller=caller(), step=pb.Step(rate=0.5, factor=1)), **options)
    reply = server.Pull(pb.PullRequest(caller=caller(), slices=[pb.Slice(block="w", count=4)]), **options)
    print("w =", array("f", reply.values).tolist())

    server.Leave(pb.LeaveRequest(caller=caller()), **options)


if __name__ == "__main__":
    main()
