//! What a file source gives, record by record, as a pipeline sees it.

use std::io::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use braidway::pipeline::Status;
use braidway::source::Source;
use braidway::{Engine, Pipeline};
use braidway_testbed::TestDatabase;
use futures_util::TryStreamExt;
use tokio::runtime::Runtime;

/// A record's line, content and outcome.
pub(crate) type Row<T> = (u64, String, Result<T, String>);

pub(crate) fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

thread_local! {
    /// A test reads many files, and making a database takes longer than any of them.
    static BENCH: (Engine, TestDatabase, Runtime) = {
        let runtime = Runtime::new().unwrap();
        let database = runtime.block_on(TestDatabase::sqlite());
        (runtime.block_on(Engine::open(database.url())).unwrap(), database, runtime)
    };
}

type Rows<T> = Vec<(String, Row<T>)>;

/// Every record of a source, with its file, or else the error of the call.
///
/// If `crashes`, each record is read by a call of its own, from the position of the one before.
pub(crate) fn read<S>(source: S, crashes: bool) -> Result<Rows<S::Item>, String>
where
    S: Source + Clone,
{
    static PIPELINES: AtomicU64 = AtomicU64::new(0);
    let name = format!("rows {}", PIPELINES.fetch_add(1, Relaxed));
    let items = Arc::new(Mutex::new(Vec::new()));
    // Only a reject shows its line and content. So each record gives one, and an item that passes.
    let pipeline = || {
        let items = items.clone();
        let keep = move |item| {
            let Some(item) = item else { return Ok(()) };
            let mut items = items.lock().unwrap();
            items.push(Some(item));
            Err((items.len() - 1).to_string())
        };
        Pipeline::read(&name, source.clone())
            .chunk_size(if crashes { 1 } else { 4096 })
            .flat_map("twice", |item| [Some(item), None])
            .try_map("keep", keep)
            .write_with("nowhere", async |_, _| Ok(()))
    };
    let read = async |engine: &Engine| {
        let run = loop {
            let call = pipeline().run(engine);
            let call = if crashes {
                call.crash_after_commit(1)
            } else {
                call
            };
            let report = call.await.map_err(|error| error.to_string())?;
            if report.status != Status::Stopped {
                break report.run.unwrap();
            }
        };
        let rejects: Vec<_> = engine.rejects(run).try_collect().await.unwrap();
        let mut items = items.lock().unwrap();
        let rows = rejects.into_iter().map(|reject| {
            let outcome = match &*reject.stage {
                "keep" => Ok(items[reject.reason.parse::<usize>().unwrap()]
                    .take()
                    .unwrap()),
                _ => Err(reject.reason),
            };
            (reject.file.unwrap(), (reject.line, reject.content, outcome))
        });
        let mut rows = Vec::from_iter(rows);
        rows.sort_by(|(a, (i, ..)), (b, (j, ..))| (a, i).cmp(&(b, j)));
        Ok(rows)
    };
    BENCH.with(|(engine, _, runtime)| runtime.block_on(read(engine)))
}

/// Writes a file that was finished an hour ago, so that nothing waits to see whether it grows.
pub(crate) fn write_old(path: impl AsRef<std::path::Path>, bytes: impl AsRef<[u8]>) {
    let mut file = std::fs::File::create(path).unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    let hour = std::time::Duration::from_secs(3600);
    file.set_modified(std::time::SystemTime::now() - hour)
        .unwrap();
}
