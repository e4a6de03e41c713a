//! Makes scheduled and retryable jobs available shortly before their time, and wakes the parents
//! whose children have ended without anybody saying so.
//!
//! Every execution runs it, so that jobs stay on time while there is no leader. That is safe: each
//! skips the rows that another has locked.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use actix::{Actor, ActorContext, Context, Handler, Message, Supervised};
use braidway_graph::Outlet;
use braidway_store::{Access, JobId, SCHEDULE_AHEAD};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::time::Interval;

use super::database::Database;
use super::node::Node;
use super::wiring::every;
use crate::{Error, Wakes};

/// The most jobs that one statement moves.
const BATCH: usize = 10_000;

pub(crate) struct Scheduler {
    tokens: Outlet<()>,
    database: Database,
    wakes: Wakes,
    timer: Interval,
    /// Past the next round, so that no job's time passes between two.
    ahead: Duration,
    /// How far the sweep of workflows has come.
    swept: Rc<Cell<Option<JobId>>>,
    call: Option<LocalBoxFuture<'static, Result<Vec<String>, Error>>>,
}

/// Ends the scheduler, which has no input whose end could.
pub(crate) struct Stop;

impl Message for Stop {
    type Result = ();
}

impl Scheduler {
    pub(crate) fn new(
        tokens: Outlet<()>,
        database: Database,
        wakes: Wakes,
        interval: Duration,
    ) -> Self {
        let mut timer = every(interval);
        timer.reset_immediately();
        Self {
            tokens,
            database,
            wakes,
            timer,
            ahead: SCHEDULE_AHEAD.max(interval.mul_f64(1.25)),
            swept: Rc::default(),
            call: None,
        }
    }

    fn start_call(&self) -> LocalBoxFuture<'static, Result<Vec<String>, Error>> {
        let (database, ahead) = (self.database.clone(), self.ahead);
        let swept = self.swept.clone();
        let call = async move {
            let schedule = async move |session: &mut braidway_store::Session<'_>| {
                session.schedule(ahead, BATCH).await
            };
            let after = swept.get();
            let rouse = async move |session: &mut braidway_store::Session<'_>| {
                session.rouse_stirred(after).await
            };
            let roused = database.call("jobs.rouse", Access::Write, rouse).await;
            let (roused, last) = roused.unwrap_or((Vec::new(), after));
            swept.set(last);
            let mut queues = database
                .call("jobs.schedule", Access::Write, schedule)
                .await?;
            queues.extend(roused);
            Ok(queues)
        };
        call.boxed_local()
    }
}

impl Actor for Scheduler {
    type Context = Context<Self>;
}

impl Supervised for Scheduler {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.call = None;
    }
}

impl Handler<Stop> for Scheduler {
    type Result = ();

    fn handle(&mut self, _: Stop, context: &mut Context<Self>) {
        context.stop();
    }
}

impl Node for Scheduler {
    const NAME: &'static str = "scheduler";

    fn poll_edges(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        loop {
            let Some(call) = &mut self.call else {
                ready!(self.timer.poll_tick(cx));
                self.call = Some(self.start_call());
                continue;
            };
            // A failure is in the call's evidence, and the next round makes up for it.
            let queues = ready!(call.poll_unpin(cx)).unwrap_or_default();
            self.call = (queues.len() >= BATCH).then(|| self.start_call());
            for queue in queues.iter().filter_map(|name| self.wakes.get(name)) {
                queue.mark_all();
            }
            let _ = self.tokens.try_send(());
        }
    }
}
