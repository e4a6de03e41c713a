//! A scratch file. It is in the folder `DATABASE-scratch-TOKEN`, with its log and the locks of its
//! processes, and its owner locks a file of that name with `.lock` added.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use super::token::Token;
use crate::connection::sqlite::{Pool, lazy_pool};
use crate::{Database, Error};

pub(crate) struct Space {
    folder: PathBuf,
    _lock: File,
}

impl Pool {
    pub(crate) async fn scratch(&self, _: Database) -> Result<(Space, Database), Error> {
        let made = self.sweep().and_then(|()| self.make_space());
        let space = made.map_err(|cause| {
            let path = self.file.with_file_name("");
            Error::Scratch { path, cause }
        })?;
        let options = (*self.options).clone().create_if_missing(true);
        let options = options.filename(space.folder.join("scratch.db"));
        Ok((space, lazy_pool(options, 1).into()))
    }

    fn prefix(&self) -> String {
        let name = self.file.file_name().unwrap_or_default();
        format!("{}-scratch-", name.display())
    }

    fn folder(&self, token: Token) -> PathBuf {
        (self.file).with_file_name(format!("{}{token}", self.prefix()))
    }

    fn sweep(&self) -> io::Result<()> {
        let prefix = self.prefix();
        let token = |name: &str| Token::read(name.strip_prefix(&prefix)?.strip_suffix(".lock")?);
        for entry in fs::read_dir(self.file.with_file_name(""))? {
            let entry = entry?;
            if let Some(token) = entry.file_name().to_str().and_then(token)
                && let Ok(_lock) = File::open(entry.path())
                && _lock.try_lock().is_ok()
            {
                let folder = self.folder(token);
                // It may be another user's, and is no obstacle.
                let _ = Space { folder, _lock }.delete();
            }
        }
        Ok(())
    }

    fn make_space(&self) -> io::Result<Space> {
        loop {
            let folder = self.folder(Token::new());
            let path = folder.with_added_extension("lock");
            let _lock = File::create_new(&path)?;
            _lock.lock()?;
            // Until it was locked, a sweep could take it for a leftover.
            if path.try_exists()? {
                fs::create_dir(&folder)?;
                return Ok(Space { folder, _lock });
            }
        }
    }
}

impl Space {
    pub(crate) async fn remove(self) -> Result<(), Error> {
        let path = self.folder.clone();
        (self.delete()).map_err(|cause| Error::Scratch { path, cause })
    }

    fn delete(self) -> io::Result<()> {
        match fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => fs::remove_file(self.folder.with_added_extension("lock")),
        }
    }
}
