//! The flights example, on its input as people save it again.

use std::process::Command;

const CLEAN: &str = "\
year,month,day,arr_delay,carrier,flight,tailnum,origin,dest,distance
2013,1,1,11,UA,1545,N14228,EWR,IAH,1400
2013,1,1,20,UA,1714,N24211,LGA,IAH,1416
2013,1,1,NA,AA,1925,N3EVAA,LGA,MIA,1096
2013,1,1,-18,B6,725,N804JB,JFK,BQN,1576
";

/// What the example prints for a file: its result, or else its error.
fn load(bytes: impl AsRef<[u8]>) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("flights.csv"), bytes).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_flights"));
    let output = command
        .current_dir(&folder)
        .arg("flights.csv")
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() {
        Ok(text(output.stdout))
    } else {
        Err(text(output.stderr))
    }
}

#[test]
fn a_resaved_file_gives_the_clean_totals() {
    let clean = "\
carrier  flights  total_delay  total_distance
B6             1          -18            1576
UA             2           31            2816
4 read = 3 written + 1 rejected
";
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let unicode = windows.replace(',', "\t");
    for bytes in [
        CLEAN.into(),
        Vec::from_iter(unicode.encode_utf16().flat_map(u16::to_le_bytes)),
        windows.replace(',', ";").into(),
        format!(
            "{}\n{rows}",
            header.to_uppercase().replace('_', " ").replace(',', " , ")
        )
        .into(),
        CLEAN.replace("N14228", "\"N14228,\nrepainted\"").into(),
        CLEAN.replace("NA", "").into(),
        CLEAN.replace('\n', "\n,,,,,,,,,\n\n").into(),
        format!("Flights from New York,,\nJanuary, 2013\n\n{CLEAN}").into(),
    ] {
        assert_eq!(
            load(&bytes).as_deref(),
            Ok(clean),
            "{}",
            bytes.escape_ascii()
        );
    }
}

#[test]
fn an_ambiguous_file_is_refused_with_its_cause() {
    for (text, cause) in [
        (
            CLEAN.replace("tailnum", "Carrier"),
            "both match the field `carrier`",
        ),
        (
            CLEAN.replace("N24211", "\"N24211"),
            "a quote on line 3 is never closed",
        ),
        (
            CLEAN.replace("arr_delay", "ar_delay"),
            "no column `arr_delay`",
        ),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
