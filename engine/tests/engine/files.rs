//! Globs, the sources whose records are lines, and files that change.

mod changing;
pub(crate) mod folder;
mod forms;
mod large;
pub(crate) mod rows;
mod writing;

use std::fmt::Debug;
use std::fs;
use std::path::Path;

use braidway::pipeline::Status;
use braidway::source::Source;
use braidway::{JsonLines, Lines, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use tempfile::TempDir;

use self::folder::{Folder, assert_says};
use self::rows::{gzip, write_old};
use crate::numbers::Number;

on_both_databases!(
    a_glob_loads_only_what_was_added,
    files_load_in_the_order_of_their_numbers,
    a_reject_is_parsed_again_under_its_own_header,
    a_refused_file_holds_up_no_other,
    a_refused_file_holds_up_those_after_it_if_order_matters,
    a_file_whose_records_were_all_rejected_loads_once_they_can,
);

#[cfg(target_os = "linux")]
on_sqlite!(only_names_and_folders_that_a_glob_needs_must_be_usable);

on_sqlite!(truncated_gzip_loads_nothing);

/// Each record as `file:line item`.
fn describe<S: Source<Item: Debug> + Clone>(
    source: S,
    crashes: bool,
) -> Result<Vec<String>, String> {
    let rows = rows::read(source, crashes)?
        .into_iter()
        .map(|(file, (line, _, item))| {
            let item = item.map_or_else(|reason| reason, |item| format!("{item:?}"));
            format!("{file}:{line} {item}")
        });
    Ok(rows.collect())
}

fn read<S: Source<Item: Debug> + Clone>(
    source: impl Fn(&Path) -> S,
    bytes: impl AsRef<[u8]>,
) -> Result<Vec<String>, String> {
    let folder = TempDir::new().unwrap();
    write_old(folder.path().join("f"), bytes);
    describe(source(&folder.path().join("f")), false)
}

fn json(bytes: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    read(
        |path| JsonLines::<Number>::open(path).max_record_bytes(100),
        bytes,
    )
}

#[test]
fn resaved_json_lines_give_the_clean_result() {
    let clean = "{\"n\":1}\n{\"n\":2}\n";
    let marked = format!("\u{feff}{clean}");
    for bytes in [
        clean.into(),
        clean.trim_end().into(),
        marked.clone().into(),
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        clean.replace('{', "\u{feff} { ").into(),
        format!("{clean}\n \t\r\n").into(),
        Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes)),
        Vec::from_iter(marked.encode_utf16().flat_map(u16::to_be_bytes)),
    ] {
        for bytes in [gzip(&bytes), bytes] {
            assert_eq!(
                json(bytes).unwrap(),
                ["f:1 Number { n: 1 }", "f:2 Number { n: 2 }"]
            );
        }
    }
}

#[test]
fn a_bad_line_is_rejected_alone() {
    assert_eq!(
        json(b"Report\n\n{\"n\":\"\xe9\"}\n{\"n\":4}").unwrap(),
        [
            "f:1 expected value at column 1",
            "f:3 the line is not UTF-8; save the file as UTF-8",
            "f:4 Number { n: 4 }"
        ]
    );
}

#[test]
fn a_line_with_an_unpaired_surrogate_is_rejected_alone() {
    let text = "\u{feff}a\u{fffd}\n<\n>\n\u{1f600}\n".encode_utf16();
    let units = Vec::from_iter(text.map(|unit| match unit {
        0x3c => 0xd83d,
        0x3e => 0xde00,
        _ => unit,
    }));
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes = Vec::from_iter(units.iter().copied().flat_map(order));
        for bytes in [gzip(&bytes), bytes] {
            let folder = TempDir::new().unwrap();
            write_old(folder.path().join("f"), bytes);
            let rejected = "the line is not UTF-8; save the file as UTF-8";
            assert_eq!(
                describe(Lines::open(folder.path().join("f")), true).unwrap(),
                [
                    "f:1 \"a\u{fffd}\"",
                    &format!("f:2 {rejected}"),
                    &format!("f:3 {rejected}"),
                    "f:4 \"\u{1f600}\""
                ]
            );
        }
    }
}

#[test]
fn what_is_not_json_lines_is_refused_with_its_cause() {
    let whole = gzip("{\"n\":1}\n");
    for (bytes, cause) in [
        (&b"{\r\n \"n\": 1\r\n}"[..], "one JSON document"),
        (b"{\0\"\0n\0", "UTF-16 with no byte-order mark"),
        (&whole[..whole.len() - 1], "truncated or corrupt"),
        (&[b' '; 101], "line 1 is longer than 100 bytes"),
    ] {
        let error = json(bytes).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_line_may_end_anywhere_in_a_block_and_reach_the_limit() {
    for length in 65_534..=65_537 {
        let long = "x".repeat(length);
        let source = |path: &Path| Lines::open(path).max_record_bytes(length);
        assert_eq!(
            read(source, format!("{long}\r\n\r\n b")).unwrap(),
            [&format!("f:1 {long:?}"), "f:2 \"\"", "f:3 \" b\""]
        );
    }
}

#[test]
fn a_glob_resumes_at_any_position() {
    let folder = TempDir::new().unwrap();
    let pattern = format!("{}/part-*", folder.path().display());
    fs::write(folder.path().join("part-c"), "d\ne").unwrap();
    fs::write(folder.path().join("part-b"), "").unwrap();
    fs::write(folder.path().join("part-a"), gzip("a\nb\n")).unwrap();
    fs::create_dir(folder.path().join("part-d")).unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink("part-c", folder.path().join("part-0-latest")).unwrap();
    let all = [
        "part-a:1 \"a\"",
        "part-a:2 \"b\"",
        "part-c:1 \"d\"",
        "part-c:2 \"e\"",
    ];

    assert_eq!(describe(Lines::glob(&pattern), true).unwrap(), all);
    let nothing = Lines::glob(format!("{pattern}.log"));
    assert!(
        nothing
            .check()
            .unwrap_err()
            .to_string()
            .contains("no file matches")
    );
    assert!(
        describe(nothing, false)
            .unwrap_err()
            .contains("no file matches")
    );
}

#[test]
fn a_pattern_reaches_any_depth_and_leaves_out_hidden_names() {
    let folder = TempDir::new().unwrap();
    for name in [
        "a.log",
        "x/b.log",
        "x/y/c.log",
        "x/.d.log",
        ".z/e.log",
        "x/f.txt",
    ] {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "line\n").unwrap();
    }
    #[cfg(unix)]
    std::os::unix::fs::symlink("..", folder.path().join("x/loop")).unwrap();
    let files = |pattern: &str| {
        let source = Lines::glob(format!("{}/{pattern}", folder.path().display()));
        Vec::from_iter(
            rows::read(source, false)
                .unwrap()
                .into_iter()
                .map(|(file, _)| file),
        )
    };

    assert_eq!(files("**/*.log"), ["a.log", "x/b.log", "x/y/c.log"]);
    assert_eq!(files("*/?.[lt]??"), ["x/b.log", "x/f.txt"]);
    assert_eq!(files("x/y/**"), ["c.log"]);
}

async fn a_glob_loads_only_what_was_added(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("part-1", "n\n1\n2\n");
    folder.write("part-2", "x;N\n;3\n;bad\n");
    let first = folder.load("*").await.unwrap();
    let reject = folder.load.rejects(&first).await.remove(0);
    assert_eq!((reject.file.as_deref(), reject.line), (Some("part-2"), 3));

    folder.write("part-2", "x;N\n;3\n;bad\n;4\n");
    folder.write("part-3", gzip("n\n5\n"));
    let second = folder.load("*").await.unwrap();

    assert_eq!((second.run, second.status), (first.run, Status::Finished));
    assert_eq!(
        folder.load("*").await.unwrap().status,
        Status::AlreadyFinished
    );
    folder.assert_holds(1..=5).await;
}

async fn files_load_in_the_order_of_their_numbers(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let names = [
        "a/2",
        "a/10",
        "a-9.csv",
        "a-010.csv",
        "a-11.csv",
        "a-x.csv",
        "b",
    ];
    for (n, name) in (1..).zip(names) {
        folder.write(name, format!("n\n{n}\n"));
    }

    assert_eq!(
        folder.load_in_order("**/*").await.unwrap(),
        [1, 2, 3, 4, 5, 6, 7]
    );
}

async fn truncated_gzip_loads_nothing(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let whole = gzip("n\n2\n");
    folder.write("part-1", "n\n1\n");
    folder.write("part-2", &whole[..whole.len() - 4]);

    assert_says(
        folder.load("*").await,
        &["part-2: the gzip data is truncated"],
    );
    folder.assert_holds([1]).await;
}

async fn a_reject_is_parsed_again_under_its_own_header(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", "n,x\n1,9\n-1,9\n");
    folder.write("b", "sep=:\nx:n\n9:2\n9:-2\n");
    let positive = |number: Number| Some(number).filter(|number| number.n > 0).ok_or("negative");
    let strict = folder.read("*").try_map("check", positive);
    let strict = strict.write("store", Table::named("numbers"));
    let run = strict.run(folder.engine()).await.unwrap().run.unwrap();

    folder.remove("a");
    folder.remove("b");
    folder.engine().retry_rejects(run).await.unwrap();
    let lenient = folder.read("*").try_map("check", Ok::<_, &str>);
    let lenient = lenient.write("store", Table::named("numbers"));
    lenient.run(folder.engine()).await.unwrap();

    folder.assert_holds([-2, -1, 1, 2]).await;
}

fn write_good_and_bad(folder: &Folder<'_>) {
    folder.write("1", "n\n1\n");
    folder.write("2", "m\n2\n");
    folder.write("3", "n\n3\n");
    folder.write("4", "n\n\"4\n");
    folder.write("5", "n\n5\n");
}

async fn a_refused_file_holds_up_no_other(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    write_good_and_bad(&folder);

    let causes = [
        "/2: none of the first 100 lines",
        "/4: a quote on line 2 is never closed",
    ];
    assert_says(folder.load("*").await, &causes);
    folder.assert_holds([1, 3, 5]).await;

    folder.write("2", "n\n2\n");
    folder.write("4", "n\n4\n");
    assert_eq!(folder.load("*").await.unwrap().status, Status::Finished);
    folder.assert_holds(1..=5).await;
}

async fn a_refused_file_holds_up_those_after_it_if_order_matters(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    write_good_and_bad(&folder);

    assert_says(
        folder.load_in_order("*").await,
        &["/2: none of the first 100 lines"],
    );
    folder.assert_holds([1]).await;

    folder.write("2", "n\n2\n");
    folder.remove("4");
    assert_eq!(folder.load_in_order("*").await.unwrap(), [2, 3, 5]);
}

async fn a_file_whose_records_were_all_rejected_loads_once_they_can(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", "n\n1\n");
    folder.write("b", "n\n2\n3\n");
    let below = async |limit| {
        let check = move |number: Number| {
            Some(number)
                .filter(|number| number.n < limit)
                .ok_or("large")
        };
        let checked = folder.read("*").try_map("check", check);
        let checked = checked.write("store", Table::named("numbers"));
        checked.run(folder.engine()).await
    };
    below(2).await.unwrap_err();

    let account = below(4).await.unwrap().account;

    assert_eq!((account.read, account.written, account.rejected), (3, 3, 0));
    folder.assert_holds(1..=3).await;
}

#[cfg(target_os = "linux")]
async fn only_names_and_folders_that_a_glob_needs_must_be_usable(database: &TestDatabase) {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = Folder::new(database).await;
    folder.write("a/1.csv", "n\n1\n");
    let latin = |name| folder.path("a").join(OsStr::from_bytes(name));
    fs::write(latin(b"caf\xe9.txt"), "").unwrap();
    folder.load("*/*.csv").await.unwrap();

    fs::write(latin(b"caf\xe9.csv"), "n\n9\n").unwrap();
    symlink("nowhere", folder.path("a/0.csv")).unwrap();
    folder.write("b/2.csv", "n\n2\n");
    let causes = ["0.csv: this is a link to nothing", "its name is not UTF-8"];
    assert_says(folder.load("*/*.csv").await, &causes);
    folder.assert_holds(1..=2).await;

    let set_mode = |mode| fs::set_permissions(folder.path("b"), fs::Permissions::from_mode(mode));
    set_mode(0).unwrap();
    // The superuser reads any folder, but nobody lists one through a loop of links.
    let pattern = match fs::read_dir(folder.path("b")) {
        Ok(_) => symlink("c", folder.path("c")).map(|()| "c/*.csv").unwrap(),
        Err(_) => "*/*.csv",
    };
    let outcome = folder.load(pattern).await;
    set_mode(0o700).unwrap();
    assert_says(outcome, &["the folder cannot be read"]);
}
