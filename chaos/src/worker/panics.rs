//! Panics on request, in the places where the engine runs an application's code.
//!
//! The engine has no switch for this. Its own threads call the application's `tracing` subscriber,
//! its `metrics` recorder and the waker of whoever awaits an event, and here those panic.

use std::collections::BTreeSet;
use std::fmt::{Debug, Write};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};

use braidway::Engine;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Recorder, SharedString, Unit};
use parking_lot::Mutex;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber, field::Field};

use crate::error::Result;
use crate::journal::note;

static ARMED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub(super) fn install() -> Result {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.to_string().contains("injected") {
            note("panicked", 0, &panic.to_string());
            report(panic);
        }
    }));
    tracing::subscriber::set_global_default(Telemetry)?;
    metrics::set_global_recorder(Telemetry).map_err(|_| "a recorder is installed".into())
}

/// Makes the next pass through `site` panic.
pub(super) fn arm(site: &str) {
    ARMED.lock().insert(site.to_owned());
}

pub(super) fn disarm() {
    ARMED.lock().clear();
}

pub(super) fn strike(site: &str) {
    if !thread::panicking() && ARMED.lock().remove(site) {
        note("injected", 0, site);
        println!("panic in a {site}");
        panic!("injected in a {site}");
    }
}

fn on_engine_thread() -> bool {
    let thread = thread::current();
    matches!(thread.name(), Some("braidway-actors" | "braidway-liveness"))
}

/// Awaits the engine's events with a waker that can panic in the actor that publishes them.
pub(super) fn subscribe(engine: &Engine) {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
            if on_engine_thread() {
                strike("waker");
            }
        }
    }

    let mut events = engine.subscribe();
    thread::spawn(move || {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut drain = pin!(async { while events.recv().await.is_some() {} });
        let mut context = Context::from_waker(&waker);
        while drain.as_mut().poll(&mut context).is_pending() {
            thread::park();
        }
    });
}

struct Telemetry;

impl Subscriber for Telemetry {
    /// sqlx logs each statement, from inside the call that makes it.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::INFO || metadata.target() == "sqlx::query"
    }

    fn event(&self, event: &Event<'_>) {
        let ours = event.metadata().target().starts_with("braidway");
        if ours {
            let mut line = format!("{}:", std::process::id());
            event.record(&mut |field: &Field, value: &dyn Debug| {
                let _ = write!(line, " {field}={value:?}");
            });
            line.push('\n');
            eprint!("{line}");
        }
        if on_engine_thread() {
            strike(if ours { "log line" } else { "statement" });
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

impl Recorder for Telemetry {
    fn register_counter(&self, key: &Key, _: &metrics::Metadata<'_>) -> Counter {
        if key.name() == "braidway_actor_panics_total" {
            note("restarted", 0, &key.to_string());
        }
        Counter::noop()
    }

    fn register_histogram(&self, _: &Key, _: &metrics::Metadata<'_>) -> Histogram {
        if on_engine_thread() {
            strike("metric");
        }
        Histogram::noop()
    }

    fn register_gauge(&self, _: &Key, _: &metrics::Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
}
