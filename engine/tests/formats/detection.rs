//! Knowing a file's format by its content.

use braidway::source::Format;
use braidway::storage::FileSet;

use crate::rows::gzip;

/// The format of a glob that has these files.
async fn format_of(files: &[&[u8]]) -> Result<Option<Format>, String> {
    let folder = tempfile::tempdir().unwrap();
    for (index, bytes) in files.iter().enumerate() {
        std::fs::write(folder.path().join(format!("{index}.csv")), bytes).unwrap();
    }
    let files = FileSet::glob(format!("{}/*", folder.path().display()));
    Format::of(&files).await.map_err(|error| error.to_string())
}

#[tokio::test]
async fn text_has_its_format_under_any_compression_or_encoding() {
    let long = format!("[{}1]", "1.5,".repeat(50_000));
    let json = [
        "{\"a\":1}\n{\"a\":2}",
        "\n [\n {\n \"é\" : 1}]",
        "{\"a\":broken}\n{\"a\":2}",
        "{\"a\\\"b\":1}",
        "[1,2]\n[3,4]",
        "[]",
        "{}\n",
        &long,
    ];
    let csv = [
        "a,b\n1,2",
        "[id],[name]\n1,a",
        "[2023];[2024]\n1;2",
        "[2024]\n1",
        "[total]\n1",
        "{id},{name}\n1,a",
        "{\"a\"},b\n1,2",
        "\"a\"\n\"b\"",
        "PAR1,PAR2\n1,2",
    ];
    for (format, texts) in [(Format::Json, &json[..]), (Format::Csv, &csv)] {
        for text in texts {
            let marked = format!("\u{feff}{text}");
            let forms = [
                text.as_bytes().to_vec(),
                gzip(&marked),
                marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
                text.chars().map(|latin| latin as u8).collect(),
            ];
            for bytes in forms {
                assert_eq!(format_of(&[&bytes]).await, Ok(Some(format)), "{text:.40}");
            }
        }
    }
}

#[tokio::test]
async fn parquet_and_workbooks_are_known_by_their_first_bytes() {
    let parquet = b"PAR1\x15\x04\x15\x10\x15\x14L";
    assert_eq!(format_of(&[parquet]).await, Ok(Some(Format::Parquet)));
    let error = format_of(&[&gzip(parquet)]).await.unwrap_err();
    assert!(
        error.contains("Parquet inside other compression"),
        "{error}"
    );
    let workbook = std::fs::read("tests/fixtures/workbooks/two.xlsx").unwrap();
    assert_eq!(format_of(&[&workbook]).await, Ok(Some(Format::Csv)));
}

#[tokio::test]
async fn the_first_file_that_shows_a_format_decides() {
    let cut = &gzip("a,b\n1,2\n")[..12];
    let files = [b"", cut, b"{}", b"a,b"];
    assert_eq!(format_of(&files).await, Ok(Some(Format::Json)));
    assert_eq!(format_of(&[]).await, Ok(None));
    assert_eq!(format_of(&[b" \n"]).await, Ok(None));
    let error = format_of(&files[..2]).await.unwrap_err();
    assert!(
        error.contains("1.csv: the gzip data is truncated"),
        "{error}"
    );
}
