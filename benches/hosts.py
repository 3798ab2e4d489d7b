"""Measures a step of `wide` with each rank in a network namespace, and estimates it for real hosts.

It needs iproute2, user namespaces and /dev/net/tun. First run:
cargo build --release -p oarlock-gloo --features gloo --examples
"""

import argparse
import fcntl
import os
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from compare import RELEASE

# The network that the estimate is for.
BITS_PER_SECOND = 10e9
ONE_WAY_SECONDS = 25e-6
MTU = 9000
# Its copy is this many times slower, so that the ranks' sharing of a few cores counts for little.
SLOWDOWN = 1000
ROWS = (64, 1024, 16384)
# New namespaces keep the hosts from any real network, and end with the script, as does every process.
UNSHARE = "unshare --map-root-user --net --mount --pid --fork --kill-child --mount-proc"


def shell(*commands: str) -> None:
    subprocess.run(["sh", "-ec", "\n".join(commands)], check=True)


def address(rank: int) -> str:
    return f"10.77.0.{rank + 1}"


@contextmanager
def hosts(ranks: int) -> Iterator[None]:
    shell(*(f"ip netns add host{rank}" for rank in range(ranks)))
    try:
        yield
    finally:
        shell("ip -all netns delete")


def plug_in(rank: int, device: str) -> None:
    shell(
        f"ip link set dev {device} netns host{rank} name eth0 mtu {MTU} up",
        f"ip -n host{rank} address add {address(rank)}/24 dev eth0",
    )


@contextmanager
def fast_links(ranks: int) -> Iterator[None]:
    """Virtual cables to a bridge, which take no time but the processor's."""
    shell("ip link add switch type bridge", "ip link set switch up")
    for rank in range(ranks):
        shell(
            f"ip link add cable{rank} mtu {MTU} type veth peer name end{rank}",
            f"ip link set cable{rank} master switch up",
        )
        plug_in(rank, f"end{rank}")
    yield
    shell(*(f"ip link delete cable{rank}" for rank in range(ranks)), "ip link delete switch")


def open_tunnel(name: str) -> int:
    tunsetiff, iff_tun, iff_no_pi = 0x400454CA, 0x1, 0x1000
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tunnel, tunsetiff, struct.pack("16sH22x", name.encode(), iff_tun | iff_no_pi))
    return tunnel


def relay(tunnels: list[int], delay: float, stop: threading.Event) -> None:
    """Hands each IPv4 packet to its host after a delay. That is netem's job, but not every kernel has it."""
    waiting: deque[tuple[float, bytes]] = deque()
    with select.epoll() as poll:
        for tunnel in tunnels:
            poll.register(tunnel, select.EPOLLIN)
        while not stop.is_set():
            for tunnel, _ in poll.poll(max(waiting[0][0] - time.monotonic(), 0) if waiting else 0.1):
                packet = os.read(tunnel, MTU)
                if packet[0] >> 4 == 4:
                    waiting.append((time.monotonic() + delay, packet))
            while waiting and waiting[0][0] <= time.monotonic():
                packet = waiting.popleft()[1]
                last_byte_of_destination = packet[19]
                os.write(tunnels[last_byte_of_destination - 1], packet)


@contextmanager
def slow_links(ranks: int) -> Iterator[None]:
    """The estimate's network in slow motion: tbf limits what a host sends, and a relay delays it."""
    tunnels = [open_tunnel(f"tunnel{rank}") for rank in range(ranks)]
    limit = f"rate {BITS_PER_SECOND / SLOWDOWN:.0f}bit burst {MTU + 100} limit 8mb"
    for rank in range(ranks):
        plug_in(rank, f"tunnel{rank}")
        shell(
            f"tc -n host{rank} qdisc add dev eth0 root tbf {limit}",
            # TCP's timers are not slowed down, and must not take slow motion for loss or idleness.
            f"ip -n host{rank} route add 10.77.0.0/24 dev eth0 metric 1 rto_min 60s congctl reno",
            f"ip -n host{rank} route delete 10.77.0.0/24 dev eth0 proto kernel",
        )
    stop = threading.Event()
    thread = threading.Thread(target=relay, args=(tunnels, ONE_WAY_SECONDS * SLOWDOWN, stop), daemon=True)
    thread.start()
    yield
    stop.set()
    thread.join()
    for tunnel in tunnels:
        os.close(tunnel)


@dataclass
class Usage:
    """What the kernel has counted for a process. Gloo writes each message with one call."""

    writes: float
    bytes: float
    seconds: float


def usage(process: subprocess.Popen[str]) -> Usage:
    folder = Path(f"/proc/{process.pid}")
    counts = dict(line.split(": ") for line in (folder / "io").read_text().splitlines())
    nanoseconds = sum(int(file.read_text().split()[0]) for file in folder.glob("task/*/schedstat"))
    return Usage(int(counts["syscw"]), int(counts["wchar"]), nanoseconds / 1e9)


class Job:
    """Ranks that train when they are told to."""

    def __init__(self, stack: ExitStack, program: Path, ranks: int) -> None:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        self.ranks = []
        for rank in range(ranks):
            job = ["env", f"RANK={rank}", f"WORLD_SIZE={ranks}", f"OARLOCK_RENDEZVOUS={folder}"]
            command = [*job, "nsenter", f"--net=/run/netns/host{rank}", str(program), address(rank)]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            self.ranks.append(stack.enter_context(process))
        # All must be told to end before any is waited for.
        stack.callback(lambda: [process.stdin and process.stdin.close() for process in self.ranks])

    def train(self, steps: int, rows: int = 1) -> float:
        """The median time of a step on the slowest rank."""
        for process in self.ranks:
            print(steps, rows, file=process.stdin, flush=True)
        return max(float(process.stdout.readline()) for process in self.ranks if process.stdout)

    def usage_in_a_step(self, steps: int) -> Usage:
        """The most writes and bytes of any rank, and the ranks' mean processor time."""
        self.train(3)
        before = [usage(process) for process in self.ranks]
        self.train(steps)
        pairs = list(zip(before, map(usage, self.ranks)))
        return Usage(
            # One write is the rank's answer to us.
            max(new.writes - old.writes - 1 for old, new in pairs) / steps,
            max(new.bytes - old.bytes for old, new in pairs) / steps,
            statistics.mean(new.seconds - old.seconds for old, new in pairs) / steps,
        )


def measure(program: Path, sizes: list[int]) -> None:
    with hosts(1), fast_links(1), ExitStack() as stack:
        job = Job(stack, program, 1)
        alone = job.usage_in_a_step(200).seconds
        computing = [job.train(max(5, 20_000 // rows), rows) for rows in ROWS]
    for rows, seconds in zip(ROWS, computing):
        print(f"A step of {rows:,} rows takes one rank {seconds * 1e3:.1f} ms.")
    print("\n| Ranks | Messages | Bytes | Processor | Links |", *(f"{rows:,} rows |" for rows in ROWS))
    print("|---" * (5 + len(ROWS)) + "|")
    for ranks in sizes:
        with hosts(ranks), fast_links(ranks), ExitStack() as stack:
            used = Job(stack, program, ranks).usage_in_a_step(max(20, 400 // ranks))
        with hosts(ranks), slow_links(ranks), ExitStack() as stack:
            job = Job(stack, program, ranks)
            job.train(1)
            links = job.train(3) / SLOWDOWN
        processor = used.seconds - alone
        cells = [ranks, f"{used.writes:.0f}", f"{used.bytes / 1e3:,.0f} kB"]
        cells += [f"{seconds * 1e3:.2f} ms" for seconds in (processor, links)]
        cells += [f"{seconds / (seconds + processor + links):.0%}" for seconds in computing]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranks", nargs="*", type=int, default=[2, 8, 48, 64], help="from 2 to 254")
    parser.add_argument("--program", type=Path, default=RELEASE / "examples/steps")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not all(2 <= ranks <= 254 for ranks in options.ranks):
        parser.error("a job has 2 to 254 ranks")
    if not options.program.is_file():
        parser.error(f"{options.program} is missing: build it first")
    if not options.inside:
        os.execvp("unshare", [*UNSHARE.split(), sys.executable, *sys.orig_argv[1:], "--inside"])
    # The script deletes every named namespace that it can see, so it must see only its own.
    if os.getpid() != 1:
        parser.error("--inside is for the script's own use")
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    shell("mount -t tmpfs none /run")
    measure(options.program, options.ranks)


if __name__ == "__main__":
    main()
