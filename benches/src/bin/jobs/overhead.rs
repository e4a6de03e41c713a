//! What an engine with its default settings costs when idle, and where its time goes when busy.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use braidway_benches::postgres::Postgres;
use braidway_benches::{Row, Unit};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::time::sleep;

use crate::backlog::Backlog;
use crate::database::Database;
use crate::queue::{NoOp, Setup};
use braidway_benches::usage::cpu_time;

const SETUP: Setup = Setup::Ours(100);
const IDLE: Duration = Duration::from_secs(10);

pub(crate) fn rows() -> Vec<Row> {
    let row = |name, unit, run: fn() -> Result<f64>| {
        Row::new(name, Unit::Cost(unit), run)
            .once()
            .needs_postgres()
    };
    vec![
        row("idle_statements", "statements/s", idle_statements),
        row("idle_cpu", "% of a core", idle_cpu),
        row("actor_threads", "% of our CPU", actor_threads),
    ]
}

fn idle_statements() -> Result<f64> {
    Postgres::run(async |database| {
        let statements = Arc::new(AtomicU64::new(0));
        let url = proxy(&database.url, statements.clone())?;
        idle(database, &url, || Ok(statements.load(Relaxed) as f64)).await
    })
}

fn idle_cpu() -> Result<f64> {
    Postgres::run(async |database| {
        let url = database.url.clone();
        idle(database, &url, || Ok(cpu_time("")?.as_secs_f64() * 100.0)).await
    })
}

/// How much `counter` grows in a second. A job afterwards shows that the engine was running.
async fn idle(
    database: &mut Postgres,
    url: &str,
    counter: impl Fn() -> Result<f64>,
) -> Result<f64> {
    let backlog = Backlog::new(SETUP, 1);
    let queue = backlog.open(url).await?;
    let growth = queue.work_during(async {
        sleep(Duration::from_secs(1)).await;
        let (began, before) = (Instant::now(), counter()?);
        sleep(IDLE).await;
        let growth = (counter()? - before) / began.elapsed().as_secs_f64();
        queue.insert(NoOp { number: 1 }).await?;
        backlog.finished(database).await?;
        Ok(growth)
    });
    let growth = growth.await?;
    queue.close().await;
    backlog.check(database).await?;
    Ok(growth)
}

/// The share of the process's CPU time that Braidway's own threads take for a backlog. That is the
/// actors and their edges with all that they call; `scripts/bench --profile` tells those apart.
fn actor_threads() -> Result<f64> {
    const JOBS: u64 = 60_000;
    Postgres::run(async |database| {
        let backlog = Backlog::new(SETUP, JOBS);
        let queue = backlog.open(&database.url).await?;
        database.fill(JOBS).await?;
        database.settle().await?;
        let before = cpu_time("")?;
        let share = queue.work_during(async {
            backlog.finished(database).await?;
            let actors = cpu_time("braidway-")?;
            Ok(actors.div_duration_f64(cpu_time("")?.saturating_sub(before)) * 100.0)
        });
        let share = share.await?;
        queue.close().await;
        backlog.check(database).await?;
        Ok(share)
    })
}

/// Gives a URL that reaches the same database through this process, for as long as that runs.
fn proxy(url: &str, statements: Arc<AtomicU64>) -> Result<String> {
    let options: PgConnectOptions = url.parse()?;
    let server = (options.get_host().to_owned(), options.get_port());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let options = options
        .host("127.0.0.1")
        .port(listener.local_addr()?.port());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, statements) = (server.clone(), statements.clone());
            thread::spawn(move || relay(&client, &TcpStream::connect(server)?, &statements));
        }
    });
    Ok(options.ssl_mode(PgSslMode::Disable).to_url_lossy().into())
}

/// Counts the client's `Query` and `Execute` messages, so `BEGIN` and `COMMIT` count too.
fn relay(mut client: &TcpStream, mut server: &TcpStream, statements: &AtomicU64) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        scope
            .spawn(move || io::copy(&mut server, &mut client).and(client.shutdown(Shutdown::Both)));
        // A message is a tag, a length that includes itself, and a body. The first has no tag.
        let mut forward = |tag_length: usize| -> io::Result<()> {
            let mut message = vec![0; tag_length + 4];
            client.read_exact(&mut message)?;
            let length = message
                .last_chunk()
                .map_or(0, |bytes| u32::from_be_bytes(*bytes));
            client
                .take(length.saturating_sub(4).into())
                .read_to_end(&mut message)?;
            if matches!(message[..tag_length], [b'Q' | b'E']) {
                statements.fetch_add(1, Relaxed);
            }
            server.write_all(&message)
        };
        if forward(0).is_ok() {
            while forward(1).is_ok() {}
        }
        server.shutdown(Shutdown::Both)
    })
}
