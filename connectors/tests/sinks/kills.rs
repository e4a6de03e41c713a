//! A process that is killed while it writes parts.

use std::env;
use std::process::Stdio;
use std::time::Duration;

use braidway::Engine;
use braidway_connectors::ParquetFiles;
use braidway_testbed::{TestDatabase, run};
use tokio::process::Command;

use crate::place::Place;
use crate::{below, numbers};

const NAME: &str = "kills::a_kill_at_any_point_leaves_whole_parts_once_and_in_order";
const COUNT: i64 = 500;

async fn export(url: &str, folder: &str) {
    let engine = Engine::open(url).await.unwrap();
    let export = numbers("export", COUNT).write("out", ParquetFiles::create(folder));
    // So each chunk has a commit of its own.
    export
        .run(&engine)
        .crash_after_commit(u64::MAX)
        .await
        .unwrap();
}

/// It is also the program that it kills.
#[test]
fn a_kill_at_any_point_leaves_whole_parts_once_and_in_order() {
    if let (Ok(url), Ok(folder)) = (env::var("SINKS_DATABASE"), env::var("SINKS_FOLDER")) {
        return run(export(&url, &folder));
    }
    run(async {
        let (database, place) = (TestDatabase::sqlite().await, Place::local());
        for _ in 0..8 {
            let parts = place.names().len();
            let mut child = Command::new(env::current_exe().unwrap());
            let child = (child.args(["--exact", NAME]).stdout(Stdio::null()))
                .env("SINKS_DATABASE", database.url())
                .env("SINKS_FOLDER", place.folder());
            let mut child = child.kill_on_drop(true).spawn().unwrap();
            // A folder has no event to wait on.
            while place.names().len() < parts + 2 && child.try_wait().unwrap().is_none() {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(1..20))).await;
            }
            child.start_kill().ok();
            child.wait().await.unwrap();
            assert!(below(COUNT).starts_with(&place.numbers()));
        }
        assert!(place.names().len() >= 16, "the children wrote too little");
        export(database.url(), &place.folder()).await;
        assert_eq!((place.numbers(), place.staged()), (below(COUNT), vec![]));
    });
}
