//! Archives that the usual commands made.

use braidway::{Csv, Lines};
use braidway_testbed::{TestDatabase, on_both_databases};

use crate::folder::{Folder, assert_says};
use crate::numbers::Number;
use crate::{assert_refused, on_lines, read};

on_both_databases!(
    a_file_loads_once_however_it_is_compressed_afterwards,
    a_corrected_copy_is_known_under_the_name_of_its_zip,
    a_file_that_was_opened_by_name_is_known_in_its_zip,
    a_truncated_archive_loads_nothing_until_it_is_whole,
);

fn archive(name: &str) -> Vec<u8> {
    std::fs::read(format!("tests/fixtures/archives/{name}")).unwrap()
}

fn csv(bytes: impl AsRef<[u8]>, crashes: bool) -> Result<Vec<String>, String> {
    read(Csv::<Number>::open, bytes, crashes)
}

#[test]
fn an_archive_gives_its_text_and_resumes_anywhere() {
    let forms =
        "zst parallel.zst joined.zstd bz2 joined.bzip2 stored.zip streamed.zip 64.zip macos.zip";
    for form in forms.split(' ') {
        let found = csv(archive(&format!("numbers.{form}")), true);
        assert_eq!(found, Ok(on_lines(2..=4)), "{form}");
    }
}

#[test]
fn an_archive_may_have_many_blocks() {
    for name in ["long.zst", "long.bz2", "long.zip", "long.bzip2.zip"] {
        assert_eq!(csv(archive(name), false), Ok(on_lines(2..=301)), "{name}");
    }
}

#[test]
fn text_may_begin_as_bzip2_does() {
    assert_eq!(
        read(Lines::open, "BZh91\n", false).unwrap(),
        ["1 \"BZh91\""]
    );
}

#[test]
fn a_damaged_archive_never_gives_other_rows() {
    for form in ["zst", "parallel.zst", "bz2", "stored.zip"] {
        let whole = archive(&format!("numbers.{form}"));
        for at in 4..whole.len() {
            assert_refused(csv(&whole[..at], false), "truncated or corrupt");
        }
    }
    for (name, at) in [
        ("numbers.zst", 13),
        ("numbers.bz2", 11),
        ("numbers.stored.zip", 39),
    ] {
        let mut damaged = archive(name);
        damaged[at] ^= 4;
        assert_refused(csv(damaged, false), "truncated or corrupt");
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    for (name, cause) in [
        ("encrypted.zip", "is encrypted"),
        (
            "several.zip",
            r#"several files, such as "numbers" and "other""#,
        ),
        ("folder.zip", "holds no file"),
        ("nested.zip", "zstd data inside other compression"),
        ("tar.gz", "a tar archive"),
        ("window.zst", "needs 256 MiB of memory"),
    ] {
        assert_refused(csv(archive(name), false), cause);
        assert_refused(read(Lines::open, archive(name), false), cause);
    }
}

#[test]
fn a_workbook_is_not_taken_for_an_archive() {
    let cause = match cfg!(feature = "xlsx") {
        true => "the workbook is damaged",
        false => "without the feature `xlsx`",
    };
    assert_refused(csv(archive("workbook.zip"), false), cause);
}

#[test]
fn a_file_may_inflate_only_as_far_as_its_setting_allows() {
    // The damage at its end shows that all the rest has been let through.
    let bytes = [archive("inflating.zst"), vec![0]].concat();
    let whole = |path| Lines::open(path).max_record_bytes(2 << 20);
    assert_refused(read(whole, &bytes, false), "1000 times its size");
    let trusting = |path| whole(path).max_inflation(100_000);
    assert_refused(read(trusting, &bytes, false), "truncated or corrupt");
}

async fn a_file_loads_once_however_it_is_compressed_afterwards(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a.csv", "n\n1\n2\n3\n");
    folder.load_only("*", 1).await;
    let mut before = "a.csv";
    for (name, form) in [
        ("a.zip", "macos.zip"),
        ("a.csv.zst", "zst"),
        ("a.csv.bz2", "bz2"),
    ] {
        folder.write(name, archive(&format!("numbers.{form}")));
        folder.load_only("*", 1).await;
        folder.remove(before);
        before = name;
    }
    folder.load("*").await.unwrap();
    folder.rename(before, "b");
    folder.load("*").await.unwrap();
    folder.assert_holds(1..=3).await;

    folder.write("a.csv", "n\n7\n2\n");
    assert_says(folder.load("*").await, &["would repeat records"]);
}

async fn a_corrected_copy_is_known_under_the_name_of_its_zip(database: &TestDatabase) {
    a_corrected_zip_is_refused_after("*", database).await;
}

async fn a_file_that_was_opened_by_name_is_known_in_its_zip(database: &TestDatabase) {
    a_corrected_zip_is_refused_after("a.csv", database).await;
}

async fn a_corrected_zip_is_refused_after(input: &str, database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a.csv", "n\n0\n2\n3\n");
    folder.load(input).await.unwrap();

    folder.remove("a.csv");
    folder.write("a.zip", archive("numbers.macos.zip"));

    assert_says(folder.load("*").await, &["would repeat records"]);
    folder.assert_holds([0, 2, 3]).await;
}

async fn a_truncated_archive_loads_nothing_until_it_is_whole(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let whole = archive("long.bz2");
    folder.write("a", "n\n0\n");
    folder.write("b", &whole[..whole.len() - 1]);
    assert_says(folder.load("*").await, &["b: the bzip2 data is truncated"]);
    folder.assert_holds([0]).await;

    folder.write("b", whole);
    folder.load("*").await.unwrap();
    folder.assert_holds(0..=300).await;
}

#[test]
#[ignore = "needs ../shared/data"]
fn shared_data_a_zip_gives_the_lines_of_its_file() {
    let lines = |name| {
        let bytes = std::fs::read(format!("../../shared/data/saved-files/{name}")).unwrap();
        read(Lines::open, bytes, false).unwrap()
    };
    assert_eq!(lines("clean.zip"), lines("clean.csv"));
}
