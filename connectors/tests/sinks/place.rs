//! A folder for a sink, on the disk or in a storage.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use braidway::storage::{Depth, Location, Storage};
use braidway_connectors::ParquetFiles;
use bytes::Bytes;
use parquet::file::reader::SerializedFileReader;
use parquet::record::RowAccessor;
use parquet::record::reader::RowIter;
use tempfile::TempDir;

use crate::Number;
use crate::memory::Memory;

/// The folder `out`, within one that has nothing else.
pub(crate) struct Place {
    root: String,
    folder: String,
    pub(crate) storage: Arc<dyn Storage>,
    on_disk: Option<TempDir>,
}

impl Place {
    pub(crate) fn local() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            root: folder.path().display().to_string(),
            folder: folder.path().join("out").display().to_string(),
            storage: Arc::new(Memory::default()),
            on_disk: Some(folder),
        }
    }

    pub(crate) fn stored(root: &str, storage: impl Storage) -> Self {
        Self {
            root: root.to_owned(),
            folder: format!("{root}/out"),
            storage: Arc::new(storage),
            on_disk: None,
        }
    }

    /// Makes the root itself the folder.
    pub(crate) fn at_root(self) -> Self {
        Self {
            folder: self.root.clone(),
            ..self
        }
    }

    pub(crate) fn in_memory() -> (Self, Arc<Memory>) {
        let memory = Arc::new(Memory::default());
        (Self::stored("mem://lake", memory.clone()), memory)
    }

    pub(crate) fn folder(&self) -> String {
        self.folder.clone()
    }

    pub(crate) fn parquet(&self) -> ParquetFiles<Number> {
        ParquetFiles::create(self.folder()).storage(self.storage.clone())
    }

    pub(crate) fn location(&self) -> Location {
        Location::new(self.folder()).storage(self.storage.clone())
    }

    /// The names of the files in the folder, sorted.
    pub(crate) fn names(&self) -> Vec<String> {
        let files = self.location().list("").unwrap();
        let mut names = Vec::from_iter(files.into_iter().map(|(name, _)| name));
        names.sort();
        names
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        let (file, mut bytes) = (self.location().join(name), Vec::new());
        let mut content = file.open(&file.find().unwrap()).unwrap();
        content.read_to_end(&mut bytes).unwrap();
        bytes
    }

    /// The first column of the folder's Parquet files, by their names.
    pub(crate) fn numbers(&self) -> Vec<i64> {
        let open = |name: String| SerializedFileReader::new(Bytes::from(self.read(&name)));
        let files = self.names().into_iter().map(open);
        let rows = files.flat_map(|file| RowIter::from_file_into(Box::new(file.unwrap())));
        rows.map(|row| row.unwrap().get_long(0).unwrap()).collect()
    }

    /// The paths of the files in the folder's own folders, and of any of those that is empty. Nothing
    /// may be outside the folder.
    pub(crate) fn staged(&self) -> Vec<String> {
        let (mut paths, folder) = (Vec::new(), self.folder() + "/");
        if self.on_disk.is_some() {
            let entries = |path: &str| {
                let entries = std::fs::read_dir(path).into_iter().flatten();
                Vec::from_iter(entries.map(|it| it.unwrap().path().display().to_string()))
            };
            assert!(entries(&self.root).iter().all(|it| *it == self.folder()));
            for path in entries(&folder)
                .into_iter()
                .filter(|it| Path::new(it).is_dir())
            {
                let files = entries(&path);
                paths.extend(files.is_empty().then(|| path + "/"));
                paths.extend(files);
            }
        } else {
            let pages = self.storage.list(&format!("{}/", self.root), Depth::Tree);
            paths.extend(pages.unwrap().flat_map(Result::unwrap).map(|it| it.0));
        }
        paths.retain(|path| path.strip_prefix(&folder).unwrap().contains('/'));
        paths
    }

    /// How many parts are staged.
    pub(crate) fn staged_parts(&self) -> usize {
        let staged = self.staged();
        staged.iter().filter(|it| !it.contains("/here-")).count()
    }
}
