//! An engine that leaves nothing behind.

use std::fs::{self, DirBuilder};
use std::ops::Deref;
use std::path::PathBuf;

use braidway_store::new_engine_id;
use xxhash_rust::xxh3::xxh3_128;

use crate::{DatabaseError, Engine, Error};

/// Opens an engine on a new SQLite file in the system's temporary folder.
///
/// For one with workers, or on PostgreSQL, open a [`Scratch`](super::Scratch).
pub async fn engine() -> Result<TestEngine, Error> {
    let folder = Folder::create()?;
    let engine = Engine::open(&*folder.0.join("test.db")).await?;
    Ok(TestEngine {
        engine,
        _folder: folder,
    })
}

/// An [`Engine`] whose files are removed when this is dropped, from [`engine`].
#[derive(Debug)]
pub struct TestEngine {
    engine: Engine,
    _folder: Folder,
}

impl Deref for TestEngine {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
}

#[derive(Debug)]
struct Folder(PathBuf);

impl Folder {
    fn create() -> Result<Self, DatabaseError> {
        let unique = xxh3_128(new_engine_id().as_bytes());
        let path = std::env::temp_dir().join(format!("braidway-test-{unique:032x}"));
        let builder = &mut DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(builder, 0o700);
        match builder.create(&path) {
            Ok(()) => Ok(Self(path)),
            Err(cause) => Err(DatabaseError::Scratch { path, cause }),
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Connections close in the background. Under its new name, none can add a file to it.
        let moved = self.0.with_extension("removed");
        let renamed = fs::rename(&self.0, &moved);
        if let Err(error) = renamed.and_then(|()| fs::remove_dir_all(&moved)) {
            tracing::warn!(folder = %self.0.display(), %error, "a test's files were not removed");
        }
    }
}
