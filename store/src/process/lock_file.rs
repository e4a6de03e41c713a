//! Proof that a process is gone: the system releases its file locks however it ends.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::PathBuf;

use crate::connection::Pool;
use crate::{Error, Process, Store};

/// The lock that a living [`Process`] holds. Dropping it tells others that the process is gone.
#[derive(Debug)]
pub struct LockFile {
    _locked: File,
}

/// What a process's lock file shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockState {
    /// The process exists, though it may be frozen.
    Locked,
    /// The process is gone.
    Released,
    /// The file says nothing, as when the process is on another machine.
    Unknown,
}

/// A database's lock files.
#[derive(Clone, Debug)]
pub struct Locks {
    /// A file's path is this, followed by its process's token.
    prefix: PathBuf,
    /// What it means that a file is not there.
    when_absent: LockState,
}

impl Locks {
    fn path(&self, process: &Process) -> PathBuf {
        let mut path = self.prefix.clone().into_os_string();
        path.push(format!("braidway-{:016x}.lock", process.token));
        path.into()
    }

    /// Whether a process must renew a lease, because others may be unable to see its lock.
    pub fn has_leases(&self) -> bool {
        self.when_absent == LockState::Unknown
    }

    /// Takes the lock of `process`. Do so before registering it.
    ///
    /// Gives `None` if the file cannot be made and the database has leases to fall back on.
    pub fn lock(&self, process: &Process) -> Result<Option<LockFile>, Error> {
        let path = self.path(process);
        let locked = File::create_new(&path).and_then(|file| {
            // Left unlocked, the file would declare its process dead.
            let locked = file.lock().inspect_err(|_| self.remove_lock(process));
            locked.map(|()| LockFile { _locked: file })
        });
        match locked {
            Ok(lock) => Ok(Some(lock)),
            Err(_) if self.has_leases() => Ok(None),
            Err(cause) => Err(Error::LockFile { path, cause }),
        }
    }

    /// Looks at the lock of a registered process.
    pub fn lock_state(&self, process: &Process) -> LockState {
        // A shared lock, so that two who look at once do not take each other for the owner.
        match File::open(self.path(process)).map(|file| file.try_lock_shared()) {
            Ok(Ok(())) => LockState::Released,
            Ok(Err(TryLockError::WouldBlock)) => LockState::Locked,
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.when_absent,
            Ok(Err(TryLockError::Error(_))) | Err(_) => LockState::Unknown,
        }
    }

    /// Whether the lock of a registered process shows that it is gone.
    pub fn is_released(&self, process: &Process) -> bool {
        self.lock_state(process) == LockState::Released
    }

    /// Removes the lock file of a process that is no longer registered.
    pub fn remove_lock(&self, process: &Process) {
        // It may be on another machine, or another user's. An empty file left behind harms nobody.
        let _ = fs::remove_file(self.path(process));
    }
}

impl Store {
    /// The files whose locks show which processes live.
    pub fn locks(&self) -> Locks {
        match self.model() {
            // Others may be unable to see the file, so there are leases too.
            #[cfg(feature = "postgres")]
            Pool::Postgres(_) => Locks {
                prefix: std::env::temp_dir().join(""),
                when_absent: LockState::Unknown,
            },
            // Beside the database, where every process that shares it can look.
            #[cfg(feature = "sqlite")]
            Pool::Sqlite(pool) => {
                let mut prefix = pool.file.clone().into_os_string();
                prefix.push("-");
                Locks {
                    prefix: prefix.into(),
                    when_absent: LockState::Released,
                }
            }
        }
    }
}
