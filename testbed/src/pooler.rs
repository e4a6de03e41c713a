//! A real PgBouncer on loopback, in front of a test's PostgreSQL schema.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command};
use std::time::Duration;

use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use tempfile::TempDir;

use crate::TestDatabase;

/// The environment variable that names the program, if it is not on the path.
const PROGRAM_VARIABLE: &str = "BRAIDWAY_TEST_PGBOUNCER";

/// The pooler. Dropping it ends its process.
#[derive(Debug)]
pub struct Pooler {
    url: String,
    process: Child,
    folder: TempDir,
}

impl Pooler {
    /// How many connections it makes to the server.
    pub const SERVERS: usize = 8;

    /// Starts one in transaction mode. `settings` are further lines of its configuration.
    pub async fn start(database: &TestDatabase, settings: &str) -> Self {
        let server: PgConnectOptions = database.url().parse().expect("a PostgreSQL URL");
        let schema = database.sql("SELECT current_schema()").await.remove(0);
        let (host, port, user) = (server.get_host(), server.get_port(), server.get_username());
        let url = server.to_url_lossy();
        let target = format!(
            "host={host} port={port} dbname={} user={user} password={} \
             connect_query='SET search_path = {schema}'",
            server.get_database().unwrap_or(user),
            url.password().unwrap_or("none"),
        );
        // Another process may take the port before the pooler does.
        loop {
            let mut pooler = Self::spawn(&target, settings);
            if pooler.came_up().await {
                return pooler;
            }
        }
    }

    /// Where to connect.
    pub fn url(&self) -> &str {
        &self.url
    }

    fn spawn(target: &str, settings: &str) -> Self {
        let free = TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr());
        let port = free.expect("find a free port").port();
        let folder = TempDir::new().expect("create a temporary folder");
        let (file, servers) = (folder.path().join("pgbouncer.ini"), Self::SERVERS);
        // Only who knows this name gets in.
        let name = format!("pooled_{:016x}", fastrand::u64(..));
        let configuration = format!(
            "[databases]\n{name} = {target}\n[pgbouncer]\n\
             listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = transaction\ndefault_pool_size = {servers}\n\
             max_prepared_statements = 200\n{settings}\n"
        );
        fs::write(&file, configuration).expect("write the configuration");
        let program = std::env::var_os(PROGRAM_VARIABLE).unwrap_or("pgbouncer".into());
        let mut command = Command::new(&program);
        // It refuses to run as root.
        if file.metadata().expect("the file exists").uid() == 0 {
            command.args(["--user", "nobody"]);
        }
        let log = File::create(folder.path().join("log")).expect("create a log");
        let process = command.arg(file).stderr(log).spawn();
        let process = process.unwrap_or_else(|error| {
            panic!("{program:?}: {error}; run scripts/test, or set {PROGRAM_VARIABLE}")
        });
        Self {
            url: format!("postgres://test@127.0.0.1:{port}/{name}"),
            process,
            folder,
        }
    }

    /// `false` if its port was taken.
    async fn came_up(&mut self) -> bool {
        loop {
            let ended = self.process.try_wait().expect("ask after the pooler");
            let log = fs::read_to_string(self.folder.path().join("log")).expect("read the log");
            if log.contains("Address already in use") {
                return false;
            }
            assert!(ended.is_none(), "PgBouncer did not start:\n{log}");
            if log.contains("process up") {
                return true;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
