//! Files that the release had finished.

use std::fs;

use braidway::Table;
use braidway::pipeline::Status;
use braidway_testbed::{TestDatabase, on_both_databases};

use super::Upgraded;

on_both_databases!(
    finished_files_do_not_load_again,
    finished_files_do_not_load_again_under_other_names,
    finished_files_do_not_load_again_when_a_glob_covers_them,
    a_finished_glob_loads_only_its_new_files,
    a_finished_file_that_has_grown_loads_only_its_new_records,
    grown_files_of_a_finished_glob_load_only_their_new_records,
);

const HEADER: &str = "id,shop,cents\n";
const MONTHS: [&str; 3] = ["months/1.csv", "months/2.csv", "months/10.csv.gz"];
const NIGHTS: [&str; 2] = ["archive/nightly.csv", "nightly.csv"];

impl Upgraded<'_> {
    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.folder.join(from), self.folder.join(to)).unwrap();
    }

    /// Loads `input` into the table of the pipeline's name.
    async fn load(&self, name: &str, input: &str) -> Status {
        let pipeline = self.read(name, input).write("store", Table::named(name));
        pipeline.run(&self.engine).await.unwrap().status
    }
}

async fn finished_files_do_not_load_again(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    for (name, input, files) in [
        ("once", "once.csv", &["once.csv"][..]),
        ("nightly", "nightly.csv", &NIGHTS),
        ("months", "months/*", &MONTHS),
        ("overlap", "months/*", &MONTHS),
        ("overlap", "months/2.csv", &MONTHS),
    ] {
        let status = old.load(name, input).await;
        assert_eq!(status, Status::AlreadyFinished, "`{name}` over {input}");
        old.assert_rows(name, &old.sales_in(files)).await;
    }
}

async fn finished_files_do_not_load_again_under_other_names(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    let [once, nights, months] = [&["once.csv"][..], &NIGHTS, &MONTHS].map(|it| old.sales_in(it));
    old.rename("once.csv", "renamed.csv");
    old.load("once", "renamed.csv").await;
    old.assert_rows("once", &once).await;

    old.load("nightly", "archive/nightly.csv").await;
    old.assert_rows("nightly", &nights).await;

    old.rename("months/1.csv", "january.csv");
    old.load("months", "january.csv").await;
    old.rename("months", "year");
    old.load("months", "year/*").await;
    old.assert_rows("months", &months).await;
}

async fn finished_files_do_not_load_again_when_a_glob_covers_them(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    old.append("once more.csv", &format!("{HEADER}901,1,5\n"));
    old.load("once", "once*.csv").await;
    let sales = old.sales_in(&["once.csv", "once more.csv"]);
    old.assert_rows("once", &sales).await;

    old.load("nightly", "**/nightly.csv").await;
    old.assert_rows("nightly", &old.sales_in(&NIGHTS)).await;
}

async fn a_finished_glob_loads_only_its_new_files(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    old.append("months/3.csv", &format!("{HEADER}901,1,5\n"));
    old.load("months", "months/*").await;
    let sales = [old.sales_in(&MONTHS), old.sales_in(&["months/3.csv"])].concat();
    old.assert_rows("months", &sales).await;
}

async fn a_finished_file_that_has_grown_loads_only_its_new_records(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    for (name, input, files) in [
        ("once", "once.csv", &["once.csv"][..]),
        ("nightly", "nightly.csv", &NIGHTS),
    ] {
        old.append(input, "901,1,5\n902,2,6\n");
        assert_eq!(old.load(name, input).await, Status::Finished);
        old.assert_rows(name, &old.sales_in(files)).await;
    }
}

async fn grown_files_of_a_finished_glob_load_only_their_new_records(database: &TestDatabase) {
    let old = Upgraded::restore(database).await;
    // The release kept a position in the last file that it read, and only a hash of each other.
    for (file, record) in [("months/2.csv", "901,1,5\n"), ("months/1.csv", "902,2,6\n")] {
        old.append(file, record);
        assert_eq!(old.load("months", "months/*").await, Status::Finished);
        old.assert_rows("months", &old.sales_in(&MONTHS)).await;
    }
}
