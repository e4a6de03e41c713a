//! Scrapes the example. A process has one recorder, so this is one test in several parts.

use std::collections::BTreeSet;
use std::future::pending;
use std::net::SocketAddr;

use braidway::admission::{CancellationToken, Limiter, Options, Runtime};
use braidway::batch::Item;
use braidway::graph::{Edge, Graph, Overflow};
use braidway::job::AnyJob;
use braidway::replay::{self, Context};
use braidway::{Transaction, telemetry::Watch};
use braidway_actors::{ActorNode, ItemHandler, actix};
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::*;

/// Holds up the jobs and stages that are to be seen under way.
static GO: Semaphore = Semaphore::const_new(0);

macro_rules! kinds {
    ($($kind:ident),+) => {$(
        #[derive(Clone, Serialize, Deserialize)]
        struct $kind { n: u32 }

        impl JobArgs for $kind { const KIND: &'static str = stringify!($kind); }
    )+};
}

kinds!(Gathered, Transacted, Held);

async fn transact(jobs: Vec<Item<Transacted>>, _: &mut Transaction) -> Result<(), JobError> {
    match jobs.iter().any(|job| job.args.n == 0) {
        true => Err(JobError::discard("it is zero")),
        false => Ok(()),
    }
}

struct Server(SocketAddr);

impl Server {
    async fn get(&self, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.0).await.unwrap();
        let (request, mut reply) = (format!("GET {path} HTTP/1.0\r\n\r\n"), String::new());
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.read_to_string(&mut reply).await.unwrap();
        let body = reply.split_once("\r\n\r\n").unwrap().1;
        (reply[9..12].parse().unwrap(), body.to_owned())
    }

    /// Each series with its value.
    async fn scrape(&self) -> Vec<(String, f64)> {
        let page = self.get("/metrics").await.1;
        let samples = page.lines().filter(|line| !line.starts_with('#'));
        let samples = samples.filter_map(|line| line.rsplit_once(' '));
        Vec::from_iter(samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())))
    }

    /// Waits until each line holds: a name, some label values, and the sum of the series that match.
    async fn shows(&self, lines: &str) {
        let give_up = Instant::now() + Duration::from_secs(60);
        for line in lines.lines().map(str::trim) {
            let words = Vec::from_iter(line.split(' '));
            let [name, values @ .., sum] = &words[..] else {
                panic!("{line}");
            };
            loop {
                let mut found = self.scrape().await;
                found.retain(|(series, _)| {
                    series.starts_with(&format!("braidway_{name}{{"))
                        && (values.iter()).all(|value| series.contains(&format!("\"{value}\"")))
                });
                let seen: f64 = found.iter().map(|(_, value)| value).sum();
                if !found.is_empty() && seen == sum.parse::<f64>().unwrap() {
                    break;
                }
                assert!(Instant::now() < give_up, "{line}: {found:?}");
                sleep(Duration::from_millis(25)).await;
            }
        }
    }

    async fn values(&self, label: &str) -> BTreeSet<String> {
        let (series, start) = (self.scrape().await, format!("{label}=\""));
        let rests = series
            .iter()
            .filter_map(|(series, _)| series.split_once(&start));
        (rests.map(|(_, rest)| rest.split('"').next().unwrap().to_owned())).collect()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_scrape_is_right_bounded_and_as_documented() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let engine = shop()
        .transactional_worker(8, transact)
        .batch_worker(4, async |jobs: Vec<Job<Gathered>>| {
            Ok(jobs.iter().map(|job| job.outcome(Ok(()))).collect())
        })
        .worker(async |_: Job<Held>| Ok(GO.acquire().await.map(drop)?))
        .insert_unknown_kinds(true);
    let engine = engine.open(&*folder.path().join("shop.db")).await?;
    engine.define(TABLES).await?;
    let running = Arc::new(engine.start().await?);
    // The recorder comes late, when the engine's gauges already have values.
    let routes = routes(install_recorder()?, running.clone());
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let server = Server(listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes).into_future());
    assert_eq!(server.get("/ready").await.0, 200);

    runs_and_jobs_add_counts_and_no_labels(&server, &engine, folder.path()).await?;
    work_under_way_shows(&server, &engine, folder.path()).await?;
    names_from_data_are_capped(&server, &engine).await?;
    batches_count_each_job_once(&server, &engine).await?;
    a_users_graph_and_actor_show(&server).await?;
    a_users_runtime_shows(&server).await?;
    for code in [replay::Error::CANCELED, replay::Error::FAILED] {
        let failing = async { Err::<(), _>(replay::Error::new(code, "")) };
        workflow().observe(failing).await.unwrap_err();
    }
    workflow().observe(async { Ok(()) }).await?;
    workflow().observe::<()>(pending()).now_or_never();

    running.stop().await?;
    let stopped = (503, "not ready: the engine has stopped".to_owned());
    assert_eq!(server.get("/ready").await, stopped);
    // A start with the recorder in place exports the listener's failures, as zero.
    engine.start().await?.stop().await?;
    the_manual_lists_every_metric_and_gauges_end_at_zero(&server).await;
    Ok(())
}

fn workflow() -> Context {
    Context::new("send_receipt", "order-7", "run-1", "default")
}

async fn runs_and_jobs_add_counts_and_no_labels(
    server: &Server,
    engine: &Engine,
    folder: &Path,
) -> Result<(), BoxError> {
    let mut seen = Vec::new();
    for days in 1..=3 {
        trade(engine, folder, days).await?;
        let counts = [
            ("run_items_total orders read", 100),
            ("run_items_total orders written", 99),
            ("run_items_total orders rejected", 1),
            ("jobs_inserted_total default send_receipt", 20),
            ("attempts_total send_receipt completed", 20),
            ("attempts_total send_receipt failed", 2),
            ("attempt_seconds_count", 22),
            ("attempt_wait_seconds_count", 22),
            ("edge_items_total braidway.jobs executor completer", 22),
        ];
        for (series, each) in counts {
            server.shows(&format!("{series} {}", each * days)).await;
        }
        let mut series = BTreeSet::from_iter(server.scrape().await.into_iter().map(|(s, _)| s));
        // These come as each of the engine's calls is first made.
        series.retain(|series| !series.contains("call=\"") && !series.contains("runtime=\""));
        seen.push(series);
    }
    // The first scrape may have come in the middle of the first publication.
    assert_eq!(seen[1], seen[2]);
    assert_eq!(server.values("queue").await, ["default".into()].into());
    Ok(())
}

async fn work_under_way_shows(
    server: &Server,
    engine: &Engine,
    folder: &Path,
) -> Result<(), BoxError> {
    engine.insert_many([1, 2, 3].map(|n| Held { n })).await?;
    let file = folder.join("held.csv");
    std::fs::write(&file, "n\n1\n2\n")?;
    let run = Pipeline::read("held", Csv::<Held>::open(file))
        .durable("waiting")
        .try_map_async("wait", braidway::pipeline::Calls::new(1), async |held| {
            GO.acquire().await.map(|_| Order {
                id: held.n,
                cents: 0,
            })
        })
        .write("store", Table::named("orders"))
        .run(engine);
    let look = async {
        (server.shows("jobs_running default 3\nruns_active held 1\nrun_backlog_items held 2"))
            .await;
        GO.add_permits(100);
    };
    tokio::join!(run.into_future(), look).0?;
    (server.shows("jobs_running 0\nruns_active 0\nrun_backlog_items 0")).await;
    Ok(())
}

async fn names_from_data_are_capped(server: &Server, engine: &Engine) -> Result<(), BoxError> {
    let raw = |n| AnyJob::raw(format!("kind_{n}"), Held { n });
    engine.insert_many((0..300).map(raw)).queue("raw").await?;
    server.shows("jobs_inserted_total raw 300").await;
    let kinds = server.values("kind").await;
    assert!(kinds.len() <= 101 && kinds.contains("(other)"), "{kinds:?}");
    Ok(())
}

/// These kinds are first used after data has taken every value, and keep their own.
async fn batches_count_each_job_once(server: &Server, engine: &Engine) -> Result<(), BoxError> {
    engine.insert_many((0..8).map(|n| Gathered { n })).await?;
    engine.insert_many((0..8).map(|n| Transacted { n })).await?;
    let lines = "attempts_total Gathered completed 8
        attempts_total Transacted completed 7
        attempts_total Transacted discarded 1
        attempt_seconds_count Transacted 8
        attempt_wait_seconds_count Transacted 8";
    server.shows(lines).await;
    Ok(())
}

struct Fussy;

impl actix::Actor for Fussy {
    type Context = actix::Context<Self>;
}

impl actix::Supervised for Fussy {}

impl ItemHandler<u32> for Fussy {
    fn handle_item(&mut self, n: u32, _: &mut Self::Context) {
        assert_ne!(n, 0, "this panic is expected");
    }
}

async fn a_users_graph_and_actor_show(server: &Server) -> Result<(), BoxError> {
    let mut graph = Graph::builder("ticks-7");
    let (ticks, flow) = graph.source::<u32>("ticks");
    let lossy = Edge::new(4).overflow(Overflow::DropLatest);
    let mut inlet = graph.hosted("slow").input(flow.edge(lossy));
    let (numbers, flow) = graph.source::<u32>("numbers");
    let _fussy = (ActorNode::new(&mut graph, "fussy").input(flow)).create(|| Fussy);
    let graph = graph.build()?.start()?;
    let watch = Watch::graph("mine", &graph);
    for n in 0..10 {
        ticks.send(n).await?;
    }
    numbers.send(0).await?;
    let lines = "edge_depth mine slow 4
        edge_capacity mine slow 4
        edge_shed_total mine slow 6
        actor_panics_total fussy 1
        actor_restarts_total fussy 1";
    server.shows(lines).await;
    graph.close();
    while inlet.recv().await.is_some() {}
    drop(watch);
    (server.shows("edge_items_total mine slow 4\nedge_capacity mine 0")).await;
    Ok(())
}

async fn a_users_runtime_shows(server: &Server) -> Result<(), BoxError> {
    let options = Options {
        max_active: 1,
        max_queued: 1,
        ..Options::default()
    };
    let runtime = Runtime::new(&CancellationToken::new(), options)?;
    let (_watch, limiter) = (Watch::admission("geo", &runtime), Limiter::on(&runtime));
    let go = Semaphore::new(0);
    let call = || limiter.call("locate", go.acquire());
    let look = async {
        let lines = "admission_active geo 1\nadmission_queued geo 1\nadmission_refused_total geo 1";
        server.shows(lines).await;
        go.add_permits(2);
    };
    let (first, second, third, ()) = tokio::join!(biased; call(), call(), call(), look);
    assert!(first.is_ok() && second.is_ok() && third.is_err());
    (server.shows("admission_operation_seconds_count geo 2\nadmission_active geo 0")).await;
    Ok(())
}

async fn the_manual_lists_every_metric_and_gauges_end_at_zero(server: &Server) {
    let manual = include_str!("../../docs/telemetry.md").lines();
    let documented: BTreeSet<_> = manual
        .map(|line| Vec::from_iter(line.split('|').map(|cell| cell.trim().replace('`', ""))))
        .filter(|row| row.len() == 6 && ["counter", "gauge", "histogram"].contains(&&*row[2]))
        .map(|row| (row[1].replace('.', "_"), row[2].clone(), row[3].clone()))
        .collect();

    let (page, samples) = (server.get("/metrics").await.1, server.scrape().await);
    let mut exported = BTreeSet::new();
    for line in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let (name, kind) = line.split_once(' ').unwrap();
        assert!(page.contains(&format!("# HELP {name} ")), "{name}");
        for (series, value) in &samples {
            let (own, labels) = series.split_once('{').unwrap_or((series, ""));
            if own == name || own == format!("{name}_count") {
                let labels = labels
                    .split(',')
                    .filter_map(|label| label.split('=').next());
                let labels = Vec::from_iter(labels).join(", ");
                exported.insert((name.to_owned(), kind.to_owned(), labels));
                assert!(kind != "gauge" || *value == 0.0, "{series} is {value}");
            }
        }
    }
    let odd = Vec::from_iter(exported.symmetric_difference(&documented));
    assert!(odd.is_empty() && !exported.is_empty(), "{odd:?}");
}
