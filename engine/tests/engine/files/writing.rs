//! Files that are read while they are written.

use std::fs;
use std::io::Write;

use braidway::Pipeline;
use braidway::pipeline::Status;
use braidway_testbed::{TestDatabase, on_both_databases};

use super::folder::{Folder, insert};
use super::rows::gzip;

on_both_databases!(
    a_watch_reads_files_as_they_appear_and_grow_but_no_half_line,
    a_watch_leaves_a_last_line_to_a_later_call,
    a_watch_loads_a_log_once_that_is_copied_and_then_emptied,
);

#[cfg(target_os = "linux")]
on_both_databases!(a_file_that_is_open_for_writing_replaces_no_table);

#[cfg(target_os = "linux")]
on_sqlite!(a_half_line_waits_while_its_file_is_open_for_writing);

on_sqlite!(
    a_file_that_was_just_written_loads_whole,
    a_file_that_is_written_in_scraps_loads_no_half_line,
);

async fn a_watch_reads_files_as_they_appear_and_grow_but_no_half_line(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let holds = async |rows: &[&str]| {
        database
            .until("SELECT n FROM numbers ORDER BY n", rows)
            .await
    };
    let packed = gzip("n\n30\n");
    let writer = async {
        database
            .until("SELECT count(*) FROM braidway_run", &["1"])
            .await;
        folder.write("a", "n,note\n1,\n1");
        folder.write("b", "");
        fs::write(folder.path("c"), &packed[..15]).unwrap();
        holds(&["1"]).await;

        folder.append("a", "0,\n11,\"two\n");
        folder.append("b", "n\n20\n");
        folder.append("c", &packed[15..]);
        holds(&["1", "10", "20", "30"]).await;

        folder.append("a", "lines\"\n");
        folder.rename("a", "a.1");
        folder.write("a", "n\n12\n");
        holds(&["1", "10", "11", "12", "20", "30"]).await;
    };

    let watch = insert(Pipeline::read("numbers", folder.csv("*").watch()));
    let report = watch.run(folder.engine()).stop_on(writer).await.unwrap();

    assert_eq!((report.status, report.account.read), (Status::Stopped, 6));
}

async fn a_watch_leaves_a_last_line_to_a_later_call(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", "n\n1\n2");

    let watch = insert(Pipeline::read("numbers", folder.csv("a").watch()));
    let watched = watch.run(folder.engine()).until_idle().await.unwrap();
    folder.assert_holds([1]).await;

    assert_eq!(folder.load("a").await.unwrap().run, watched.run);
    folder.assert_holds([1, 2]).await;
}

async fn a_watch_loads_a_log_once_that_is_copied_and_then_emptied(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let rows = "SELECT n FROM numbers ORDER BY n";
    folder.write("log", "n\n1\n");
    let writer = async {
        database.until(rows, &["1"]).await;
        fs::write(folder.path("log.1"), "n\n1\n").unwrap();
        // Once this has loaded, the watch has seen the log and its copy side by side.
        folder.write("other", "n\n2\n");
        database.until(rows, &["1", "2"]).await;
        folder.write("log", "n\n3\n");
        database.until(rows, &["1", "2", "3"]).await;
    };

    let watch = insert(Pipeline::read("numbers", folder.csv("*").watch()));
    watch.run(folder.engine()).stop_on(writer).await.unwrap();

    folder.load("*").await.unwrap();
    folder.assert_holds(1..=3).await;
}

async fn a_file_that_was_just_written_loads_whole(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", "");
    fs::write(folder.path("a"), "n\n1\n2").unwrap();
    let mut held = tempfile::NamedTempFile::with_prefix_in("b", folder.path("")).unwrap();
    held.write_all(b"n\n3").unwrap();

    folder.load("*").await.unwrap();

    folder.assert_holds(1..=3).await;
}

async fn a_file_that_is_written_in_scraps_loads_no_half_line(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", "n\n");
    let mut file = fs::File::options()
        .append(true)
        .open(folder.path("a"))
        .unwrap();
    let numbers = 100_000..100_300;
    let text = String::from_iter(numbers.clone().map(|n| format!("{n}\n")));
    let writer = std::thread::spawn(move || {
        for scrap in text.as_bytes().chunks(5) {
            file.write_all(scrap).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    });

    while !writer.is_finished() {
        folder.load("a").await.unwrap();
    }
    folder.load("a").await.unwrap();

    folder.assert_holds(numbers).await;
}

#[cfg(target_os = "linux")]
async fn a_half_line_waits_while_its_file_is_open_for_writing(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", "n\n1\n2");
    let mut file = fs::File::options()
        .append(true)
        .open(folder.path("a"))
        .unwrap();

    folder.load("a").await.unwrap();
    let replacing = Pipeline::<crate::numbers::Number>::read("all", folder.csv("a"));
    let replacing = replacing.write("store", braidway::Table::named("numbers").replace());
    super::folder::assert_says(
        replacing.run(folder.engine()).await,
        &["nothing is writing"],
    );
    file.write_all(b"0\n3").unwrap();
    folder.load("a").await.unwrap();
    folder.assert_holds([1, 20]).await;

    drop(file);
    folder.load("a").await.unwrap();
    folder.assert_holds([1, 3, 20]).await;
}

#[cfg(target_os = "linux")]
async fn a_file_that_is_open_for_writing_replaces_no_table(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", "n\n1\n");
    let replace = || {
        let table = braidway::Table::named("numbers").replace();
        folder.read("a").write("store", table).run(folder.engine())
    };
    let file = fs::File::options().append(true).open(folder.path("a"));

    super::folder::assert_says(replace().await, &["nothing is writing"]);
    drop(file);
    replace().await.unwrap();
    folder.assert_holds([1]).await;
}
