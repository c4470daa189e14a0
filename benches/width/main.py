"""Times every feature through every interface, on one input and on one ten times larger."""

import argparse
import gc
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from drivers import DRIVERS, Grpc, Tables
from features import features

import telha

# A cell is marked if it grew this many times more than its job did, and is long enough to tell.
TOO_STEEP, TOO_SHORT_SECONDS = 2.5, 0.05


class Cost(NamedTuple):
    """In seconds."""

    elapsed: float
    server: float
    client: float


class Server:
    """`telha serve` with default settings, and the two outside workers, in a home of their own."""

    def __init__(self, stack, binary, home):
        self.binary, self.home = binary, home
        self.environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
        # A token must outlast a slow run, since the bare clients sign only one.
        settings = {"TELHA_HTTP_ADDR": "127.0.0.1:0", "TELHA_GRPC_TOKEN_TTL": "1h"}
        self.process = self.start(stack, [binary, "serve"], settings)
        self.http_address = self.process.stdout.readline().strip().rpartition("//")[2]
        self.socket = self.process.stdout.readline().split()[-1]
        self.key = telha.Key.read(home / ".local/share/telha/token.key")
        for format in ("pdf", "web"):
            self.start(stack, [Path(sys.executable).with_name(f"telha-{format}-worker")], {})

    def start(self, stack, command, settings):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        process = stack.enter_context(subprocess.Popen(command, env=self.environment | settings, **streams))
        stack.callback(process.terminate)
        return process


def cpu_seconds(process):
    """Linux's clock for another process, which Python has no name for."""
    return time.clock_gettime(~process.pid << 3 | 2)


def clocks(server, driver):
    own = cpu_seconds(driver.process) if driver.process else time.process_time() + sum(os.times()[2:4])
    return time.perf_counter(), cpu_seconds(server.process), own


def measure(options, size):
    """The cost of each chosen feature through each chosen interface that has it."""
    costs, counts = {}, {}
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.scratch)))
        server = Server(stack, options.binary.resolve(), home)
        (home / "files").mkdir()
        listed = features(size, home / "files")
        # Otherwise the collector's walks over the inputs would be charged to the clients.
        gc.freeze()
        for kind in (kind for kind in DRIVERS if re.search(options.through, kind.name, re.IGNORECASE)):
            print(f"{size:,} records through {kind.name}", file=sys.stderr)
            driver, stand_in = kind(server, kind.__name__), Grpc(server, kind.__name__)
            stack.callback(driver.close)
            for feature in listed:
                is_chosen = re.search(options.only, feature.name, re.IGNORECASE)
                if run := (is_chosen or feature.writes) and driver.prepare(feature.calls):
                    before, count, after = clocks(server, driver), run(), clocks(server, driver)
                    # A table's lines are not its rows.
                    agreed = count if kind is Tables else counts.setdefault(feature.name, count)
                    assert 0 < count == agreed, f"{feature.name}: {count} through {kind.name}, not {agreed}"
                    if is_chosen:
                        spent = Cost(*(end - start for start, end in zip(before, after, strict=True)))
                        costs.setdefault((feature.name, feature.growth), {})[kind.name] = spent
                elif feature.writes:
                    stand_in.prepare(feature.calls)()
    return costs


def cell(small, large, needed_growth):
    growth = large / max(small, 1e-6)
    text = f"{large * 1000:,.0f} ×{growth:.0f}"  # noqa: RUF001
    return f"**{text}**" if growth > TOO_STEEP * needed_growth and large > TOO_SHORT_SECONDS else text


def print_table(small, large, clock):
    names = [kind.name for kind in DRIVERS if any(kind.name in costs for costs in large.values())]
    print(f"| Feature | Needs | {' | '.join(names)} |\n|---|--:|{'--:|' * len(names)}")
    for (feature, growth), costs in large.items():
        pairs = {name: (small[feature, growth][name], cost) for name, cost in costs.items()}
        cells = {name: cell(*(getattr(cost, clock) for cost in pair), growth) for name, pair in pairs.items()}
        print(f"| {feature} | ×{growth} | {' | '.join(cells.get(name, '') for name in names)} |")  # noqa: RUF001


def main():
    parser = argparse.ArgumentParser("benches/width/run", description=__doc__)
    add = parser.add_argument
    add("binary", type=Path, nargs="?", default="target/release/telha", help="default: %(default)s")
    add("--records", type=int, default=50_000, help="of the larger input (default: %(default)s)")
    add("--only", default="", metavar="PATTERN", help="time only the features whose names match")
    add("--through", default="", metavar="PATTERN", help="use only the interfaces whose names match")
    add("--cpu", action="store_true", help="also print the CPU time of the server, and of the client")
    add("--scratch", default="/var/tmp", help="where the data goes (default: %(default)s)")
    options = parser.parse_args()
    if not options.binary.is_file():
        parser.error(f"there is no {options.binary}; `cargo build --release` makes one")
    if options.records < 5_000:
        parser.error("--records must be at least 5000")
    small, large = measure(options, options.records // 10), measure(options, options.records)
    titles = {"elapsed": "Time", "server": "The server's CPU time", "client": "The client's CPU time"}
    for clock in Cost._fields if options.cpu else ["elapsed"]:
        print(f"\n{titles[clock]} in ms for {options.records:,} records, and growth from a tenth of that.\n")
        print_table(small, large, clock)


if __name__ == "__main__":
    main()
