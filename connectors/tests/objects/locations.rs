//! What formats and sinks use, which is alike on a disk and in a bucket.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};

use braidway::storage::{Changed, FileSet, Location, Metadata};

use crate::lake::Lake;

crate::on_minio!(
    objects_are_put_listed_moved_and_removed,
    a_version_is_read_anywhere_and_never_mixed,
    a_listing_has_every_page_and_no_folder,
);

fn names(folder: &Location, start: &str) -> Vec<String> {
    let mut names = Vec::from_iter(folder.list(start).unwrap().into_iter().map(|it| it.0));
    names.sort();
    names
}

fn put_list_move_and_remove(folder: &Location) {
    let [draft, whole, deep] = [".draft", "a b%#?é", "sub/deep"].map(|name| folder.join(name));
    assert!(names(folder, "").is_empty());
    for (file, text) in [
        (&draft, "old"),
        (&draft, "new"),
        (&whole, "other"),
        (&deep, ""),
    ] {
        file.put(text.into()).unwrap();
    }
    assert_eq!(names(folder, ""), [".draft", "a b%#?é"]);
    assert_eq!(names(folder, ".d"), [".draft"]);

    draft.rename(&whole).unwrap();
    whole.rename(&whole).unwrap();
    assert_eq!(draft.find().unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(
        draft.rename(&whole).unwrap_err().kind(),
        ErrorKind::NotFound
    );
    let version = whole.find().unwrap();
    assert_eq!(folder.list("a").unwrap()[0].1.version(), version.version());
    assert_eq!(
        io::read_to_string(whole.open(&version).unwrap()).unwrap(),
        "new"
    );

    whole.delete().unwrap();
    whole.delete().unwrap();
    assert!(names(folder, "").is_empty());
}

#[test]
fn files_are_put_listed_moved_and_removed() {
    let folder = tempfile::tempdir().unwrap();
    put_list_move_and_remove(&Location::new(folder.path().join("new/out")));
}

async fn objects_are_put_listed_moved_and_removed(lake: &Lake) {
    let folder = Location::new(lake.bucket.address("out/")).storage(lake.objects());
    put_list_move_and_remove(&folder);
    assert_eq!(lake.bucket.keys(), ["out/sub/deep"]);

    let large = vec![7; 12 << 20];
    folder.join("large").put(large.clone()).unwrap();
    assert!(lake.bucket.get("out/large") == large);
    assert!(lake.bucket.unfinished_uploads().is_empty());
}

fn read_one_version(file: &Location, write: impl Fn(&[u8])) {
    let mut random = fastrand::Rng::with_seed(15);
    let bytes = Vec::from_iter((0..300_000).map(|_| random.u8(..)));
    write(&bytes);
    let stored = serde_json::to_string(&file.find().unwrap()).unwrap();
    let version: Metadata = serde_json::from_str(&stored).unwrap();
    let mut content = file.open(&version).unwrap();
    content.will_read(1000..150_000);
    for _ in 0..20 {
        let (start, length, mut read) =
            (random.usize(..310_000), random.u64(..200_000), Vec::new());
        content.seek(SeekFrom::Start(start as u64)).unwrap();
        content
            .by_ref()
            .take(length)
            .read_to_end(&mut read)
            .unwrap();
        assert!(
            read.iter()
                .eq(bytes.iter().skip(start).take(length as usize))
        );
    }
    for other in [vec![0; 300_001], vec![0; 10]] {
        write(&other);
        content.rewind().unwrap();
        content.seek(SeekFrom::Start(200_000)).unwrap();
        assert!(Changed::is(&content.read(&mut [0; 8]).unwrap_err()));
    }
}

#[test]
fn a_version_of_a_file_is_read_anywhere_and_never_mixed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    read_one_version(&Location::new(file.path()), |bytes| {
        std::fs::write(&file, bytes).unwrap()
    });
}

async fn a_version_is_read_anywhere_and_never_mixed(lake: &Lake) {
    let file = Location::new(lake.bucket.address("a")).storage(lake.objects());
    read_one_version(&file, |bytes| lake.bucket.put("a", bytes));
}

async fn a_listing_has_every_page_and_no_folder(lake: &Lake) {
    // A page has 1,000 keys.
    let expected = Vec::from_iter((0..1003).map(|n| format!("sub/{n}")));
    for name in expected.iter().map(String::as_str).chain(["", "sub/"]) {
        lake.bucket.put(&format!("in/{name}"), "");
    }
    let files = FileSet::glob(lake.bucket.address("in/**")).storage(lake.objects());
    let entries = files.list().await.unwrap();
    assert_eq!(Vec::from_iter(entries.iter().map(|it| it.name())), expected);
    assert_eq!(entries[9].full_name(), lake.bucket.address("in/sub/9"));
    let again = files.location("sub/9").find().unwrap();
    assert_eq!(again.version(), entries[9].metadata().unwrap().version());
}
