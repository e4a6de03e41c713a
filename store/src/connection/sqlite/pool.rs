//! Opening a file, with its readers and its writer.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{Connection, SqliteConnection, SqlitePool};
use tokio::time::Instant;

use super::conn::Conn;
use super::writer::{Writer, pool_options};
use crate::Error;
use crate::connection::{Access, Purpose};

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
const READERS: u32 = 8;

#[derive(Clone)]
pub(crate) struct Pool {
    pub(crate) readers: SqlitePool,
    writer: Writer,
    /// Whether the writer is ours to close, and not borrowed from another store.
    owns_writer: bool,
    pub(crate) file: PathBuf,
    pub(crate) options: Arc<SqliteConnectOptions>,
}

impl Pool {
    pub(crate) async fn open(
        options: &SqliteConnectOptions,
        schema: Option<String>,
        purpose: Purpose,
    ) -> Result<Self, Error> {
        if let Some(schema) = schema {
            return Err(Error::NoSchemas { schema });
        }
        let given = options.clone();
        let options = match purpose {
            // sqlx cannot forget a pool's journal mode, and SQLite passes over one that it does not know.
            Purpose::Reading => (given.clone().read_only(true)).pragma("journal_mode", "unchanged"),
            // One that is opened read-only could not remove its log's files again.
            Purpose::Looking => {
                (given.clone().create_if_missing(false)).pragma("journal_mode", "unchanged")
            }
            _ => given.clone().journal_mode(SqliteJournalMode::Wal),
        };
        let contact = match purpose {
            Purpose::Use | Purpose::Reading | Purpose::Looking => options.clone(),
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
            readers: lazy_pool(options.clone().pragma("query_only", "ON"), READERS),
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
            readers: lazy_pool((*self.readers.connect_options()).clone(), connections),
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

    pub(crate) async fn acquire(&self, access: Access) -> Result<Conn<'static>, Error> {
        let connection = match access {
            Access::Read => self.readers.acquire().await?,
            Access::Write => self.writer.acquire().await?,
        };
        Ok(Conn::Pooled(connection))
    }

    pub(crate) async fn begin(&self, access: Access) -> Result<Conn<'static>, Error> {
        if access == Access::Read {
            return Ok(Conn::Transaction(self.readers.begin().await?));
        }
        let (transaction, _turn) = self.writer.begin().await?;
        Ok(Conn::Writer { _turn, transaction })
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

pub(crate) fn lazy_pool(options: SqliteConnectOptions, connections: u32) -> SqlitePool {
    pool_options(connections).connect_lazy_with(options)
}
