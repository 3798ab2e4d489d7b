"""Makes the mistakes that the author of a client could make, and checks that the job goes on unharmed."""

import itertools
import os
import random
import sys
from array import array
from typing import Any

import grpc
import pserver_pb2 as pb
from pserver_pb2_grpc import ParameterServerStub

channel = grpc.insecure_channel(sys.argv[1], options=[("grpc.enable_http_proxy", 0)])
server = ParameterServerStub(channel)
METADATA = [("authorization", "Bearer " + os.environ["OARLOCK_TOKEN"])]
HUGE = 2**64 - 1
numbers = itertools.count(1)


def call(method: str, **fields: Any) -> Any:
    fields.setdefault("caller", pb.Caller(session=7, call=next(numbers)))
    request = getattr(pb, method + "Request")(**fields)
    return getattr(server, method)(request, metadata=METADATA, timeout=60)


def refused(reason: str, method: str, **fields: Any) -> None:
    try:
        call(method, **fields)
    except grpc.RpcError as error:
        found = f"{error.code().name}: {error.details()}"
        assert reason in found, f"{method}: expected {reason!r} in {found!r}"
    else:
        raise AssertionError(f"{method} was not refused for {reason!r}")


def floats(*values: float) -> bytes:
    return array("f", values).tobytes()


try:
    server.Join(pb.JoinRequest(), timeout=60)
    raise AssertionError("a call without a token was taken")
except grpc.RpcError as error:
    assert error.code() == grpc.StatusCode.UNAUTHENTICATED

join = {"ranks": 1, "timeout_seconds": 60, "shards": 1}
refused("has not joined", "Pull")
refused("names no caller", "Join", caller=None, **join)
refused("1 to 4096 ranks", "Join", **{**join, "ranks": 2**32 - 1})
refused("the timeout must be", "Join", **{**join, "timeout_seconds": float("nan")})
refused("no rank 1 among 1", "Join", caller=pb.Caller(rank=1), **join)
refused("INVALID_ARGUMENT", "Join", mode=9, **join)
call("Join", mode=pb.ASYNC, **join)

sgd = pb.Optimizer(kind="sgd", numbers={"momentum": 0, "weight_decay": 0})
w, large = pb.Block(name="w", rows=2, width=2), pb.Block(name="large", rows=1024, width=1024)
call("Declare", blocks=[w, large], optimizer=sgd)
good = pb.Piece(block="w", values=floats(1, 2, 3, 4))
call("Assign", pieces=[good])

refused("use more servers", "Declare", blocks=[pb.Block(rows=HUGE, width=HUGE)], optimizer=sgd)
refused("use more servers", "Declare", blocks=[pb.Block(rows=0, width=HUGE)], optimizer=sgd)
refused("two blocks are called", "Declare", blocks=[w, w], optimizer=sgd)
refused("names no optimizer", "Declare", blocks=[w])
refused("no optimizer called `lion`", "Declare", blocks=[w], optimizer=pb.Optimizer(kind="lion"))
refused("`momentum` is missing", "Declare", blocks=[w], optimizer=pb.Optimizer(kind="sgd"))
for method in ["Assign", "Push"]:
    nines = pb.Piece(block="w", values=floats(9, 9, 9, 9))
    refused("no block called `v`", method, pieces=[nines, pb.Piece(block="v")])
    refused("not whole floats", method, pieces=[nines, pb.Piece(block="w", values=b"abc")])
    refused("has 4 elements", method, pieces=[pb.Piece(block="w", offset=HUGE, values=floats(1, 2))])
    refused("OUT_OF_RANGE", method, pieces=[pb.Piece(block="large", values=bytes(4 << 20))])
refused("has 1 slots", "Assign", pieces=[good], slot=1)
refused("must start at element 0", "Push", pieces=[pb.Piece(block="w", offset=2, values=floats(1, 2))])
refused("is out of range", "Push", pieces=[pb.Piece(block="w", ids=[HUGE], values=floats(1, 2))])
refused("are not 2 rows", "Push", pieces=[pb.Piece(block="w", ids=[0, 1], values=floats(1, 2))])
refused("is out of range", "Pull", slices=[pb.Slice(block="w", ids=[2])])
refused("has 4 elements", "Pull", slices=[pb.Slice(block="w", offset=1, count=HUGE)])
refused("a pull gives at most", "Pull", slices=[pb.Slice(block="large", ids=[0] * 1000)])
refused("a rank brings at most", "AllGather", data=bytes((3 << 20) + 1))
refused("must be finite", "Update", step=pb.Step(rate=float("inf")))
refused("needs a number", "Push", caller=pb.Caller(session=7))
refused("comes after call", "Push", caller=pb.Caller(session=7, call=1), pieces=[good])
refused("has not joined", "Push", caller=pb.Caller(session=8, call=HUGE), pieces=[good])
refused("has not joined", "Leave", caller=pb.Caller(rank=5, session=7), failure="not mine to end")

refused("no table was opened", "PullKeys", keys=[1])
refused("has no settings", "OpenTable")
call("OpenTable", settings=pb.TableSettings(width=1, rate=0.5, initial_squares=3, bound=10, embedx_threshold=10))
refused("no pass is open", "PullKeys", keys=[1])
call("FeedPass", keys=[1, HUGE])
refused("has not begun", "FeedPass", keys=[2])
call("BeginPass")
refused("key 2 was not fed", "PullKeys", keys=[2])
refused("key 2 was not fed", "PushKeys", keys=[1, 2], values=floats(*[9] * 8))
refused("are not 4 values", "PushKeys", keys=[1], values=floats(9))
refused("a pull gives at most", "PullKeys", keys=[1] * 100_000)
refused("no save was started", "SaveTable")
refused("while a pass is fed or open", "LoadTable", data=b"no table")
call("PushKeys", keys=[1], values=floats(1, 0, float("nan"), 0))
refused("key 1 is not finite", "Update", step=pb.Step(rate=1, factor=1))
call("Update")
call("PushKeys", keys=[HUGE], values=floats(2, 1, 1, 0))

noise = random.Random(1)
for method in pb.DESCRIPTOR.services_by_name["ParameterServer"].methods:
    raw = channel.unary_unary(f"/{method.containing_service.full_name}/{method.name}")
    for _ in range(10):
        try:
            raw(noise.randbytes(noise.randrange(40)), metadata=METADATA, timeout=60)
            raise AssertionError(f"{method.name} took random bytes")
        except grpc.RpcError as error:
            assert error.code().name in ["INTERNAL", "INVALID_ARGUMENT", "FAILED_PRECONDITION"], error

call("Update", step=pb.Step(rate=1, factor=1, table_scale=1))
rows = array("f", call("PullKeys", keys=[1, HUGE]).values).tolist()
assert (rows[:3], rows[9:12]) == ([0, 0, 0], [2, 1, 0.25]), rows
assert call("Pull", slices=[pb.Slice(block="w", count=4)]).values == good.values
print("all refused")
