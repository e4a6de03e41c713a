//! DuckDB and pyarrow, as readers of a local folder.

const PRELUDE: &str = "
import sys, duckdb, pyarrow.dataset
folder = sys.argv[1]
offline = dict(autoinstall_known_extensions=False, autoload_known_extensions=False)
connection = duckdb.connect(config=offline)
def sql(query):
    return connection.sql(query.replace('FOLDER', folder)).fetchall()
def arrow():
    return pyarrow.dataset.dataset(folder).to_table()
";

/// Runs a script that has `sql`, in which `FOLDER` is the folder, and `arrow`. Returns its lines.
#[track_caller]
pub(crate) fn python(folder: &str, script: &str) -> Vec<String> {
    let lines = braidway_testbed::python(&[PRELUDE, script].concat(), &[folder]);
    lines.lines().map(str::to_owned).collect()
}

/// Fails unless each way to read the folder gives the numbers below `count`, in order.
#[track_caller]
pub(crate) fn assert_numbers(folder: &str, count: i64) {
    let script = format!(
        "
expected = [(n, n / 2 if n >= 20 else None) for n in range({count})]
for pattern in ['', '/*.parquet', '/*', '/**/*.parquet']:
    rows = sql(f\"FROM read_parquet('FOLDER{{pattern}}')\")
    assert rows == expected, (pattern, rows)
rows = [tuple(row.values()) for row in arrow().to_pylist()]
assert rows == expected, rows
"
    );
    python(folder, &script);
}
