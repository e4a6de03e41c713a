//! Random histories, against a model that keeps no counts: it derives each from plain facts.

use std::collections::VecDeque;

use braidway_admission::{
    Call, CancellationToken, Delivery, Guard, InboxOptions, Options, Outcome, Reason, Receipt,
    Request, Scope,
};
use fastrand::Rng;
use futures_util::FutureExt;

use crate::rig::{Rig, now, own};

const ACTIVE: usize = 3;
const WORK_BYTES: u64 = 10;
const TASKS: usize = 4;
const DEPTH: usize = 3;
const HOLDS: usize = 2;
const RECORDS: usize = 8;
const EVIDENCE_BYTES: u64 = 20;

#[derive(Default)]
struct Facts {
    parent: Option<usize>,
    work_bytes: u64,
    evidence_bytes: u64,
    guards: usize,
    cancelled: bool,
    value: Option<u32>,
    acknowledged: bool,
}

#[derive(Default)]
struct Model {
    all: Vec<Facts>,
    queue: VecDeque<usize>,
}

impl Model {
    fn lineage(&self, at: usize) -> Vec<usize> {
        std::iter::successors(Some(at), |&at| self.all[at].parent).collect()
    }

    fn is_live(&self, at: usize) -> bool {
        (at..self.all.len()).any(|it| self.all[it].guards > 0 && self.lineage(it).contains(&at))
    }

    fn is_cancelled(&self, at: usize) -> bool {
        self.lineage(at).iter().any(|&it| self.all[it].cancelled)
    }

    fn live(&self) -> impl Iterator<Item = usize> {
        (0..self.all.len()).filter(|&at| self.is_live(at))
    }

    fn roots(&self) -> (usize, u64) {
        let roots = self
            .live()
            .map(|at| &self.all[at])
            .filter(|it| it.parent.is_none());
        roots.fold((0, 0), |(count, bytes), it| {
            (count + 1, bytes + it.work_bytes)
        })
    }

    fn records(&self) -> (usize, u64) {
        let kept = self.all.iter().filter(|it| !it.acknowledged);
        kept.fold((0, 0), |(count, bytes), it| {
            (count + 1, bytes + it.evidence_bytes)
        })
    }

    fn refusal(&self, new: &Facts) -> Option<Reason> {
        if new
            .parent
            .is_some_and(|at| self.is_cancelled(at) || !self.is_live(at))
        {
            return Some(Reason::Closed);
        }
        let (records, bytes) = self.records();
        if records == RECORDS || bytes + new.evidence_bytes > EVIDENCE_BYTES {
            return Some(Reason::EvidenceFailed);
        }
        let full = if let Some(parent) = new.parent {
            let lineage = self.lineage(parent);
            let family = self
                .live()
                .filter(|&at| self.lineage(at).last() == lineage.last());
            lineage.len() == DEPTH || family.count() == TASKS
        } else {
            let (roots, bytes) = self.roots();
            roots == ACTIVE || bytes + new.work_bytes > WORK_BYTES
        };
        full.then_some(Reason::LimitExceeded)
    }
}

struct Handles {
    call: Option<Call<u32>>,
    scope: Scope,
    guards: Vec<Guard>,
    token: CancellationToken,
    receipt: Receipt<u32>,
}

struct History {
    rng: Rng,
    rig: Rig,
    model: Model,
    handles: Vec<Handles>,
    claims: Vec<(usize, Delivery<u32>)>,
}

impl History {
    fn step(&mut self) {
        let count = self.handles.len();
        // Mostly a recent operation, which may well be live.
        let Some(at) = self.rng.choice(count.saturating_sub(6)..count) else {
            return self.submit(None);
        };
        match self.rng.u8(..20) {
            0..2 => self.submit(None),
            2..7 => self.submit(Some(at)),
            7 => self.hold(at),
            8..12 => {
                let at = self
                    .rng
                    .choice(self.model.live().collect::<Vec<_>>())
                    .unwrap_or(at);
                self.handles[at].guards.pop();
                self.model.all[at].guards = self.model.all[at].guards.saturating_sub(1);
            }
            12 => self.resolve(at),
            13 => {
                self.handles[at].token.cancel();
                self.model.all[at].cancelled = true;
            }
            14..17 => self.claim(),
            _ => self.settle(),
        }
    }

    fn submit(&mut self, parent: Option<usize>) {
        let (work_bytes, evidence_bytes) = (self.rng.u64(1..6), self.rng.u64(1..5));
        let facts = Facts {
            parent,
            work_bytes,
            evidence_bytes,
            guards: 1,
            ..Facts::default()
        };
        let request = match parent {
            Some(at) => self.handles[at].scope.child("child", evidence_bytes),
            None => Request::new("root", work_bytes, evidence_bytes),
        };
        let token = CancellationToken::new();
        let result = now(self.rig.submit(request.cancelled_by(token.clone())));
        assert_eq!(
            result.as_ref().err().map(|error| error.reason()),
            self.model.refusal(&facts)
        );
        if let Ok(open) = result {
            self.model.queue.push_back(self.model.all.len());
            self.model.all.push(facts);
            self.handles.push(Handles {
                scope: open.call.scope(),
                call: Some(open.call),
                guards: vec![open.guard],
                token,
                receipt: open.receipt,
            });
        }
    }

    fn hold(&mut self, at: usize) {
        let Some(call) = &self.handles[at].call else {
            return;
        };
        let expected = match self.model.is_live(at) {
            true => (self.model.all[at].guards == HOLDS).then_some(Reason::LimitExceeded),
            false => Some(Reason::AuthorityReleased),
        };
        let held = call.hold().map_err(|error| error.reason());
        assert_eq!(held.as_ref().err(), expected.as_ref());
        self.model.all[at].guards += usize::from(expected.is_none());
        self.handles[at].guards.extend(held);
    }

    fn resolve(&mut self, at: usize) {
        let Some(call) = self.handles[at].call.take() else {
            return;
        };
        let (value, live) = (self.rng.u32(..), self.model.is_live(at));
        assert_eq!(call.resolve(Outcome::value(value)).is_ok(), live);
        self.model.all[at].value = live.then_some(value);
    }

    fn claim(&mut self) {
        let (any, inbox) = (self.rng.bool(), &self.rig.inbox);
        let claim = if any {
            inbox.next().now_or_never()
        } else {
            inbox.next_released().now_or_never()
        };
        let claim = claim
            .flatten()
            .map(|it| (it.snapshot().number() as usize - 1, it));
        let position = self
            .model
            .queue
            .iter()
            .position(|&at| any || !self.model.is_live(at));
        let expected = position.and_then(|position| self.model.queue.remove(position));
        assert_eq!(claim.as_ref().map(|claim| claim.0), expected);
        self.claims.extend(claim);
    }

    fn settle(&mut self) {
        let Some(index) = self.rng.choice(0..self.claims.len()) else {
            return;
        };
        let (at, claim) = self.claims.swap_remove(index);
        if self.rng.u8(..4) == 0 {
            claim.retry();
        } else {
            self.model.all[at].acknowledged = !self.model.is_live(at);
            assert_eq!(claim.ack().is_ok(), self.model.all[at].acknowledged);
        }
        if !self.model.all[at].acknowledged {
            self.model.queue.push_back(at);
        }
    }

    fn compare(&self) {
        let (model, runtime, inbox) = (
            &self.model,
            self.rig.runtime.inspect(),
            self.rig.inbox.inspect(),
        );
        assert_eq!((runtime.active, runtime.active_bytes), model.roots());
        assert_eq!((inbox.outstanding, inbox.bytes), model.records());
        assert_eq!(
            (inbox.queued, inbox.claimed),
            (model.queue.len(), self.claims.len())
        );
        let live = self
            .rig
            .runtime
            .live()
            .into_iter()
            .map(|it| (it.number as usize - 1, it.guards));
        assert!(live.eq(model.live().map(|at| (at, model.all[at].guards))));

        for (at, (handles, facts)) in self.handles.iter().zip(&model.all).enumerate() {
            let (seen, live) = (handles.receipt.snapshot(), model.is_live(at));
            assert_eq!(
                (seen.is_released(), seen.value()),
                (!live, facts.value.as_ref())
            );
            assert_eq!(seen.depth(), model.lineage(at).len());
            let failure = seen.primary_error().map(|error| own(Some(error)).reason());
            assert_eq!(
                failure,
                (!live && facts.value.is_none()).then_some(Reason::MissingOutcome)
            );
            if let Some(call) = &handles.call {
                assert_eq!(call.cancellation().is_cancelled(), model.is_cancelled(at));
            }
        }
    }
}

#[test]
fn random_histories_agree_with_the_model() {
    let mut deepest = 0;
    for seed in 0..200 {
        println!("seed {seed}");
        let options = Options {
            max_active: ACTIVE,
            max_work_bytes: WORK_BYTES,
            max_tasks: TASKS,
            max_depth: DEPTH,
            max_holds: HOLDS,
            ..Options::default()
        };
        let inbox = InboxOptions {
            capacity: RECORDS,
            max_bytes: EVIDENCE_BYTES,
        };
        let mut history = History {
            rng: Rng::with_seed(seed),
            rig: Rig::with(options, inbox),
            model: Model::default(),
            handles: Vec::new(),
            claims: Vec::new(),
        };
        for _ in 0..200 {
            history.step();
            history.compare();
        }
        let depths = history
            .handles
            .drain(..)
            .map(|it| it.receipt.snapshot().depth());
        deepest = depths.fold(deepest, usize::max);
        history.rig.assert_idle();
    }
    assert_eq!(deepest, DEPTH);
}
