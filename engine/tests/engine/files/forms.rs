//! Loaded files that come back in another encoding, or zipped under another name.

use braidway::Pipeline;
use braidway_testbed::{TestDatabase, on_both_databases};

use super::folder::{Folder, assert_says, insert};

on_both_databases!(
    a_renamed_file_does_not_load_again_in_another_encoding,
    a_corrected_copy_is_known_in_its_zip_whatever_its_extension_was,
);

async fn a_renamed_file_does_not_load_again_in_another_encoding(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let load = async |label: &str| {
        let numbers = Pipeline::read("numbers", folder.csv("*").encoding(label));
        insert(numbers).run(folder.engine()).await
    };
    folder.write("a", "n,note\n1,é\n");
    folder.load("*").await.unwrap();
    folder.write("b", b"n,note\n2,\xe9\n");
    load("windows-1252").await.unwrap();

    folder.rename("a", "c");
    folder.rename("b", "d");
    folder.write("e", b"n,note\n3,\xe9\n");
    let causes = [
        "c: the file was loaded as UTF-8",
        "d: the file was loaded as windows-1252",
    ];
    assert_says(load("koi8-r").await, &causes);
    folder.assert_holds(1..=3).await;

    folder.remove("c");
    load("latin1").await.unwrap();
    folder.assert_holds(1..=3).await;
}

async fn a_corrected_copy_is_known_in_its_zip_whatever_its_extension_was(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a.dat", "n\n0\n2\n3\n");
    folder.load("*").await.unwrap();

    folder.remove("a.dat");
    folder.write(
        "a.zip",
        include_bytes!("../../fixtures/archives/numbers.macos.zip"),
    );

    assert_says(folder.load("*").await, &["would repeat records"]);
    folder.assert_holds([0, 2, 3]).await;
}
