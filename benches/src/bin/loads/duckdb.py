"""DuckDB's part in the benchmarks of loads.

    duckdb.py convert CSV PARQUET   writes the flights as Parquet
    duckdb.py load FILE URL         loads either file into `flights`, and prints the seconds that took
"""

import sys
import time
from pathlib import Path

import duckdb
import duckdb_extension_postgres_scanner as package

TEXTS = dict.fromkeys(["carrier", "tailnum", "origin", "dest"], "VARCHAR")


def quoted(text):
    return "'" + str(text).replace("'", "''") + "'"


def rows_of(file, time_type):
    if file.endswith(".parquet"):
        return f"FROM read_parquet({quoted(file)})"
    # Told the types, it spends no time on finding them.
    types = TEXTS | {"time_hour": time_type}
    with open(file) as text:
        columns = {name: types.get(name, "INTEGER") for name in text.readline().strip().split(",")}
    return f"FROM read_csv({quoted(file)}, auto_detect = false, header = true, nullstr = 'NA', columns = {columns})"


verb, file, target = sys.argv[1:]
# It must never fetch an extension itself.
database = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
if verb == "convert":
    database.execute(f"COPY ({rows_of(file, 'TIMESTAMPTZ')}) TO {quoted(target)} (FORMAT parquet)")
else:
    (extension,) = Path(package.__file__).parent.glob("extensions/*/*.duckdb_extension")
    database.execute(f"LOAD {quoted(extension)}; SET preserve_insertion_order = false")
    database.execute(f"ATTACH {quoted(target)} AS target (TYPE postgres); FROM target.flights")
    # It parses a time faster without a zone, and all of them are in UTC.
    statement = f"INSERT INTO target.flights {rows_of(file, 'TIMESTAMP')}"
    start = time.perf_counter()
    database.execute(statement)
    print(time.perf_counter() - start)
