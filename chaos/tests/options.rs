//! The script's options. For this test, `cargo test` also builds the program that the script runs.

use std::process::Command;

#[test]
fn a_run_with_a_mistaken_option_fails_and_says_why() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/chaos");
    let mut command = Command::new(script);
    command.env("CHAOS", env!("CARGO_BIN_EXE_chaos"));
    let output = command.args(["--seed", "seven"]).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("--seed takes a number"));
}
