"""Bytewax's part in the benchmarks of streams: each user's clicks in each minute.

    bytewax.py INPUT PLACE   writes to PLACE/output, and prints the seconds that took
"""

import gc
import sys
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

import bytewax.operators as op
from bytewax.connectors.files import FileSink, FileSource
from bytewax.dataflow import Dataflow
from bytewax.operators.windowing import EventClock, TumblingWindower, fold_window
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main

EPOCH = datetime.fromtimestamp(0, timezone.utc)


def parse(lines):
    fields = (line.split(",") for line in lines)
    return [(user, datetime.fromtimestamp(int(at) / 1000, timezone.utc)) for user, _, at in fields]


def lines_of(windows):
    return [("all", f"{user},{minute * 60_000},{count}") for user, (minute, count) in windows]


source, place = map(Path, sys.argv[1:])
for folder in "output", "recovery":
    (place / folder).mkdir()
init_db_dir(place / "recovery", 1)

flow = Dataflow("clicks")
# It handles a key's events of one batch together, so a tenth of this size is several times slower.
lines = op.input("read", flow, FileSource(source / "clicks.csv", batch_size=1_000_000))
# With the system's time held still, only events move the watermark, and it schedules no wake-ups.
clock = EventClock(lambda at: at, timedelta(seconds=2), now_getter=lambda: EPOCH, to_system_utc=lambda _: None)
minutes = TumblingWindower(timedelta(minutes=1), EPOCH)
clicks = op.flat_map_batch("parse", lines, parse)
counts = fold_window("count", clicks, clock, minutes, int, lambda count, _: count + 1, int.__add__, ordered=False)
op.output("write", op.flat_map_batch("format", counts.down, lines_of), FileSink(place / "output/counts.csv"))

# Nothing here makes cycles, and the collector would walk the state of every key again and again.
gc.disable()
start = time.perf_counter()
# A snapshot copies and pickles each key that has changed, so it keeps its default of ten seconds.
# One process is faster than two, which pickle the events that they exchange.
cli_main(flow, epoch_interval=timedelta(seconds=10), recovery_config=RecoveryConfig(place / "recovery"))
print(time.perf_counter() - start)
