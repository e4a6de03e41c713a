//! The application's own calls, under an admission runtime that has no room.

use std::sync::Arc;

use braidway::admission::{
    Call, Endpoint, Error, Guard, Inbox, Options, Outcome, Request, Runtime,
};
use braidway::{Engine, Job, JobError, JobState};
use braidway_testbed::{TestDatabase, on_both_databases};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::numbers::{Load, Number, store};
use crate::script::{Script, errors, open, play, replay};

on_both_databases!(
    an_overload_costs_a_job_no_attempt,
    an_overload_in_a_stage_rejects_nothing,
);

/// A service with one slot, which is taken until it has refused a call.
struct Service {
    endpoint: Endpoint<()>,
    taken: Mutex<Option<Guard>>,
}

impl Service {
    async fn busy() -> Arc<Self> {
        let options = Options {
            max_active: 1,
            ..Options::default()
        };
        let runtime = Runtime::new(&CancellationToken::new(), options).unwrap();
        let endpoint = Endpoint::new(&runtime, &Inbox::new(Default::default()).unwrap());
        let taken = Mutex::new(None);
        let take = async |call: Call<()>| {
            *taken.lock() = Some(call.hold()?);
            call.resolve(Outcome::empty())
        };
        endpoint
            .run(Request::new("test.take", 1, 1), take)
            .await
            .unwrap();
        Arc::new(Self { endpoint, taken })
    }

    async fn call(&self) -> Result<(), Error> {
        let answer = async |call: Call<()>| call.resolve(Outcome::empty());
        let called = self
            .endpoint
            .run(Request::new("test.call", 1, 1), answer)
            .await;
        self.taken.lock().take();
        called.map(drop)
    }
}

async fn an_overload_costs_a_job_no_attempt(database: &TestDatabase) {
    let service = Service::busy().await;
    let worker = move |_: Job<Script>| {
        let service = service.clone();
        async move { Ok::<_, JobError>(service.call().await?) }
    };
    let engine = open(database, Engine::builder(), worker).await;

    let refused = play(&engine, "call").await;
    assert_eq!((refused.attempt, errors(&refused)), (0, vec![]));

    let done = replay(&engine, refused.id).await;
    assert_eq!((done.state, done.attempt), (JobState::Completed, 1));
}

async fn an_overload_in_a_stage_rejects_nothing(database: &TestDatabase) {
    let (load, service) = (Load::new(database, 10).await, Service::busy().await);
    let call = move |number: Number| {
        let service = service.clone();
        async move { service.call().await.map(|()| number) }
    };

    let pipeline = store(load.read().try_map_async("call", 4, call));
    pipeline.run(&load.engine).await.unwrap();

    load.assert_loaded(10).await;
}
