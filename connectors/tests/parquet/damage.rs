//! Files that are damaged or hostile.

use braidway::source::Row;
use braidway::{Pipeline, Table};
use braidway_testbed::TestDatabase;

use crate::support::{Item, Site, assert_has, on_sqlite};

on_sqlite!(
    a_damaged_file_is_refused_by_name_and_loads_once_it_is_restored,
    a_file_that_is_damaged_within_a_page_goes_on_from_a_good_copy,
    a_hostile_size_is_not_believed,
    damage_at_any_byte_fails_no_other_file,
);

async fn a_damaged_file_is_refused_by_name_and_loads_once_it_is_restored(database: &TestDatabase) {
    let script = r#"
ids("whole", range(100), row_group_size=50, compression="none", write_page_checksum=True, write_statistics=False)
ids("z.parquet", [100])
data = open("whole", "rb").read()
for name, bytes in [("flipped", data.replace(b"old 77", b"old 78")), ("cut", data[:-1]), ("empty", b""),
                    ("text", b"id,note\n1,a\n"), ("locked", data[:-1] + b"E"), ("long", data[:-8] + b"\xff\xff\xff\x7fPAR1")]:
    open(name + ".parquet", "wb").write(bytes)"#;
    let site = Site::new(database, script).await;
    let causes = [
        (
            "flipped",
            r#"the file is damaged (in column "note": Page CRC checksum mismatch)"#,
        ),
        ("cut", "the file ends before its footer"),
        ("empty", "the file ends before its footer"),
        ("text", "this is not a Parquet file"),
        ("locked", "the file is encrypted"),
        ("long", "the file is damaged (its footer is longer"),
    ];
    let error = site.load().await.unwrap_err();
    // Nothing of the damaged page loads.
    assert_eq!(site.ids().await, Vec::from_iter((0..50).chain([100])));
    for (name, cause) in causes {
        assert_has(&error, &[&format!("{name}.parquet: {cause}")]);
        site.rename(&format!("{name}.parquet"), name);
    }
    site.copy("whole", "flipped.parquet");
    site.load().await.unwrap();
    assert_eq!(site.ids().await, Vec::from_iter(0..101));
}

async fn a_file_that_is_damaged_within_a_page_goes_on_from_a_good_copy(database: &TestDatabase) {
    let script = r#"
write("whole", {"id": list(range(200)), "note": list("abcde") * 40}, compression="none", write_statistics=False)
column = pq.ParquetFile("whole").metadata.row_group(0).column(1)
end, data = column.dictionary_page_offset + column.total_compressed_size, open("whole", "rb").read()
open("a.parquet", "wb").write(data[:end - 1] + b"\xff" + data[end:])"#;
    let site = Site::new(database, script).await;
    site.load_some().await;
    assert_has(site.load().await.unwrap_err(), &["the file is damaged"]);
    assert!((10..200).contains(&site.ids().await.len()));
    site.copy("whole", "a.parquet");
    site.load().await.unwrap();
    assert_eq!(site.ids().await, Vec::from_iter(0..200));
}

async fn a_hostile_size_is_not_believed(database: &TestDatabase) {
    let script = r#"
def varint(n): return bytes([n & 127 | 128]) + varint(n >> 7) if n > 127 else bytes([n])
def patch(name, column, old, new, **options):
    write(name, {"note": column}, write_statistics=False, **options)
    data = open(name, "rb").read()
    assert old in data[:60], data[:60]
    # The column keeps its length, and loses bytes from its end.
    end = 4 + pq.ParquetFile(name).metadata.row_group(0).column(0).total_compressed_size
    open(name, "wb").write(data[:end].replace(old, new, 1)[:end].ljust(end, b"\0") + data[end:])
def size(n): return b"\x15" + varint(2 * n)
big = ["a" * (2**21 - 4)]
patch("snappy", big, size(2**21), size(2**27 - 1), compression="snappy")
patch("zstd", big, size(2**21), size(2**31 - 1), compression="zstd")
patch("gzip", big, size(2**21), size(2**20), compression="gzip")
patch("brotli", big, size(2**21), size(2**20), compression="brotli")
patch("dictionary", list(range(9000)), size(9000), size(2**20 - 1), compression="none")
patch("delta", [str(n) for n in range(20000)], b"\x04" + varint(20000), b"\x04" + varint(2**21 - 1),
      compression="none", use_dictionary=False, column_encoding="DELTA_LENGTH_BYTE_ARRAY")
group = b"\x35\x00\x18\x01a\x15\x02\x00"
footer = b"\x15\x02\x19\xfc" + varint(100_001) + group * 100_000 + b"\x15\x02\x25\x00\x18\x01a\x00\x16\x00\x19\x0c\x00"
open("deep", "wb").write(b"PAR1" + footer + struct.pack("<I", len(footer)) + b"PAR1")"#;
    let site = Site::new(database, script).await;
    for (file, cause) in [
        ("snappy", "a page has an impossible size"),
        ("zstd", "raise `max_page_bytes`"),
        ("gzip", "does not inflate to its stated size"),
        ("brotli", "does not inflate to its stated size"),
        ("dictionary", "a dictionary has an impossible size"),
        ("delta", "an impossible number of values"),
        ("deep", "over 64 levels deep"),
    ] {
        assert_has(
            site.refusal(site.open::<Row>(file)).await,
            &[&format!("{file}: "), cause],
        );
    }
}

async fn damage_at_any_byte_fails_no_other_file(database: &TestDatabase) {
    let script = r#"
write("whole", {"id": [1, None, 3] * 4, "note": ["a", "b", None] * 4, "list": [[{"x": 1, "y": "z"}], None, []] * 4},
      compression="none", store_schema=False, write_statistics=False)
data = open("whole", "rb").read()
for at in range(len(data)):
    open(f"{at}.parquet", "wb").write(data[:at] + bytes([data[at] ^ [0x7f, 0x04, 0xff][at % 3]]) + data[at + 1:])
write("z.parquet", {"id": [-7]})"#;
    let site = Site::new(database, script).await;
    let item = |row: Row| Item {
        id: row
            .get("id")
            .and_then(|id| id.to_string().parse().ok())
            .unwrap_or(0),
        note: String::new(),
    };
    let pipeline = Pipeline::read("items", site.glob::<Row>("*.parquet")).map("item", item);
    let error = pipeline
        .write("store", Table::named("items"))
        .run(&site.engine)
        .await;
    let error = error.unwrap_err().to_string();
    assert!(
        error.contains(".parquet: the file is damaged") && !error.contains("panic"),
        "{error}"
    );
    assert!(site.ids().await.contains(&-7));
    let panics = "SELECT reason FROM braidway_reject WHERE reason LIKE '%panic%'";
    assert_eq!(database.sql(panics).await, [""; 0]);
}
