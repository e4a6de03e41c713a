//! Finding and opening the database. Only `migrate up` and `load` create anything.

use braidway::sqlx::sqlite::SqliteConnectOptions;
use braidway::{Database, Engine, Migrations};

use crate::failure::Failure;
use crate::password::URL_VARIABLE;

/// The options that name a database. It has no `Debug`, since a URL may hold a password.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options", about = None, long_about = None)]
pub(crate) struct Connect {
    /// sqlite://FILE or postgres://USER@HOST/DATABASE
    #[arg(long, global = true, value_name = "URL", env = URL_VARIABLE, hide_env_values = true)]
    database_url: Option<String>,
    /// The PostgreSQL schema of the tables, if not the connection's current one
    #[arg(long, global = true, value_name = "NAME")]
    schema: Option<String>,
}

impl Connect {
    /// The URL as it was given. Never print it.
    pub(crate) fn url(&self) -> Result<&str, Failure> {
        let url = self.database_url.as_deref().filter(|_| self.is_named());
        let url = url.ok_or_else(|| {
            Failure::new(
                "no database was named; give --database-url or set DATABASE_URL, \
                 as `sqlite://FILE` or `postgres://USER@HOST/DATABASE`",
            )
        })?;
        checked_url(url)
    }

    pub(crate) fn is_named(&self) -> bool {
        self.database_url
            .as_ref()
            .is_some_and(|url| !url.is_empty())
    }

    pub(crate) fn schema(&self) -> Option<&str> {
        self.schema.as_deref()
    }

    /// The database. Opening it creates a missing SQLite file.
    pub(crate) fn new_or_existing(&self) -> Result<Database, Failure> {
        let database = Database::from(self.url()?);
        Ok(match self.schema() {
            Some(schema) => database.schema(schema),
            None => database,
        })
    }

    /// The database, unless it is an SQLite file that does not exist.
    pub(crate) fn existing(&self) -> Result<Database, Failure> {
        let url = self.url()?;
        if url.starts_with("sqlite:")
            && let Ok(options) = url.parse::<SqliteConnectOptions>()
            && !url.contains(":memory:")
            && let Ok(false) = options.get_filename().try_exists()
        {
            return Err(Failure::new(format!(
                "the SQLite file {} does not exist; check the path, or create it with \
                 `braidway migrate up`",
                options.get_filename().display()
            )));
        }
        self.new_or_existing()
    }

    /// Opens an engine that has no workers, on tables that are up to date.
    pub(crate) async fn open(&self) -> Result<Engine, Failure> {
        let builder = Engine::builder()
            .migrations(Migrations::Check)
            .insert_unknown_kinds(true);
        Ok(builder.open(self.existing()?).await?)
    }

    /// [Opens](Self::open) an engine for `command`, and closes it afterwards.
    pub(crate) async fn with<T>(
        &self,
        command: impl AsyncFnOnce(&Engine) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let engine = self.open().await?;
        let result = command(&engine).await;
        engine.close().await;
        result
    }
}

/// A database's URL, unless an error about it could show a password.
pub(crate) fn checked_url(url: &str) -> Result<&str, Failure> {
    if url.starts_with("postgres") && is_ambiguous(url) {
        return Err(Failure::new(
            "the database URL is malformed; begin it with `postgres://`, and in a name or a \
             password write `/` as %2F, `?` as %3F, `#` as %23 and `@` as %40",
        ));
    }
    Ok(url)
}

/// Whether a part of a password could be read as the host, the port or the database, which errors
/// name: that is, whether an `@` comes after the place where the host ends.
fn is_ambiguous(url: &str) -> bool {
    let Some((_, rest)) = url.split_once("://") else {
        return true;
    };
    let tail = rest.find(['/', '?', '#']).map_or("", |end| &rest[end..]);
    let may_have_one = |part: &str| {
        let keys = ["user=", "password=", "application_name=", "host=", "ssl"];
        keys.iter().any(|key| part.starts_with(key))
    };
    let mut parts = tail.split(['?', '&']);
    parts.any(|part| part.contains('@') && !may_have_one(part))
}
