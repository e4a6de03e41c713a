"""Flink's part in the benchmarks of streams. All of the work is in SQL, so none of it runs in Python.

    flink.py windows|join INPUT PLACE   writes to PLACE/output, and prints the seconds that took
"""

import os
import sys
from pathlib import Path

query, source, place = sys.argv[1], *map(Path, sys.argv[2:])
os.environ["JVM_ARGS"] = "-Xms4g -Xmx4g -XX:+UseParallelGC"
os.environ["FLINK_LOG_DIR"] = str(place)

from pyflink.common import Configuration
from pyflink.table import EnvironmentSettings, TableEnvironment

SETTINGS = {
    "execution.checkpointing.interval": "1 s",
    "execution.checkpointing.mode": "EXACTLY_ONCE",
    "execution.checkpointing.dir": (place / "checkpoints").as_uri(),
    # RocksDB takes several times as long over the join.
    "state.backend.type": "hashmap",
    # With so many keys, a first phase has little to combine.
    "table.optimizer.agg-phase-strategy": "ONE_PHASE",
    "parallelism.default": str(os.cpu_count()),
    "pipeline.object-reuse": "true",
    "restart-strategy.type": "none",
    "table.local-time-zone": "UTC",
    "rest.bind-address": "127.0.0.1",
}

# The columns of each table before its time, and by how many seconds that is out of order.
TABLES = {
    "windows": {"clicks": ("user_id BIGINT, page STRING", 2)},
    "join": {"orders": ("id BIGINT, customer BIGINT", 0), "payments": ("order_id BIGINT, cents BIGINT", 0)},
}
QUERIES = {
    "windows": """
        SELECT user_id, CAST(TIMESTAMPDIFF(MINUTE, TIMESTAMP '1970-01-01 00:00:00', window_start) AS BIGINT) * 60000,
            count(*)
        FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE)
        GROUP BY user_id, window_start, window_end""",
    "join": """
        SELECT o.id, o.customer, p.cents FROM orders o JOIN payments p
        ON p.order_id = o.id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '10' MINUTE""",
}


def files(path):
    quoted = str(path).replace("'", "''")
    return f"WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = '{quoted}')"


def seconds(source, output):
    configuration = Configuration()
    for key, value in SETTINGS.items():
        configuration.set_string(key, value)
    settings = EnvironmentSettings.new_instance().in_streaming_mode().with_configuration(configuration)
    tables = TableEnvironment.create(settings.build())
    for table, (columns, disorder) in TABLES[query].items():
        tables.execute_sql(f"""
            CREATE TABLE {table} ({columns}, millis BIGINT, ts AS TO_TIMESTAMP_LTZ(millis, 3),
                WATERMARK FOR ts AS ts - INTERVAL '{disorder}.001' SECOND) {files(source / f"{table}.csv")}""")
    tables.execute_sql(f"CREATE TABLE results (a BIGINT, b BIGINT, c BIGINT) {files(output)}")
    job = tables.execute_sql(f"INSERT INTO results {QUERIES[query]}").get_job_client()
    return job.get_job_execution_result().result().get_net_runtime() / 1000


def rehearse(share):
    """Runs the job over that share of each file, and at least a line."""
    folder = place / f"rehearsal-{share}"
    folder.mkdir()
    for name in (f"{table}.csv" for table in TABLES[query]):
        with open(source / name) as file:
            text = file.read(int((source / name).stat().st_size * share)) + file.readline()
        (folder / name).write_text(text)
    return seconds(folder, folder / "output")


# The first job has the JVM compile Flink's code. The second shows what a job takes to start and to end.
rehearse(0.2)
overhead = rehearse(0)
print(seconds(source, place / "output") - overhead)
