//! Files on the local disk, which may be links, and may change in place.

use std::collections::HashSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use super::error::Fault;
use super::metadata::{Metadata, since_epoch};

/// The version of a regular file. Nothing else is opened, since opening a pipe would block.
pub(super) fn describe(metadata: &fs::Metadata) -> io::Result<Metadata> {
    if metadata.is_dir() {
        return Err(Fault::Directory.into());
    } else if !metadata.is_file() {
        return Err(Fault::NotRegular.into());
    }
    let (size, modified) = (metadata.len(), since_epoch(metadata.modified()?));
    // Copying tools restore the modification time, but cannot restore these.
    #[cfg(unix)]
    let [inode, seconds, nanoseconds] = {
        use std::os::unix::fs::MetadataExt;
        [
            metadata.ino(),
            metadata.ctime() as u64,
            metadata.ctime_nsec() as u64,
        ]
    };
    #[cfg(not(unix))]
    let [inode, seconds, nanoseconds] = [0; 3];
    let parts = [
        size,
        modified.as_nanos() as u64,
        inode,
        seconds,
        nanoseconds,
    ];
    Ok(Metadata {
        size,
        stamp: xxh3_64(parts.map(u64::to_le_bytes).as_flattened()),
        version: None,
        modified,
    })
}

pub(super) fn find(path: &Path) -> io::Result<Metadata> {
    describe(&fs::metadata(path)?)
}

pub(super) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// A full path without links, which stays the same when what it names comes to exist.
pub(super) fn real_path(path: &Path) -> PathBuf {
    let path = path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.to_owned());
    let resolve = |part: &Path| {
        let mut real = part.canonicalize().ok()?;
        real.extend(path.strip_prefix(part).ok()?);
        Some(real)
    };
    path.ancestors()
        .find_map(resolve)
        .unwrap_or_else(|| path.clone())
}

/// The files that processes have open only to write, as far as this one may know.
///
/// Those open to read as well are left out: that is how a finished temporary file is kept.
pub(crate) fn open_for_writing() -> HashSet<PathBuf> {
    #[cfg(target_os = "linux")]
    {
        use std::os::unix::fs::MetadataExt;
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        entries("/proc".into())
            .filter(|entry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit())
            .flat_map(|process| entries(process.path().join("fd")))
            // The link's own permissions are the mode in which its file was opened.
            .filter(|link| {
                link.metadata()
                    .is_ok_and(|link| link.mode() & 0o600 == 0o200)
            })
            .filter_map(|link| fs::read_link(link.path()).ok())
            .collect()
    }
    #[cfg(not(target_os = "linux"))]
    HashSet::new()
}

/// The regular files in a folder whose names begin with `start`.
pub(super) fn list(folder: &Path, start: &str) -> io::Result<Vec<(String, Metadata)>> {
    let entries = match fs::read_dir(Path::new(".").join(folder)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        other => other?,
    };
    let mut files = Vec::new();
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name().into_string().ok();
        let Some(name) = name.filter(|name| name.starts_with(start)) else {
            continue;
        };
        match fs::metadata(entry.path()) {
            Ok(file) if file.is_file() => files.push((name, describe(&file)?)),
            Err(error) if !is_absent(&error) => return Err(error),
            _ => {}
        }
    }
    Ok(files)
}

pub(super) fn put(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = folder_of(path);
    make_folder(folder)?;
    let name = path.file_name().ok_or(Fault::Directory)?.display();
    let random = RandomState::new().hash_one(path);
    let draft = folder.join(format!(".{name}.{random:016x}.tmp"));
    let mut file = File::create_new(&draft)?;
    let written = file.write_all(bytes).and_then(|()| file.sync_data());
    let moved = written.and_then(|()| rename(&draft, path));
    moved.inspect_err(|_| drop(fs::remove_file(&draft)))
}

pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    make_folder(folder_of(to))?;
    fs::rename(from, to)?;
    sync_folder(folder_of(to))?;
    match folder_of(from) == folder_of(to) {
        true => Ok(()),
        false => sync_folder(folder_of(from)),
    }
}

fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|it| !it.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

/// Makes a folder and those above it, durably.
fn make_folder(folder: &Path) -> io::Result<()> {
    let is_missing = |it: &&Path| !it.as_os_str().is_empty() && !it.is_dir();
    let missing = Vec::from_iter(folder.ancestors().take_while(is_missing));
    if !missing.is_empty() {
        fs::create_dir_all(folder)?;
    }
    missing.iter().try_for_each(|it| sync_folder(folder_of(it)))
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    match cfg!(unix) {
        true => File::open(folder)?.sync_all(),
        false => Ok(()),
    }
}
