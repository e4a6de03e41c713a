//! Python with DuckDB, pyarrow, openpyxl and XlsxWriter, which write and read files for the tests.

use std::process::Command;

/// Runs a script that must succeed, and returns what it prints.
#[track_caller]
pub fn python(script: &str, arguments: &[&str]) -> String {
    let program = std::env::var("BRAIDWAY_TEST_PYTHON");
    let program = program.expect("BRAIDWAY_TEST_PYTHON is not set; run scripts/test");
    let mut command = Command::new(program);
    let output = command.args(["-c", script]).args(arguments).output();
    let output = output.expect("start Python");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    String::from_utf8(output.stdout).expect("UTF-8")
}
