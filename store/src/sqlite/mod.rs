//! SQLite: connections here, statements in the modules below.
//!
//! All writes of one store go through one connection, granted in order, and take the write lock
//! when they begin. Readers have a pool of their own, and in WAL mode never wait for it.

mod batch;
mod bounds;
mod codes;
mod definition;
mod insert;
mod jobs;
mod json;
mod limit;
mod load;
mod manage;
mod notifications;
mod processes;
mod rehearsal;
mod scratch;
mod settle;
mod staging;
mod time;
mod watch;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use braidway_migrations::Migrator;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions};
use sqlx::{Connection, SqlStr, Sqlite, SqliteConnection, SqlitePool};
use tokio::time::Instant;

pub(crate) use self::codes::{class, is_busy};
pub(crate) use self::insert::HOLDS_KEY;
pub(crate) use self::json::{amended, list, sound};
pub(crate) use self::load::Cells;
pub(crate) use self::notifications::Feed;
pub(crate) use self::scratch::Room;
use self::writer::{Holder, Writer};
use crate::database::Purpose;
use crate::lock_file::Locks;
use crate::session::Handle;
use crate::{Access, Error, LockState};

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
const READERS: u32 = 8;

/// A deferred transaction that goes on to write can fail at once, without waiting its turn.
const BEGIN: &str = "BEGIN IMMEDIATE";

/// The database's clock, in the stored form.
const NOW: &str = "datetime('now', 'subsec')";

#[derive(Clone)]
pub(crate) struct Pools {
    readers: SqlitePool,
    writer: Writer,
    /// Whether the writer is ours to close, and not borrowed from another store.
    owns_writer: bool,
    file: PathBuf,
    options: Arc<SqliteConnectOptions>,
}

impl Pools {
    pub(crate) async fn open(
        options: &SqliteConnectOptions,
        schema: Option<String>,
        purpose: Purpose,
    ) -> Result<Self, Error> {
        if let Some(schema) = schema {
            return Err(Error::NoSchemas { schema });
        }
        let given = options.clone();
        let options = given.clone().journal_mode(SqliteJournalMode::Wal);
        let contact = match purpose {
            Purpose::Use => options.clone(),
            Purpose::Replacement => given.create_if_missing(false),
        };
        let file = first_contact(&contact).await.map_err(|cause| Error::Open {
            database: format!("the SQLite file {}", options.get_filename().display()),
            cause,
        })?;
        if file.is_empty() {
            return Err(Error::InMemory);
        }
        // By its full path, so that a later change of directory cannot open another file.
        let options = options.filename(&file);
        Ok(Self {
            readers: pool(options.clone().pragma("query_only", "ON"), READERS),
            writer: Writer::new(options.clone()),
            options: Arc::new(options),
            owns_writer: true,
            file: file.into(),
        })
    }

    pub(crate) fn named_schema(&self) -> Option<String> {
        None
    }

    /// These with the writer of `open`, so that there is still one, and its waiters keep their
    /// order. Fails with how they differ, if they lead elsewhere.
    pub(crate) fn in_place_of(self, open: &Self) -> Result<Self, String> {
        if self.file != open.file {
            return Err(format!(
                "the file {}, not {}",
                self.file.display(),
                open.file.display()
            ));
        }
        if self.is_read_only() && !open.is_read_only() {
            return Err("read-only".to_owned());
        }
        let writer = open.writer.clone();
        Ok(Self { writer, ..self })
    }

    /// sqlx shows the mode only in a URL, where creating hides it, and not every path makes a URL.
    fn is_read_only(&self) -> bool {
        let options = (*self.options).clone().create_if_missing(false);
        let url = sqlx::ConnectOptions::to_url_lossy(&options.filename("file"));
        let mut settings = url.query_pairs();
        settings.any(|(name, value)| {
            matches!((&*name, &*value), ("mode", "ro") | ("immutable", "true"))
        })
    }

    /// Moves the inherited writer to the options that these were opened with.
    pub(crate) fn take_over(&self) {
        self.writer.reopen((*self.options).clone());
    }

    /// Closes all but the writer, which has passed to a successor.
    pub(crate) async fn retire(&self) {
        self.readers.close().await;
    }

    pub(crate) fn dedicated(&self, connections: u32) -> Self {
        Self {
            readers: pool((*self.readers.connect_options()).clone(), connections),
            owns_writer: false,
            ..self.clone()
        }
    }

    /// The last connection to close folds the write-ahead log into the database's file.
    pub(crate) async fn close(&self) {
        self.readers.close().await;
        if self.owns_writer {
            self.writer.close().await;
        }
    }

    pub(crate) async fn acquire(&self, access: Access) -> Result<Link<'static>, Error> {
        let connection = match access {
            Access::Read => self.readers.acquire().await?,
            Access::Write => self.writer.acquire().await?,
        };
        Ok(Link::new(Handle::Pooled(connection)))
    }

    pub(crate) async fn begin(&self, access: Access) -> Result<Link<'static>, Error> {
        if access == Access::Read {
            return Ok(Link::new(Handle::Transaction(self.readers.begin().await?)));
        }
        let (transaction, holder) = self.writer.begin().await?;
        Ok(Link {
            _holder: Some(holder),
            handle: Handle::Transaction(transaction),
        })
    }

    /// Beside the database, where every process that shares it can look.
    pub(crate) fn locks(&self) -> Locks {
        let mut prefix = self.file.clone().into_os_string();
        prefix.push("-");
        Locks {
            prefix: prefix.into(),
            when_absent: LockState::Released,
        }
    }
}

/// Connects once, which sets the journal mode, and returns the database's full path.
async fn first_contact(options: &SqliteConnectOptions) -> sqlx::Result<String> {
    // Entering WAL mode needs a lock that the busy timeout does not wait for.
    let deadline = Instant::now() + OPEN_TIMEOUT;
    let mut connection = loop {
        match SqliteConnection::connect_with(options).await {
            Err(error) if Error::is_transient(&error) && Instant::now() < deadline => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(5..25))).await;
            }
            connected => break connected?,
        }
    };
    let file = sqlx::query_scalar("SELECT file FROM pragma_database_list WHERE name = 'main'");
    let file = file.fetch_one(&mut connection).await?;
    connection.close().await?;
    Ok(file)
}

fn pool(options: SqliteConnectOptions, connections: u32) -> SqlitePool {
    pool_options(connections).connect_lazy_with(options)
}

/// A file does not hang up, so its connections need no ping and no retirement.
fn pool_options(connections: u32) -> SqlitePoolOptions {
    SqlitePoolOptions::new()
        .max_connections(connections)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
}

pub(crate) struct Link<'a> {
    _holder: Option<Holder>,
    pub(crate) handle: Handle<'a, Sqlite>,
}

impl<'a> Link<'a> {
    fn new(handle: Handle<'a, Sqlite>) -> Self {
        Self {
            _holder: None,
            handle,
        }
    }

    pub(crate) fn join(connection: &'a mut SqliteConnection) -> Self {
        Self::new(Handle::Borrowed(connection))
    }

    /// Marks a transaction that ends without its task's help, so that the task may wait behind it.
    pub(crate) fn self_ending(self) -> Self {
        Self::new(self.handle)
    }

    pub(crate) async fn begin(&mut self) -> sqlx::Result<Link<'_>> {
        let transaction = if self.handle.is_in_transaction() {
            self.handle.begin().await?
        } else {
            self.handle.begin_with(BEGIN).await?
        };
        Ok(Link::new(Handle::Transaction(transaction)))
    }

    pub(crate) fn migrator(&mut self) -> Migrator<'_> {
        Migrator::sqlite(&mut self.handle)
    }

    pub(crate) async fn define(&mut self, sql: SqlStr) -> sqlx::Result<()> {
        sqlx::raw_sql(sql)
            .execute(&mut *self.handle)
            .await
            .map(drop)
    }

    pub(crate) fn fill(&self, template: &str) -> String {
        template.replace("{now}", NOW).replace("{schema}", "main")
    }
}
