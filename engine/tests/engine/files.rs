//! Globs, and the sources whose records are lines.

use std::fmt::Debug;
use std::fs;
use std::io::Write;
use std::path::Path;

use braidway::pipeline::{Report, Status};
use braidway::source::{ChunkLimits, Reader, Records, Source};
use braidway::{Csv, Error, JsonLines, Lines, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use tempfile::TempDir;

use crate::numbers::{Load, Number, store};

on_both_databases!(
    a_glob_loads_only_what_was_added,
    a_change_behind_a_globs_position_is_refused,
    truncated_gzip_fails_the_run_and_loads_nothing,
);

const ONE: ChunkLimits = ChunkLimits {
    records: 1,
    bytes: usize::MAX,
};

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn pattern(folder: &Path) -> String {
    format!("{}/part-*", folder.display())
}

/// Each record as `file:line item`.
fn drain<R: Reader<Item: Debug>>(mut reader: R) -> Result<Vec<String>, String> {
    let mut seen = Vec::new();
    while let Some(batch) = reader.read(ONE).map_err(|error| error.to_string())? {
        let item = batch
            .parse(0)
            .map_or_else(|reason| reason, |item| format!("{item:?}"));
        seen.push(format!(
            "{}:{} {item}",
            batch.file().unwrap(),
            batch.line(0)
        ));
    }
    Ok(seen)
}

fn read<S: Source<Item: Debug>>(
    source: impl Fn(&Path) -> S,
    bytes: impl AsRef<[u8]>,
) -> Result<Vec<String>, String> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("f"), bytes).unwrap();
    let source = source(&folder.path().join("f"));
    let reader = source.open(&source.describe().unwrap(), None);
    drain(reader.map_err(|error| error.to_string())?)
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
fn what_is_not_json_lines_is_refused_with_its_cause() {
    let whole = gzip("{\"n\":1}\n");
    for (bytes, cause) in [
        (&b"[\n{\"n\":1}\n]"[..], "one JSON document"),
        (b"[{\"n\":1},{\"n\":2}]", "one JSON document"),
        (b"{\r\n \"n\": 1\r\n}", "one JSON document"),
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
fn a_glob_resumes_at_any_position_in_name_order() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("part-c"), "d\ne").unwrap();
    fs::write(folder.path().join("part-b"), "").unwrap();
    fs::write(folder.path().join("part-a"), gzip("a\nb\n")).unwrap();
    fs::create_dir(folder.path().join("part-d")).unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink("part-c", folder.path().join("part-latest")).unwrap();
    let all = [
        "part-a:1 \"a\"",
        "part-a:2 \"b\"",
        "part-c:1 \"d\"",
        "part-c:2 \"e\"",
    ];

    let source = Lines::glob(pattern(folder.path()));
    let input = source.describe().unwrap();
    let mut reader = source.open(&input, None).unwrap();
    for done in 0..=all.len() {
        let stored = serde_json::to_string(&reader.position()).unwrap();
        assert!(stored.contains(if done <= 2 { "part-a" } else { "part-c" }));
        assert!(source.leads_to(reader.position()).unwrap());
        let resumed = source.open(&input, serde_json::from_str(&stored).unwrap());
        assert_eq!(drain(resumed.unwrap()).unwrap(), all[done..]);
        reader.read(ONE).unwrap();
    }
    assert_eq!(Some(reader.progress()), input.size);

    fs::write(folder.path().join("part-z"), "late").unwrap();
    assert!(drain(reader).unwrap_err().contains("the files changed"));
    let nothing = Lines::glob(format!("{}.log", pattern(folder.path()))).describe();
    assert!(nothing.unwrap_err().to_string().contains("no file matches"));
}

#[test]
fn a_reject_is_parsed_again_under_its_own_header() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("part-a"), "n,x\n").unwrap();
    fs::write(folder.path().join("part-b"), "x;n\n").unwrap();
    let source = Csv::<Number>::glob(pattern(folder.path()));
    assert_eq!(source.reparse(Some("part-a"), "1,2").unwrap().n, 1);
    assert_eq!(source.reparse(Some("part-b"), "1;2").unwrap().n, 2);
    let escaped = source.reparse(Some("part-b"), "caf\\xE9;2");
    assert!(escaped.unwrap_err().contains("escapes"));
}

async fn load_parts(load: &Load<'_>) -> Result<Report, Error> {
    let parts = Csv::glob(pattern(load.database.folder()));
    store(Pipeline::read("parts", parts).durable("edge"))
        .run(&load.engine)
        .await
}

async fn a_glob_loads_only_what_was_added(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let write = |name, bytes: &[u8]| fs::write(database.folder().join(name), bytes).unwrap();
    write("part-1", b"n\n1\n2\n");
    write("part-2", b"x;N\n;3\n;bad\n");
    let first = load_parts(&load).await.unwrap();
    let reject = load.rejects(&first).await.remove(0);
    assert_eq!((reject.file.as_deref(), reject.line), (Some("part-2"), 3));

    write("part-2", b"x;N\n;3\n;bad\n;4\n");
    write("part-3", &gzip("n\n5\n"));
    let second = load_parts(&load).await.unwrap();

    assert_eq!((second.run, second.status), (first.run, Status::Finished));
    assert_eq!(
        load_parts(&load).await.unwrap().status,
        Status::AlreadyFinished
    );
    load.assert_loaded(5).await;
}

async fn a_change_behind_a_globs_position_is_refused(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let set = |name, text: Option<&str>| match text {
        Some(text) => fs::write(database.folder().join(name), text).unwrap(),
        None => fs::remove_file(database.folder().join(name)).unwrap(),
    };
    let (first, last) = (Some("n\n1\n"), Some("n\n2"));
    set("part-1", first);
    set("part-3", last);
    load_parts(&load).await.unwrap();

    for (name, changed, was) in [
        ("part-2", Some("n\n9\n"), None),
        ("part-1", Some("n\n1\n9\n"), first),
        ("part-1", None, first),
        ("part-3", Some("n\n29\n"), last),
        ("part-3", None, last),
    ] {
        set(name, changed);
        let error = load_parts(&load).await.unwrap_err().to_string();
        assert!(
            error.contains("has changed within the 2 records"),
            "{error}"
        );
        set(name, was);
    }
    assert_eq!(
        load_parts(&load).await.unwrap().status,
        Status::AlreadyFinished
    );
    load.assert_loaded(2).await;
}

async fn truncated_gzip_fails_the_run_and_loads_nothing(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let whole = gzip("n\n2\n");
    fs::write(database.folder().join("part-1"), "n\n1\n").unwrap();
    fs::write(database.folder().join("part-2"), &whole[..whole.len() - 4]).unwrap();

    let error = load_parts(&load).await.unwrap_err().to_string();

    assert!(
        error.contains("part-2: the gzip data is truncated"),
        "{error}"
    );
    assert_eq!(database.sql("SELECT count(*) FROM numbers").await, ["0"]);
}
