//! `braidway load`.

mod creating;
mod databases;
mod existing;
mod flights;
mod formats;
mod nights;

use braidway_testbed::TestDatabase;

use crate::harness::{Outcome, run};

fn write(database: &TestDatabase, name: &str, content: impl AsRef<[u8]>) {
    std::fs::write(database.folder().join(name), content).unwrap();
}

/// Runs statements that make the user's own tables, and an SQLite file if there is none.
async fn define(database: &TestDatabase, sql: &str) {
    let file = database.folder().join("test.db");
    if !database.is_postgres() && !file.exists() {
        write(database, "test.db", "");
    }
    database.sql(sql).await;
}

/// Loads `content` as `in.csv` into the table `t`.
async fn load(database: &TestDatabase, content: impl AsRef<[u8]>, flags: &str) -> Outcome {
    write(database, "in.csv", content);
    run(database, format!("load in.csv --into t {flags}").trim_end()).await
}

/// The columns of `t` as text, in the order of the first.
async fn rows(database: &TestDatabase, columns: &str) -> Vec<String> {
    database
        .sql(&format!("SELECT {columns} FROM t ORDER BY 1"))
        .await
}

/// The names of all the tables, without making a missing SQLite file.
async fn tables(database: &TestDatabase) -> Vec<String> {
    if database.is_postgres() {
        let all = "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()";
        database.sql(all).await
    } else if database.folder().join("test.db").exists() {
        database
            .sql("SELECT name FROM sqlite_master WHERE type = 'table'")
            .await
    } else {
        Vec::new()
    }
}
