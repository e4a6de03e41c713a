//! The CSV source, on files as people save them.

mod findings;
mod inference;
mod json;
mod legibility;
mod lossless;
mod notation;
#[path = "../engine/files/rows.rs"]
mod rows;
mod shape;
mod untyped;
mod zones;

use std::collections::HashMap;
use std::fmt::Debug;

use braidway::source::Csv;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use self::rows::{Row, gzip, write_old};

#[derive(Debug, PartialEq, Deserialize)]
struct Order {
    order_id: u32,
    name: String,
    price: Option<f64>,
}

fn order(order_id: u32, name: &str, price: Option<f64>) -> Order {
    let name = name.to_owned();
    Order {
        order_id,
        name,
        price,
    }
}

const CLEAN: &str = "order_id,name,price\n1,Zoë,2.5\n2,Al B,\n";

trait Item: DeserializeOwned + Debug + Send + 'static {}
impl<T: DeserializeOwned + Debug + Send + 'static> Item for T {}

fn file(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    write_old(&file, bytes);
    file
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(bytes)
        .collect()
}

fn read<T: Item>(csv: Csv<T>, crashes: bool) -> Result<Vec<Row<T>>, String> {
    let rows = rows::read(csv, crashes)?;
    Ok(rows.into_iter().map(|(_, row)| row).collect())
}

fn rows<T: Item>(bytes: impl AsRef<[u8]>) -> Result<Vec<Row<T>>, String> {
    read(Csv::open(file(bytes).path()).null("NA").null("-"), false)
}

/// Why a file cannot be opened, which `check` and a pipeline must agree on.
fn refusal<T: Item>(csv: Csv<T>) -> String {
    let message = csv.check().unwrap_err().to_string();
    assert_says(&read(csv, false).unwrap_err(), &message);
    message
}

fn items<T: Item>(bytes: impl AsRef<[u8]>) -> Vec<T> {
    rows(bytes)
        .unwrap()
        .into_iter()
        .map(|row| row.2.unwrap())
        .collect()
}

#[track_caller]
fn assert_says(message: &str, words: &str) {
    assert!(
        message.contains(words) && !message.contains('\n'),
        "{message}"
    );
}

#[track_caller]
fn assert_refused<T: Item>(bytes: impl AsRef<[u8]>, words: &str) {
    let file = file(bytes);
    let message = refusal(Csv::<T>::open(file.path()));
    assert_says(&message, file.path().to_str().unwrap());
    assert_says(&message, words);
}

/// The outcome of each row, or the error of the file, with these settings.
fn read_with<T: Item>(
    bytes: impl AsRef<[u8]>,
    set: impl Fn(Csv<T>) -> Csv<T>,
) -> Result<Vec<Result<T, String>>, String> {
    let rows = read(set(Csv::open(file(bytes).path())), false)?;
    Ok(rows.into_iter().map(|row| row.2).collect())
}

#[test]
fn januarys_flights_add_up() {
    #[derive(Debug, Deserialize)]
    struct Flight {
        arr_delay: Option<i64>,
    }
    let path = "../examples/flights/data/flights-2013-01.csv.gz";
    let rows = read(Csv::<Flight>::open(path).null("NA"), false).unwrap();
    let delays: Vec<_> = rows
        .iter()
        .filter_map(|row| row.2.as_ref().unwrap().arr_delay)
        .collect();

    assert_eq!((rows.len(), rows.last().unwrap().0), (27_004, 27_005));
    assert_eq!((delays.len(), delays.iter().sum()), (26_398, 161_819));
}

#[test]
fn a_resaved_file_gives_the_clean_result() {
    let texts = [
        CLEAN,
        CLEAN.trim_end(),
        &format!("\u{feff}{CLEAN}"),
        &CLEAN.replace('\n', "\r\n"),
        &CLEAN.replace('\n', "\r"),
        &CLEAN.replace('\n', ",\n"),
        &CLEAN.replace('\n', "\n\n,,\n \n\"\",\"\",\"\"\n"),
        &CLEAN.replace(',', ";"),
        &CLEAN.replace(',', "\t"),
        &CLEAN.replace(',', " | "),
        &format!("sep=:\r\n{}", CLEAN.replace(',', ":")),
        &format!("\"Best\" orders, by name\nname,all\n\"two\nlines\",,\n,,\n{CLEAN}"),
        " Order ID ,NAME,Price\n1,Zoë,2.5\n2,Al B,NA\n",
        "price,,name,x,x,order-id\n2.5,,Zoë,,,1.0\n-,,Al B,,,2\n",
        "\"order\nid\", \"name\" ,\"price\"\n\" 1\", \"Zoë\" ,\"2.5\"\n\"2\",\"Al B\",\"\"\n",
    ];
    let encoded = [
        utf16(CLEAN, u16::to_le_bytes),
        utf16(CLEAN, u16::to_be_bytes),
    ];
    let clean = [order(1, "Zoë", Some(2.5)), order(2, "Al B", None)];
    for bytes in texts.map(Vec::from).into_iter().chain(encoded) {
        assert_eq!(items::<Order>(&bytes), clean, "{}", bytes.escape_ascii());
        let members = [gzip(&bytes[..1]), gzip(&bytes[1..])].concat();
        assert_eq!(items::<Order>(members), clean, "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_chosen_delimiter_is_used_or_refused() {
    let file = file(CLEAN.replace(',', "~"));
    let csv = Csv::<Order>::open(file.path());
    assert_says(&refusal(csv.clone()), "set the delimiter");
    assert_says(
        &refusal(csv.clone().delimiter(b'"')),
        "cannot be the delimiter",
    );
    let rows = read(csv.delimiter(b'~'), false).unwrap();
    assert_eq!(rows[1].2, Ok(order(2, "Al B", None)));
}

#[test]
fn an_unusable_file_is_refused_with_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |path| refusal(Csv::<Order>::open(path));
    assert_says(
        &refusal(folder.path().join("a.csv")),
        "a.csv: there is no such file",
    );
    assert_says(&refusal(folder.path().into()), "is a directory");
    #[cfg(unix)]
    assert_says(&refusal("/dev/null".into()), "cannot be resumed");

    assert_refused::<Order>("", "is empty");
    assert_refused::<Order>("\u{feff}\r\n", "is empty");
    assert_refused::<Order>(gzip(""), "is empty");
    assert_refused::<Order>("1,Zoë,2.5\n", "line 1 has `1`, `Zoë`, `2.5`; add a header");
    assert_refused::<Order>(&utf16(CLEAN, u16::to_le_bytes)[2..], "no byte-order mark");
    assert_eq!(items::<Order>("order_id,name,price"), []);
}

#[test]
fn a_missing_or_ambiguous_column_is_named() {
    assert_refused::<Order>(
        "Orders\norder_id,nmae,price\n",
        "line 2 has no column `name` (is it `nmae`?); it has `order_id`, `nmae`, `price`; correct \
         the header, or give the field `#[serde(rename)]`, or `#[serde(default)]`",
    );
    assert_refused::<Order>("order_id,name\n1,a\n", "no column `price`;");
    assert_refused::<Order>("order_id\n1\n", "no column `name` and no column `price`");
    assert_refused::<Order>(
        "name,order_id,price,Name\n",
        "columns 1 (`name`) and 4 (`Name`)",
    );

    #[derive(Debug, PartialEq, Deserialize)]
    struct Alike {
        a_b: u8,
        ab: u8,
    }
    assert_eq!(items::<Alike>("ab,a_b\n1,2"), [Alike { a_b: 2, ab: 1 }]);
    assert_refused::<Alike>("AB,a_b\n", "matches the fields `a_b` and `ab`");
}

#[test]
fn serde_attributes_apply() {
    #[derive(Debug, PartialEq, Deserialize)]
    enum Size {
        Small,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Parcel {
        #[serde(skip)]
        seen: bool,
        #[serde(alias = "kind", alias = "type")]
        size: Size,
        #[serde(default)]
        count: u8,
        #[serde(rename = "paid?")]
        paid: bool,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct Wrapped(Parcel);
    let parcel = |count| Parcel {
        seen: false,
        size: Size::Small,
        count,
        paid: true,
    };

    assert_eq!(items::<Parcel>("Type,paid?,x\nSmall,TRUE,"), [parcel(0)]);
    assert_eq!(
        items::<Wrapped>("count,paid?,size\n3,yes,Small"),
        [Wrapped(parcel(3))]
    );
    assert_refused::<Parcel>("size,count\nHuge,1\nSmall,1", "no column `paid?`");
    assert_refused::<Parcel>("size,kind,paid?\n", "both match");
}

#[test]
fn a_hand_written_visitor_is_given_names() {
    #[derive(Debug, PartialEq)]
    struct Pairs(Vec<(String, u8)>);
    impl<'de> serde::de::Visitor<'de> for Pairs {
        type Value = Self;
        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("pairs")
        }
        fn visit_map<A: serde::de::MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
            while let Some(pair) = map.next_entry()? {
                self.0.push(pair);
            }
            Ok(self)
        }
    }
    impl<'de> Deserialize<'de> for Pairs {
        fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            from.deserialize_struct("Pairs", &["a", "b"], Self(Vec::new()))
        }
    }
    assert_eq!(
        items::<Pairs>("B,A\n1,2"),
        [Pairs(vec![("a".into(), 2), ("b".into(), 1)])]
    );
}

#[test]
fn types_that_list_no_fields_are_refused() {
    #[derive(Debug, Deserialize)]
    struct Flat {
        #[serde(flatten)]
        _order: Order,
    }
    assert_refused::<Flat>(CLEAN, "no `#[serde(flatten)]`");
    assert_refused::<HashMap<String, String>>(CLEAN, "use a struct");
}

#[test]
fn an_untyped_cell_loses_no_digits() {
    #[derive(Debug, Deserialize)]
    struct Loose {
        value: serde_json::Value,
    }
    let values = items::<Loose>("value\n7\n-7\n007\n1.5\n1.50\ntrue\n\"\"");
    let values: serde_json::Value = values.into_iter().map(|row| row.value).collect();
    assert_eq!(
        values,
        serde_json::json!([7, -7, "007", 1.5, "1.50", true, ""])
    );
}

#[test]
fn a_bad_row_is_rejected_alone() {
    let cases: [(&[u8], _); 10] = [
        (
            b"x,a,1",
            "column `order_id` has `x`: expected a whole number from 0 to 4294967295",
        ),
        (b"1.000,a,1", "column `order_id` has `1.000`"),
        (b",a,1", "column `order_id` is empty"),
        (b"1,a,\"1,5,0\"", "column `price` has `\"1,5,0\"`"),
        (b"1,a,1e999", "fits an f64"),
        (b"1,a", "ends before column `price`"),
        (b"1,a,b,2", "`2` follows the last column"),
        (b"1,\"12\" pipe,1", "text follows the closing quote"),
        (b"order_id,name,price", "repeats the header"),
        (
            b"1,Zo\xeb,1",
            "column `name` has `Zo\\xEB`: it is not UTF-8",
        ),
    ];
    for (row, reason) in cases {
        let text = [
            b"order_id,name,price\r\n",
            row,
            "\r\n2,5\" né,\r\n".as_bytes(),
        ]
        .concat();
        let rows = rows::<Order>(text).unwrap();
        assert_says(rows[0].2.as_ref().unwrap_err(), reason);
        assert_eq!(
            rows[0].1,
            String::from_utf8_lossy(row).replace('\u{fffd}', "\\xEB")
        );
        assert_eq!((rows[1].0, &rows[1].2), (3, &Ok(order(2, "5\" né", None))));
    }
}

#[test]
fn an_unclosed_quote_fails_with_its_line() {
    for rest in ["", "\n4,b,1\n", "\n4,\"b\",1\n5,c,1\n"] {
        let error = rows::<Order>(format!("{CLEAN}3,\"a,1{rest}")).unwrap_err();
        assert_says(&error, "quote on line 4 is never closed");
    }
}

#[test]
fn a_record_may_reach_the_limit_but_not_pass_it() {
    const LIMIT: usize = 200_000;
    let read = |record: String| {
        let file = file(format!("{CLEAN}{record}\r\n"));
        read(
            Csv::<Order>::open(file.path()).max_record_bytes(LIMIT),
            false,
        )
    };
    assert_eq!(
        read(format!("3,{},", "a".repeat(LIMIT - 3))).unwrap().len(),
        3
    );
    for record in [
        format!("3,{},", "a".repeat(LIMIT - 2)),
        format!("3,\"{}", "a\n".repeat(LIMIT)),
    ] {
        assert_says(
            &read(record).unwrap_err(),
            "line 4 is longer than 200000 bytes",
        );
    }
}

#[test]
fn damaged_gzip_is_never_a_short_file() {
    let first = gzip(CLEAN);
    let whole = [first.clone(), gzip("3,c,\n")].concat();
    for length in (2..whole.len()).filter(|&length| length != first.len()) {
        assert_says(
            &rows::<Order>(&whole[..length]).unwrap_err(),
            "truncated or corrupt",
        );
    }
    // The damage lies beyond the first range.
    let mut long = gzip(format!(
        "{CLEAN}{}",
        format!("3,{},\n", "c".repeat(999)).repeat(5000)
    ));
    let checksum = long.len() - 8;
    long[checksum] ^= 1;
    assert_says(&rows::<Order>(long).unwrap_err(), "truncated or corrupt");
}

#[derive(Debug, PartialEq, Deserialize)]
struct Pair {
    left: String,
    right: String,
}

/// A random file, and the rows that it holds.
fn random_file(rng: &mut fastrand::Rng) -> (String, Vec<Row<Pair>>) {
    let ending = rng.choice(["\n", "\r\n", "\r"]).unwrap();
    let delimiter = rng.choice([",", ";", "\t"]).unwrap();
    let mut text = format!(
        "{}left{delimiter}right",
        format!("Title{ending}").repeat(rng.usize(..3))
    );
    let mut rows = Vec::new();
    for _ in 0..rng.usize(..10) {
        text += &ending.repeat(rng.usize(1..4));
        let pieces = [
            "a", "é", "😀", "\u{feff}", " ", "\"", ",", ";", "\t", "\n", "\r", "\r\n",
        ];
        let mut cell = || -> String {
            (0..rng.usize(1..5))
                .map(|_| rng.choice(pieces).unwrap())
                .collect()
        };
        let (left, right) = (cell(), cell());
        let write = |cell: &str| match cell.contains([' ', '"', ',', ';', '\t', '\n', '\r']) {
            true => format!("\"{}\"", cell.replace('"', "\"\"")),
            false => cell.to_owned(),
        };
        let content = [write(&left), write(&right)].join(delimiter);
        let line = text.replace("\r\n", "\n").matches(['\n', '\r']).count() + 1;
        text += &content;
        rows.push((line as u64, content, Ok(Pair { left, right })));
    }
    (text + &ending.repeat(rng.usize(..3)), rows)
}

#[test]
fn resuming_at_any_position_gives_exactly_the_rest() {
    for seed in 0..60 {
        let (text, expected) = random_file(&mut fastrand::Rng::with_seed(seed));
        let file = file(match seed % 6 {
            0 | 1 => text.into_bytes(),
            2 => format!("\u{feff}{text}").into_bytes(),
            3 => gzip(format!("\u{feff}{text}")),
            4 => utf16(&text, u16::to_le_bytes),
            _ => gzip(utf16(&text, u16::to_be_bytes)),
        });
        let csv = Csv::<Pair>::open(file.path());
        assert_eq!(read(csv, true).unwrap(), expected, "seed {seed}");
    }
}

#[test]
fn a_record_may_be_cut_anywhere_by_the_end_of_a_block() {
    let record = "\"a\"\"\r\n\" ,é\r\n";
    for cut in 0..=record.len() {
        // The first block is the MiB in which the header is sought.
        let filler = "x".repeat((1 << 20) - cut - "left,right\n,y\n".len());
        let rows = rows::<Pair>(format!("left,right\n{filler},y\n{record}b,c")).unwrap();
        let pair = Pair {
            left: "a\"\r\n".into(),
            right: "é".into(),
        };
        assert_eq!(rows[1], (3, record.trim_end().to_owned(), Ok(pair)));
        assert_eq!((rows.len(), rows[2].0), (3, 5));
    }
}
