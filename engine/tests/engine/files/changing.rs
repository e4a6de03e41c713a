//! Files that come, go, grow and are exported again between two calls.

use braidway::pipeline::Status;
use braidway::{JsonLines, Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};

use super::folder::{Folder, assert_says, insert};
use super::rows::gzip;

on_both_databases!(
    files_added_anywhere_load_and_those_moved_away_do_not_matter,
    a_file_that_grows_loads_its_new_records_whatever_it_is_called,
    a_file_beside_its_compressed_copy_loads_once,
    a_copy_that_is_half_made_loads_nothing_twice,
    a_corrected_copy_beside_its_compressed_original_is_refused,
    an_outdated_compressed_copy_brings_no_old_value_back,
    a_compressed_namesake_with_other_text_loads_too,
    a_rotated_log_loads_each_line_once,
    a_file_that_had_no_record_loads_when_it_gets_some,
    a_name_with_wholly_other_records_loads_them,
    a_corrected_copy_is_refused_however_it_was_saved,
    a_corrected_copy_of_a_long_file_is_refused,
    a_corrected_copy_of_json_lines_is_refused,
    upserts_and_replacing_leave_the_latest_content,
    with_upserts_a_half_read_file_may_be_corrected_but_is_not_lost_in_silence,
    an_extended_last_line_is_refused_by_its_number,
    a_half_read_file_goes_on_if_only_its_unread_part_has_changed,
    a_half_read_file_that_has_gone_is_refused_once_and_goes_on_if_it_returns,
    a_crash_does_not_hide_that_a_half_read_file_has_gone,
    a_file_that_has_finished_is_not_opened_again,
);

#[cfg(unix)]
on_both_databases!(a_corrected_copy_behind_a_link_is_refused);

async fn files_added_anywhere_load_and_those_moved_away_do_not_matter(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("b.csv", "n\n1\n");
    folder.write("d.csv", "n\n2\n");
    let first = folder.load("*.csv").await.unwrap();

    folder.rename("b.csv", "b.done");
    for (name, n) in [("a.csv", 3), ("c.csv", 4), ("e.csv", 5)] {
        folder.write(name, format!("n\n{n}\n"));
    }
    assert_eq!(folder.load("*.csv").await.unwrap().run, first.run);

    for name in ["a.csv", "c.csv", "d.csv", "e.csv"] {
        folder.remove(name);
    }
    assert_eq!(
        folder.load("*.csv").await.unwrap().status,
        Status::AlreadyFinished
    );
    folder.rename("b.done", "back.csv");
    assert_eq!(
        folder.load("*.csv").await.unwrap().status,
        Status::AlreadyFinished
    );
    folder.assert_holds(1..=5).await;
}

async fn a_file_that_grows_loads_its_new_records_whatever_it_is_called(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let mut n = 0;
    for is_glob in [true, false] {
        let name = |file: &str| format!("{is_glob}/{file}");
        let load = async |file| {
            folder
                .load(&name(if is_glob { "*" } else { file }))
                .await
                .unwrap()
        };
        folder.write(&name("a"), format!("n\r\n{}", n + 1));
        let first = load("a").await;
        folder.append(&name("a"), format!("\r\n{}\r", n + 2));
        assert_eq!(load("a").await.run, first.run);
        folder.append(&name("a"), format!("\nbad\r\n{}\r\n", n + 3));
        let report = load("a").await;
        assert_eq!(folder.load.rejects(&report).await[0].line, 4);

        folder.rename(&name("a"), &name("b"));
        folder.append(&name("b"), format!("{}\r\n", n + 4));
        load("b").await;
        folder.append(&name("b"), format!("{}\r\n", n + 5));
        folder.compress(&name("b"), &name("c.gz"));
        load("c.gz").await;
        folder.append(&name("c.gz"), gzip(format!("{}\r\n", n + 6)));
        load("c.gz").await;

        n += 6;
        folder.assert_holds(1..=n).await;
    }
}

async fn a_file_beside_its_compressed_copy_loads_once(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let holds = async |last| {
        folder.load("*").await.unwrap();
        folder.assert_holds(1..=last).await;
    };
    folder.write("a", "n\n1\n");
    folder.write("a.gz", gzip("n\n1\n"));
    folder.write("b", "n\n2\n");
    folder.write("c.gz", gzip("n\n3\n"));
    holds(3).await;

    folder.write("b.gz", gzip("n\n2\n"));
    folder.share_time("b", "b.gz");
    folder.write("c", "n\n3\n");
    holds(3).await;

    folder.append("a", "4\n");
    folder.append("c.gz", gzip("5\n"));
    holds(5).await;

    folder.remove("b");
    folder.remove("c");
    holds(5).await;

    // What is left has only the first of its records.
    folder.remove("a");
    assert_says(folder.load("*").await, &["a.gz", "would repeat records"]);
    folder.assert_holds(1..=5).await;
}

async fn a_corrected_copy_beside_its_compressed_original_is_refused(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a.gz", gzip("n\n1\n2\n"));
    folder.load("*").await.unwrap();
    folder.write("a", "n\n7\n2\n");

    assert_says(folder.load("*").await, &["would repeat records"]);

    folder.assert_holds(1..=2).await;
}

async fn an_outdated_compressed_copy_brings_no_old_value_back(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    database
        .sql("CREATE TABLE prices (id bigint PRIMARY KEY, cents bigint)")
        .await;
    let load = || {
        let prices = Pipeline::<Price>::read("prices", folder.csv("*"));
        let table = Table::named("prices").upsert(["id"]);
        prices.write("store", table).run(folder.engine())
    };
    let date = |name, time| {
        let file = std::fs::File::options().write(true).open(folder.path(name));
        file.unwrap().set_modified(time).unwrap();
    };
    folder.write("a.gz", gzip("id,cents\n1,10\n"));
    date("a.gz", std::time::SystemTime::UNIX_EPOCH);
    folder.write("a", "id,cents\n1,10\n1,11\n");
    load().await.unwrap();
    folder.remove("a");

    assert_says(load().await, &["a.gz", "would bring old values back"]);
    assert_eq!(database.sql("SELECT * FROM prices").await, ["1|11"]);

    folder.write("a.gz", gzip("id,cents\n1,10\n1,12\n"));
    date("a.gz", std::time::SystemTime::now());
    load().await.unwrap();
    assert_eq!(database.sql("SELECT * FROM prices").await, ["1|12"]);
}

async fn a_copy_that_is_half_made_loads_nothing_twice(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    // It spans several blocks.
    let pad = "x".repeat(50_000);
    let text = format!("n,pad\n1,{pad}\n2,{pad}\n3,{pad}\n4,{pad}\n");
    let packed = gzip(&text);
    folder.write("a", &text);
    folder.write("a.gz", &packed[..packed.len() - 20]);
    folder.load_only("*", 2).await;
    folder.write("a.gz", &packed);
    folder.write("a", &text[..140_000]);

    folder.load("*").await.unwrap();

    folder.assert_holds(1..=4).await;
}

async fn a_compressed_namesake_with_other_text_loads_too(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", "n\n1\n");
    folder.write("a.gz", gzip("n\n22\n"));
    folder.share_time("a", "a.gz");
    folder.write("b", "n\n3\n");
    folder.write("b.gz", gzip("n\n4\n"));
    folder.share_time("b", "b.gz");

    folder.load("*").await.unwrap();

    folder.assert_holds([1, 3, 4, 22]).await;
}

async fn a_rotated_log_loads_each_line_once(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a.log", "n\n1\n");
    folder.load("a.log*").await.unwrap();
    for night in 1..=3 {
        folder.append("a.log", format!("{}\n", 2 * night));
        for age in (1..night).rev() {
            folder.rename(&format!("a.log.{age}"), &format!("a.log.{}", age + 1));
        }
        folder.rename("a.log", "a.log.1");
        folder.write("a.log", format!("n\n{}\n", 2 * night + 1));

        folder.load("a.log*").await.unwrap();
        folder.assert_holds(1..=2 * night + 1).await;
    }
}

async fn a_file_that_had_no_record_loads_when_it_gets_some(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", "n");
    let first = folder.load("a").await.unwrap();
    assert_eq!(
        folder.load("a").await.unwrap().status,
        Status::AlreadyFinished
    );

    folder.append("a", ",x\n1,\n");

    assert_eq!(folder.load("a").await.unwrap().run, first.run);
    folder.assert_holds([1]).await;
}

async fn a_name_with_wholly_other_records_loads_them(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let night = async |input, name, rows| {
        folder.write(name, format!("n\n{rows}"));
        let report = folder.load(input).await.unwrap();
        (report.run, report.account.read, report.status)
    };
    let (run, ..) = night("glob/*", "glob/a", "1\n2\n").await;
    assert_eq!(
        night("glob/*", "glob/a", "3\n").await,
        (run, 3, Status::Finished)
    );
    assert_eq!(
        night("glob/*", "glob/a", "1\n2\n").await,
        (run, 3, Status::AlreadyFinished)
    );

    let (run, ..) = night("one", "one", "4\n5\n").await;
    let (other, read, _) = night("one", "one", "6\n").await;
    assert_eq!((other == run, read), (false, 1));
    assert_eq!(
        night("one", "one", "4\n5\n").await,
        (run, 2, Status::AlreadyFinished)
    );
    folder.assert_holds(1..=6).await;
}

async fn a_corrected_copy_is_refused_however_it_was_saved(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    for (name, input, [a, b, c]) in [("glob/a", "glob/*", [1, 2, 3]), ("a", "a", [4, 5, 6])] {
        let original = format!("n,note\n{a},x\n{b},\"two\nlines\"\n");
        folder.write(name, &original);
        folder.load(input).await.unwrap();

        for (copy, line) in [
            (format!("n,note\n{a},x\n{b},y\n"), 2),
            (format!("n,note\n{a},x\n"), 2),
            (format!("n,note\n{c},z\n{a},x\n"), 3),
            (
                format!("Note;N;\r\nz;{c};\r\n\"two\r\nlines\";\"{b}\";\r\n"),
                3,
            ),
        ] {
            folder.write(name, copy);
            let cause =
                format!("/{name}: the file has changed other than by growing, and line {line} ");
            assert_says(
                folder.load(input).await,
                &[&cause, "restore the file", "`upsert`"],
            );
        }
        folder.write(name, format!("{original}{c},z\n"));
        folder.load(input).await.unwrap();
        folder.assert_holds(1..=c).await;
    }
}

async fn a_corrected_copy_of_a_long_file_is_refused(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let file = |numbers: std::ops::Range<i64>| {
        let rows = String::from_iter(numbers.map(|n| format!("{n}\n")));
        format!("n\n{rows}")
    };
    folder.write("a", file(0..5000));
    folder.load("a").await.unwrap();

    for shared in [2001..2010, 4999..6000] {
        folder.write("a", file(shared));
        assert_says(folder.load("a").await, &["loading it would repeat records"]);
    }
    folder.assert_holds(0..5000).await;
}

async fn a_corrected_copy_of_json_lines_is_refused(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let load = async |text| {
        folder.write("a", text);
        let numbers = Pipeline::read("numbers", JsonLines::open(folder.path("a")));
        insert(numbers).run(folder.engine()).await
    };
    load(r#"{"n":1,"x":["a \", b",2]}"#).await.unwrap();

    let spaced = load(r#"{ "x": ["a \", b", 2], "n": 1 }"#).await;
    assert_says(spaced, &["loading it would repeat records"]);
    load(r#"{"n":1,"x":["a \",b",2]}"#).await.unwrap();
    load(r#"{"n":1,"x":[2,"a \", b"]}"#).await.unwrap();
    folder.assert_holds([1, 1, 1]).await;
}

#[derive(Clone, Serialize, Deserialize)]
struct Price {
    id: i64,
    cents: i64,
}

async fn upserts_and_replacing_leave_the_latest_content(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    database
        .sql("CREATE TABLE prices (id bigint PRIMARY KEY, cents bigint)")
        .await;
    let (a, b, c) = (["1|10", "2|20"], ["1|10", "2|21"], ["1|12", "2|22"]);
    for (replaces, input) in [(false, "a"), (false, "a*"), (true, "a"), (true, "a*")] {
        let load = async |rows: [&str; 2]| {
            folder.write("a", format!("id|cents\n{}\n", rows.join("\n")));
            let table = Table::named("prices");
            let table = if replaces {
                table.replace()
            } else {
                table.upsert(["id"])
            };
            let prices = Pipeline::<Price>::read(&format!("{replaces} {input}"), folder.csv(input));
            let report = prices
                .write("store", table)
                .run(folder.engine())
                .await
                .unwrap();
            assert_eq!(database.sql("SELECT * FROM prices ORDER BY id").await, rows);
            report.status
        };
        for rows in [a, b, a, c, b] {
            assert_eq!(load(rows).await, Status::Finished);
            assert_eq!(load(rows).await, Status::AlreadyFinished);
        }
    }
}

async fn with_upserts_a_half_read_file_may_be_corrected_but_is_not_lost_in_silence(
    database: &TestDatabase,
) {
    let folder = Folder::new(database).await;
    database
        .sql("CREATE TABLE prices (id bigint PRIMARY KEY, cents bigint)")
        .await;
    let load = |rows| {
        folder.write("a", format!("id,cents\n{rows}"));
        let prices = Pipeline::<Price>::read("prices", folder.csv("a")).chunk_size(1);
        prices
            .write("store", Table::named("prices").upsert(["id"]))
            .run(folder.engine())
    };
    load("1,10\n2,20\n").crash_after_commit(1).await.unwrap();
    load("1,11\n2,20\n").await.unwrap();

    load("3,30\n4,40\n").crash_after_commit(1).await.unwrap();
    assert_says(
        load("5,50\n").await,
        &["replaced before it had been loaded from line 3"],
    );
    load("5,50\n").await.unwrap();

    let rows = database.sql("SELECT * FROM prices ORDER BY id").await;
    assert_eq!(rows, ["1|11", "2|20", "3|30", "5|50"]);
}

async fn an_extended_last_line_is_refused_by_its_number(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", "n\n1\n2");
    folder.write("b", "n\n3\n");
    folder.load("*").await.unwrap();
    let cause = ": line 3 had no line ending when it was loaded, and has since been extended";

    folder.write("a", "n\n1\n25\n5\n");
    folder.append("b", "4\n");
    assert_says(
        folder.load("*").await,
        &[&format!("/a{cause}"), "cut that line back"],
    );
    folder.rename("a", "c");
    assert_says(folder.load("*").await, &[&format!("/c{cause}")]);
    folder.assert_holds(1..=4).await;

    folder.write("c", "n\n1\n2\n5\n");
    folder.load("*").await.unwrap();
    folder.assert_holds(1..=5).await;
}

async fn a_half_read_file_goes_on_if_only_its_unread_part_has_changed(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", "n\n1\n2\n99\n98\n");
    folder.load_only("a", 2).await;

    folder.write("a", "n\n1\n7\n3\n");
    assert_says(folder.load("a").await, &["loading it would repeat records"]);
    folder.write("a", "n\n1\n2\n3\n");
    assert_eq!(folder.load("a").await.unwrap().account.read, 3);
    folder.assert_holds(1..=3).await;
}

async fn a_half_read_file_that_has_gone_is_refused_once_and_goes_on_if_it_returns(
    database: &TestDatabase,
) {
    let folder = Folder::new(database).await;
    folder.write("a.csv", "n\n1\n2\n");
    folder.write("b.csv", "n\n9\n");
    folder.write("c.csv", "n\n3\n");
    folder.load_only("*.csv", 1).await;
    folder.rename("a.csv", "away");
    folder.remove("b.csv");

    let error = folder.load("*.csv").await.unwrap_err().to_string();
    assert!(
        error.contains("a.csv: the file was removed") && error.contains("line 3"),
        "{error}"
    );
    assert!(!error.contains("b.csv"), "{error}");
    folder.load("*.csv").await.unwrap();
    folder.assert_holds([1, 3]).await;

    folder.compress("away", "z.csv");
    folder.load("*.csv").await.unwrap();
    folder.assert_holds(1..=3).await;
}

async fn a_crash_does_not_hide_that_a_half_read_file_has_gone(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a.csv", "n\n1\n2\n");
    folder.write("b.csv", "n\n3\n4\n");
    folder.load_only("*.csv", 1).await;
    folder.remove("a.csv");
    folder.load_only("*.csv", 1).await;

    assert_says(folder.load("*.csv").await, &["a.csv: the file was removed"]);
    folder.load("*.csv").await.unwrap();
    folder.assert_holds([1, 3, 4]).await;
}

#[cfg(unix)]
async fn a_corrected_copy_behind_a_link_is_refused(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let link = |to| std::os::unix::fs::symlink(folder.path(to), folder.path("latest")).unwrap();
    folder.write("first", "n\n1\n2\n");
    folder.write("second", "n\n7\n2\n");
    link("first");
    folder.load("latest").await.unwrap();
    folder.remove("latest");
    link("second");

    assert_says(folder.load("latest").await, &["would repeat records"]);
    folder.assert_holds([1, 2]).await;
}

async fn a_file_that_has_finished_is_not_opened_again(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", "n\n1\n");
    folder.write("b", "n\n2\n");
    folder.load("*").await.unwrap();
    folder.rename("b", "c");
    folder.load("*").await.unwrap();

    // Only the new file has this header, so any other that is opened is refused.
    #[derive(Deserialize)]
    struct Other {
        m: i64,
    }
    folder.write("d", "m\n3\n");
    let others = Pipeline::read("numbers", folder.csv::<Other>("*"));
    let numbers = others.map("rename", |other| crate::numbers::Number { n: other.m });
    insert(numbers).run(folder.engine()).await.unwrap();

    folder.assert_holds(1..=3).await;
}
