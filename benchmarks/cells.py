"""What the benchmark compares. A cell is one coucx workload and the rivals that it is interleaved with."""

import dataclasses

KIB, MIB = 1 << 10, 1 << 20


@dataclasses.dataclass(frozen=True)
class Run:
    """One program's run. `options` are perftest's, which the other programs share."""

    program: str  # coucx, raw, ucx_perftest, or another bench_ program
    test: str
    size: int = 8
    outstanding: int = 1
    options: tuple = ()
    cores: str = "0,1"


@dataclasses.dataclass
class Cell:
    group: str
    name: str
    transport: str
    ours: Run
    rivals: dict  # Name to Run.
    targets: dict = dataclasses.field(default_factory=dict)  # Name to the least speed ratio.


def size_name(size):
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def compare(group, transport, test, size=8, outstanding=1, options=(), target=0.8, note="", raw_options=None, also=()):
    """coucx against hand-written UCP. Channels are compared with tags."""
    raw_test = test.replace("channel", "tag")
    name = f"{test} {size_name(size)}" + (f" x{outstanding}" if outstanding > 1 else "") + (f", {note}" if note else "")
    raw = Run("raw", raw_test, size, outstanding, options if raw_options is None else raw_options)
    rivals = {"raw UCP": raw}
    for program, title in (("ucx_perftest", "ucx_perftest"), ("mpi", "Open MPI"), ("zeromq", "ZeroMQ")):
        if program in also:
            rivals[title] = Run(program, raw_test, size, outstanding)
    return Cell(group, name, transport, Run("coucx", test, size, outstanding, options), rivals, {"raw UCP": target})


def headline(transport, new_ucx):
    shm = transport == "shm"
    others = ("mpi",) if shm else ("mpi", "zeromq")
    allocated, heap = ("--memory", "allocated"), ("--memory", "heap")

    def cell(*arguments, **keywords):
        return compare("targets", transport, *arguments, **keywords)

    yield cell("tag_lat", target=1 / 1.1, also=("ucx_perftest", *others))
    yield cell("tag_bw", target=0.9, also=("ucx_perftest",))
    for family in ("stream", "am"):
        yield cell(f"{family}_lat", target=1 / 1.1)
        yield cell(f"{family}_bw", target=0.9)
    yield cell("tag_bw", 256, target=1.3 if shm else 0.8)
    yield cell("tag_bw", MIB, 8, target=1 if shm or not new_ucx else 3, also=others)
    yield cell("channel_lat", target=1 / 1.4 if shm else 1 / 1.1)
    small = cell("channel_bw", target=4 if shm else 200, also=others)
    if not shm:
        small.targets["ZeroMQ"] = 3
    yield small
    yield cell("channel_bw", 256, target=3 if shm else 50)
    yield cell("channel_bw", MIB, 8, target=1 if shm else 0.95)
    yield cell("rpc_bw", 32, 64, target=2 if shm else 20, also=() if shm else ("zeromq",))
    hybrid = cell("tag_lat", note="hybrid against spin")
    hybrid.rivals, hybrid.targets = {"spin": Run("coucx", "tag_lat", options=("--progress", "spin"))}, {"spin": 1 / 1.05}
    yield hybrid
    yield Cell("targets", "tag_lat 8 B, one core", transport, Run("coucx", "tag_lat", cores="0,0"),
               {"sleep": Run("coucx", "tag_lat", options=("-e",), cores="0,0")}, {"sleep": 0.5})
    if not shm:
        return
    yield cell("channel_bw", MIB, 8, allocated, 2, "pool", raw_options=heap, also=("mpi",))
    for test in ("put_bw", "get_bw"):
        yield Cell("targets", f"{test} 1 MiB, allocated", transport, Run("coucx", test, MIB, 1, allocated),
                   {"memcpy": Run("raw", "memcpy_bw", MIB), "raw UCP tags": Run("raw", "tag_bw", MIB, 8)},
                   {"memcpy": 0.9, "raw UCP tags": 2})


def lists(transport):
    """2,000 scattered blocks against one UCP call for each, and lent buffers against iceoryx."""
    blocks = ("--blocks", "2000")
    heap = (*blocks, "--memory", "heap")
    shm = transport == "shm"

    def per_block(test, size):
        if shm:
            return {"raw UCP": Run("raw", test, size, options=heap)}
        return {f"raw UCP, {each} segments": Run("raw", test, size, options=(*heap, "--segment", each)) for each in ("8k", "64k", "256k")}

    for test in ("get_list_bw", "put_list_bw"):
        for size, target in ((512, None), (4 * KIB, 4), (16 * KIB, 2)) if shm else ((512, 20), (4 * KIB, 6), (16 * KIB, 2)):
            rivals = per_block(test, size)
            yield Cell("lists", f"{test} {size_name(size)}, heap", transport, Run("coucx", test, size, options=heap), rivals,
                       dict.fromkeys(rivals, target))
        if shm:
            for size in (512, 4 * KIB, 16 * KIB, 64 * KIB):
                yield Cell("lists", f"{test} {size_name(size)}, allocated", transport, Run("coucx", test, size, options=blocks),
                           {"memcpy": Run("raw", "memcpy_list_bw", size, options=blocks)}, {"memcpy": 0.9})
            continue
        for size in (64 * KIB, 100_000):
            rivals = {"one raw UCP tag": Run("raw", "tag_bw", 2000 * size, options=("--segment", "512k")),
                      "one coucx tag": Run("coucx", "tag_bw", 2000 * size)}
            yield Cell("lists", f"{test} {size_name(size)}, heap", transport, Run("coucx", test, size, options=heap), rivals,
                       dict.fromkeys(rivals, 0.9))
    for test, target in (("lend_bw", 0.9), ("lend_lat", 2)) if shm else ():
        yield Cell("lists", f"{test} 1 MiB", transport, Run("lending", test, MIB), {"iceoryx": Run("iceoryx", test, MIB)},
                   {"iceoryx": target})


def interfaces(transport):
    for via in ("direct", "task", "result", "timeout", "when_all", "callback", "asio", "libuv", "thread"):
        for test in ("tag_lat", "tag_bw"):
            target = {"task": 0.7, "timeout": 0.5}.get(via, 0.8) if test == "tag_bw" else 0.8
            cell = compare("interfaces", transport, test, target=target, note=via)
            cell.ours = Run("interfaces", test, options=("--via", via))
            yield cell


def sizes(transport, full):
    # On both sides of the queue's element, the segment and the rendezvous threshold.
    every = (0, 1, 100, 1040, 1060, 4 * KIB + 1, 8200, 8300, 60 * KIB - 1, 60 * KIB, 300_001, 4 * MIB, 64 * MIB)
    for test in ("tag", "stream", "am", "channel", "rpc") if full else ("tag", "channel"):
        for size in every if full else (0, 1040, 1060, 8200, 8300, 60 * KIB - 1, 60 * KIB, 64 * MIB):
            if size == 0 and test == "stream":
                continue
            if full or test == "tag":
                yield compare("sizes", transport, f"{test}_lat", size)
            yield compare("sizes", transport, f"{test}_bw", size, 64 if size < MIB else 4)


def operations(transport):
    for test, size in (("stream_bw", MIB), ("am_bw", MIB), ("rpc_bw", MIB), ("stream_bw", 4097), ("am_bw", 4097)):
        yield compare("operations", transport, test, size, 8)
    for test in ("tag_bw", "stream_bw", "am_bw"):
        yield compare("operations", transport, test, 8, 64)
    yield compare("operations", transport, "rpc_lat", 32)
    for memory in ("allocated", "heap") if transport == "shm" else ("heap",):
        for test, size, outstanding in (("put_lat", 8, 1), ("get_lat", 8, 1), ("fadd_lat", 8, 1), ("cswap_lat", 8, 1),
                                        ("put_bw", 8, 64), ("get_bw", 8, 64), ("put_bw", MIB, 1), ("get_bw", MIB, 1)):
            yield compare("operations", transport, test, size, outstanding, ("--memory", memory), note=memory)


def setups(transport):
    for test in ("tag_lat", "tag_bw"):
        for peers in ("16", "256"):
            many = ("--peers", peers)
            yield compare("setups", transport, test, options=many, note=f"{peers} peers")
            if transport == "tcp":
                yield compare("setups", transport, test, options=(*many, "--worker", "shared"), raw_options=many,
                              note=f"{peers} peers, explicit worker")
        for mode in ("spin", "sleep"):
            yield compare("setups", transport, test, options=("--progress", mode), note=mode)
    if transport == "tcp":
        for test, size, outstanding in (("tag_lat", 8, 1), ("tag_bw", MIB, 8)):
            yield compare("setups", transport, test, size, outstanding, ("--worker", "shared"), raw_options=(),
                          note="explicit worker")


def all_cells(new_ucx, full):
    for transport in ("shm", "tcp"):
        yield from headline(transport, new_ucx)
        yield from lists(transport)
        yield from interfaces(transport)
        yield from operations(transport)
        yield from sizes(transport, full)
        yield from setups(transport)
