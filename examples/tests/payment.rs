//! The payment example, as real processes.
//!
//! `cargo test` builds the example beside this test; `cargo test --test payment` alone does not.
#![cfg(unix)]

use braidway_testbed::{TestDatabase, on_both_databases};
use tokio::process::Command;

on_both_databases!(each_order_is_shipped_or_refunded_through_kills_and_an_upgrade);

async fn each_order_is_shipped_or_refunded_through_kills_and_an_upgrade(database: &TestDatabase) {
    let test = std::env::current_exe().unwrap();
    let examples = test.parent().unwrap().with_file_name("examples");
    let mut payment = Command::new(examples.join("payment"));
    let output = payment.arg(database.url()).kill_on_drop(true).output();
    let output = output.await.unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(
        String::from_utf8(output.stdout).unwrap(),
        "order 2 is charged, and its worker hangs\n\
         release 1 ended with signal: 9 (SIGKILL)\n\
         order 1 waits for review\n\
         order 2 is half undone, and its worker hangs\n\
         release 2 ended with signal: 9 (SIGKILL)\n\
         release 3 ended with exit status: 0\n\
         order 1: charge, reserve, ship\n\
         order 2: charge, reserve, release, refund\n\
         order 3: screen, charge, reserve, ship\n\
         order 4: screen, charge, reserve, no carrier, no carrier, no carrier, release, refund\n"
    );
}
