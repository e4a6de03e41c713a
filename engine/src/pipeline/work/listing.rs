//! The task that lists a call's input, once or for as long as it is watched.

use std::sync::Arc;
use std::time::Duration;

use braidway_store::{Access, NewRun, RunId, RunState, WorkerId};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Call;
use crate::pipeline::outage::{OutageWait, through_outage};
use crate::source::{Listing, Outcome, Request, Role};
use crate::{BoxError, Error};

/// How long another call's listing must have saved nothing before this one begins again.
const QUIET: Duration = Duration::from_millis(100);

/// How far the listing has come.
#[derive(Clone)]
pub(super) enum ListingState {
    Listing,
    /// It will be made again, by itself.
    Watching(Arc<Outcome>),
    Done(Arc<Outcome>),
}

/// A handle on a call's listing.
#[derive(Clone)]
pub(super) struct Lister {
    /// The run, once it is known.
    pub(super) found: watch::Receiver<Option<RunId>>,
    pub(super) state: watch::Sender<ListingState>,
}

impl Lister {
    /// The task returns only with an error.
    pub(super) fn start(
        call: Arc<Call>,
        worker: WorkerId,
        run_key: Option<String>,
    ) -> (Self, AbortOnDropHandle<Error>) {
        let plan = &call.plan;
        let names = Vec::from_iter(plan.sources().map(|(_, source)| source.name()));
        let joined = String::from_iter(names[1..].iter().map(|name| format!(" and {name}")));
        let role = |(segment, _)| Role {
            effect: plan.effect(segment),
            needs_order: plan.is_ordered(segment),
        };
        let (found, receiver) = watch::channel(None);
        let request = Arc::new(Request {
            store: call.engine.store().clone(),
            new_run: NewRun {
                pipeline: plan.name.clone(),
                is_named: run_key.is_some(),
                key: match (run_key, &names[..]) {
                    (Some(key), _) => format!("key:{key}"),
                    (None, [name]) => format!("input:{name}"),
                    (None, names) => format!("inputs:{}", serde_json::Value::from(names)),
                },
                input_name: format!("{}{joined}", names[0]),
                terms: plan.terms(),
            },
            roles: plan.sources().map(role).collect(),
            joined,
            has_state: plan.keyed().next().is_some(),
            worker,
            found,
        });
        let lister = Self {
            found: receiver,
            state: watch::Sender::new(ListingState::Listing),
        };
        let own = lister.clone();
        let task = tokio::spawn(async move {
            let Err(error) = own.list(&call, request).await;
            error
        });
        (lister, AbortOnDropHandle::new(task))
    }

    pub(super) fn state(&self) -> ListingState {
        self.state.borrow().clone()
    }

    /// What the latest listing has left, if one has ended.
    pub(super) fn outcome(&self) -> Option<Arc<Outcome>> {
        match self.state() {
            ListingState::Listing => None,
            ListingState::Watching(outcome) | ListingState::Done(outcome) => Some(outcome),
        }
    }

    pub(super) fn is_watching(&self) -> bool {
        self.outcome()
            .is_some_and(|outcome| outcome.again.is_some())
    }

    /// Waits until no more splits will be listed.
    pub(super) async fn done(&self) {
        let mut state = self.state.subscribe();
        drop(
            state
                .wait_for(|now| matches!(now, ListingState::Done(_)))
                .await,
        );
    }

    pub(super) fn again(&self) {
        self.state.send_replace(ListingState::Listing);
    }

    async fn list(
        &self,
        call: &Call,
        request: Arc<Request>,
    ) -> Result<std::convert::Infallible, Error> {
        let (mut kept, mut must_restart, mut outage) = (None, false, OutageWait::default());
        let (mut listings, mut voids) = (None, 0);
        let sources = Vec::from_iter(call.plan.sources().map(|(_, source)| source));
        loop {
            let listed = async {
                let mut listing = match kept.take() {
                    Some(listing) => listing,
                    None => Listing::begin(request.clone(), must_restart).await?,
                };
                let mut listed = Ok(());
                for (number, source) in (0..).zip(&sources) {
                    if listed.is_ok() && listing.turn_to(number).await? {
                        (listing, listed) = source.list(listing).await;
                    }
                }
                Ok::<_, BoxError>((listing.end(listed).await?, listing))
            };
            let (outcome, listing) = match request.store.watched(listed).await {
                Ok(listed) => listed,
                Err(error) => {
                    outage.wait_out(Error::Source(error)).await?;
                    continue;
                }
            };
            (must_restart, outage) = (outcome.must_restart, OutageWait::default());
            voids = if outcome.is_void { voids + 1 } else { 0_u32 };
            if voids >= 16 && voids.is_power_of_two() {
                tracing::warn!(
                    pipeline = call.plan.name,
                    voids,
                    "other calls keep changing the ledger during this one's listing"
                );
            }
            if outcome.is_void {
                through_outage(&request.store, || let_the_other_list(&request)).await?;
            } else if let Some(pause) = outcome.again.filter(|_| !call.until_idle) {
                let known = self.outcome().unwrap_or_default();
                for refusal in outcome
                    .refusals
                    .iter()
                    .filter(|it| !known.refusals.contains(it))
                {
                    tracing::warn!(pipeline = call.plan.name, refusal, "an input is refused");
                }
                // Nobody waits for a round that is like the last.
                self.state.send_if_modified(|state| {
                    *state = ListingState::Watching(Arc::new(outcome));
                    listings.replace(listing.listings()) != Some(listing.listings())
                });
                kept = Some(listing);
                sleep(pause).await;
            } else {
                self.state
                    .send_replace(ListingState::Done(Arc::new(outcome)));
                let mut state = self.state.subscribe();
                drop(
                    state
                        .wait_for(|now| matches!(now, ListingState::Listing))
                        .await,
                );
            }
        }
    }
}

/// Waits while another call saves listings. Meanwhile this one helps with what that has found.
async fn let_the_other_list(request: &Request) -> Result<(), Error> {
    let NewRun { pipeline, key, .. } = &request.new_run;
    let mut before = None;
    loop {
        let mut session = request.store.session(Access::Read).await?;
        let listings = Some(session.splits().listings(pipeline).await?);
        if std::mem::replace(&mut before, listings) == listings {
            return Ok(());
        }
        let run = session.runs().run_with_key(pipeline, key).await?;
        if let Some(run) = run.filter(|run| run.state == RunState::Running && !run.listed) {
            request.announce(run.id);
        }
        drop(session);
        sleep(QUIET).await;
    }
}
