//! Files that are not UTF-8, and good ones with a damaged record.

use braidway::{Csv, JsonLines, Lines, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::Deserialize;

use crate::folder::{Folder, assert_says, insert};
use crate::rows::gzip;
use crate::{assert_refused, read};

on_both_databases!(
    a_file_that_is_refused_late_loads_once_with_its_encoding,
    text_whose_encoding_is_in_doubt_is_not_stored_at_a_fault,
    an_untouched_file_with_a_line_left_does_not_load_again_in_another_encoding,
    a_glob_whose_files_are_all_refused_leaves_no_run,
);

#[derive(Debug, Deserialize)]
struct Size {
    #[serde(rename = "größe")]
    _size: String,
}

#[test]
fn a_named_encoding_is_decoded_and_resumes_anywhere() {
    let cases: [(_, &[u8], _); 4] = [
        ("windows-1252", b"Zo\xeb\n\x80", ["1 \"Zoë\"", "2 \"€\""]),
        (
            "Shift_JIS",
            b"\x95\x5c\n\x83\x7c\n",
            ["1 \"表\"", "2 \"ポ\""],
        ),
        ("utf-16le", b"a\0\n\0\xe9\0", ["1 \"a\"", "2 \"é\""]),
        ("latin1", "\u{feff}é\nü".as_bytes(), ["1 \"é\"", "2 \"ü\""]),
    ];
    for (label, bytes, lines) in cases {
        for bytes in [gzip(bytes), bytes.into()] {
            assert_eq!(
                read(|path| Lines::open(path).encoding(label), bytes, true).unwrap(),
                lines
            );
        }
    }
    let unknown = |path| Lines::open(path).encoding("ansi");
    assert_refused(read(unknown, "a", false), "\"ansi\" is not an encoding");
}

#[test]
fn a_file_that_is_not_utf8_names_the_setting() {
    let cause = |line| format!("not UTF-8, as line {line} shows; set `encoding`");
    let many = b"\xe9\n".repeat(100);
    for (bytes, line) in [
        (&b"a\nb\xe9\nc\nd\ne\xe9"[..], 2),
        (b"a\n\xe9\n", 2),
        (&many, 1),
    ] {
        assert_refused(read(Lines::open, bytes, false), &cause(line));
        assert_refused(read(Lines::open, gzip(bytes), false), &cause(line));
    }
    let array = b"[\"a\",\n\"\xe9\",\"\xe8\"]";
    assert_refused(read(JsonLines::<String>::open, array, false), &cause(2));

    let header = b"gr\xf6\xdfe\nS\nM\nL\n";
    assert_refused(read(Csv::<Size>::open, header, false), &cause(1));
    let named = |path| Csv::<Size>::open(path).encoding("windows-1252");
    assert_eq!(read(named, header, true).unwrap().len(), 3);
}

#[test]
fn a_damaged_record_of_a_good_file_is_rejected_alone() {
    let rejected = |rows: Result<Vec<String>, String>| {
        let rows = rows.unwrap();
        let bad = rows.iter().filter(|row| row.contains("not UTF-8"));
        (rows.len(), bad.count())
    };
    let cases: [(&[u8], _); 4] = [
        (b"a\n\xe9\nc\n", (3, 1)),
        (b"\xc3\xa9\n\xe9\n\xe9\n\xe9\n", (4, 3)),
        (b"\xe9\n\xc3\xa9\n", (2, 1)),
        (b"\xef\xbb\xbfa\n\xe9\n\xe9\n", (3, 2)),
    ];
    for (bytes, counts) in cases {
        assert_eq!(rejected(read(Lines::open, bytes, false)), counts);
    }
    let array = b"[\"a\",\"\xe9\",\"c\"]";
    assert_eq!(
        rejected(read(JsonLines::<String>::open, array, false)),
        (3, 1)
    );
    for label in ["utf-8", "shift_jis"] {
        let named = |path| Lines::open(path).encoding(label);
        assert_eq!(rejected(read(named, b"a\n\x81\n\x81\n", true)), (3, 2));
    }
}

async fn a_file_that_is_refused_late_loads_once_with_its_encoding(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    // Its two accents are ranges apart, and the first is beyond the first range.
    let mut text = b"n,note\n".to_vec();
    for n in 1..=900 {
        text.extend(format!("{n},{}", "x".repeat(10_000)).bytes());
        text.extend([300, 890].contains(&n).then_some(0xe9));
        text.push(b'\n');
    }
    folder.write("a", text);
    for _ in 0..2 {
        assert_says(folder.load("a").await, &["line 301", "`encoding`"]);
    }
    let so_far = "SELECT count(*) FROM numbers WHERE n IN (1, 300, 301)";
    assert_eq!(database.sql(so_far).await, ["1"]);

    let named = Pipeline::read("numbers", folder.csv("a").encoding("windows-1252"));
    let report = insert(named).run(folder.engine()).await.unwrap();

    assert_eq!(report.account.rejected, 0);
    folder.assert_holds(1..=900).await;
}

async fn text_whose_encoding_is_in_doubt_is_not_stored_at_a_fault(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    // An oversized record beyond the first range comes between the accent that raises the doubt and the
    // one that would settle it.
    let mut text = b"n,note\n".to_vec();
    for n in 1..=500 {
        let length = if n == 450 { 30_000 } else { 10_000 };
        text.extend(format!("{n},{}", "x".repeat(length)).bytes());
        text.extend([300, 490].contains(&n).then_some(0xe9));
        text.push(b'\n');
    }
    folder.write("a", text);
    let load = |source| insert(Pipeline::read("numbers", source)).run(folder.engine());
    for _ in 0..2 {
        let limited = folder.csv("a").max_record_bytes(20_000);
        assert_says(load(limited).await, &["line 451", "`max_record_bytes`"]);
    }
    let so_far = "SELECT count(*) FROM numbers WHERE n IN (1, 300, 301)";
    assert_eq!(database.sql(so_far).await, ["1"]);

    let named = folder.csv("a").encoding("windows-1252");
    assert_eq!(load(named).await.unwrap().account.rejected, 0);
    folder.assert_holds(1..=500).await;
}

async fn an_untouched_file_with_a_line_left_does_not_load_again_in_another_encoding(
    database: &TestDatabase,
) {
    let folder = Folder::new(database).await;
    folder.write("a", b"n,note\n1,\xe9\n2,\xe9");
    let load = |source| insert(Pipeline::read("numbers", source)).run(folder.engine());
    let named = |label| folder.csv("*").encoding(label);
    load(named("windows-1252").watch())
        .until_idle()
        .await
        .unwrap();

    assert_says(load(named("koi8-r")).await, &["loaded as windows-1252"]);
    folder.assert_holds([1]).await;
    load(named("windows-1252")).await.unwrap();
    folder.assert_holds([1, 2]).await;
}

async fn a_glob_whose_files_are_all_refused_leaves_no_run(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a.csv", b"n,note\n1,\xe9\n2,\xe9\n");
    assert_says(folder.load("*").await, &["`encoding`"]);
    assert_eq!(
        database.sql("SELECT count(*) FROM braidway_run").await,
        ["0"]
    );
}

#[test]
#[ignore = "needs ../shared/data"]
fn shared_data_windows_1252_gives_the_clean_lines_with_its_encoding() {
    #[derive(Debug, Deserialize)]
    struct Sale {
        #[serde(rename = "customer")]
        _customer: String,
    }
    let file = |name| std::fs::read(format!("../../shared/data/saved-files/{name}")).unwrap();
    let (clean, other) = (file("clean.csv"), file("windows-1252.csv"));
    assert_refused(read(Csv::<Sale>::open, &other, false), "`encoding`");
    let named = |path| Lines::open(path).encoding("windows-1252");
    assert_eq!(read(named, other, false), read(Lines::open, clean, false));
}
