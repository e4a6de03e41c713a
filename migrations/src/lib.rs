//! The database schema of Braidway, and its migrator.
//!
//! The schema has two [`Line`]s of numbered migrations: River's tables at version 8, and
//! Braidway's own. River's line is recorded where River records it, so a database that River made
//! at any version is adopted, and River accepts one made here.
//!
//! A migration commits together with its record, under a lock that ends with the transaction.
//! So migrators may run at once, and one that is killed leaves the rest to the next.
//!
//! ```
//! # #[cfg(feature = "sqlite")]
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use braidway_migrations::Migrator;
//! use sqlx::{Connection, SqliteConnection};
//!
//! let mut connection = SqliteConnection::connect("sqlite::memory:").await?;
//! let mut migrator = Migrator::sqlite(&mut connection);
//! for migration in migrator.up().await? {
//!     println!("applied {migration}");
//! }
//! migrator.validate().await?;
//! # Ok(())
//! # }
//! # #[cfg(not(feature = "sqlite"))]
//! # fn main() {}
//! ```

#[cfg(not(any(feature = "postgres", feature = "sqlite")))]
compile_error!("enable the feature `postgres`, `sqlite` or both");

mod error;
mod history;
mod loss;
mod migration;
mod migrator;
mod plan;
#[cfg(feature = "postgres")]
mod postgres;
mod schema;
mod script;
#[cfg(feature = "sqlite")]
mod sqlite;
mod transaction;

pub use error::MigrateError;
pub use loss::Loss;
pub use migration::{Direction, Line, Migration};
pub use migrator::Migrator;
pub use plan::Plan;
pub use schema::Schema;
pub use script::Dialect;
