//! Keeping a folder of parts in step with the commits.
//!
//! A part gets a ticket, is staged, commits with its token, and is moved into the folder. Where order
//! is needed, a commit stages only once the one before it is over, so the tickets follow the items.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use braidway_store::Access;
use xxhash_rust::xxh3::xxh3_64;

use super::ledger::{Issued, Ledger, Target, Token, random};
use super::staging::{self, PART, Staging, ticket_of, voided};
use crate::error::Outage;
use crate::pipeline::process::IdempotencyKey;
use crate::pipeline::write::{Items, SinkContext, Slice};
use crate::storage::Location;
use crate::threads::blocking;
use crate::{BoxError, Transaction};

/// How long a transaction waits for the storage. It is below [`Transaction::IDLE_LIMIT`].
const IN_TRANSACTION: Duration = Duration::from_secs(20);

/// Some items, made ready for [`PartFiles`](super::PartFiles).
pub struct PartItems<P> {
    pub(in crate::pipeline::write::file) prepared: Arc<P>,
    /// A hash of their schema.
    schema: u32,
    first: IdempotencyKey,
    /// That under which they were last staged, or zero. Only one task uses it, so it orders nothing.
    ticket: AtomicU64,
}

impl<P> PartItems<P> {
    pub(in crate::pipeline::write::file) fn new<T>(
        context: &SinkContext,
        items: &Items<T>,
        prepared: P,
        schema: &[u8],
    ) -> Self {
        Self {
            prepared: Arc::new(prepared),
            schema: xxh3_64(schema) as u32,
            first: items.key(context, 0),
            ticket: AtomicU64::new(0),
        }
    }
}

impl<P> fmt::Debug for PartItems<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartItems").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug)]
pub(in crate::pipeline::write::file) struct Folder(pub Location);

impl Folder {
    /// Stages one part with all these items, and returns its token.
    pub(in crate::pipeline::write::file) async fn stage<P: Send + Sync + 'static>(
        &self,
        context: &SinkContext,
        slices: &[Slice<'_, PartItems<P>>],
        extension: &str,
        encode: impl FnOnce(&[(&P, Range<usize>)]) -> Result<Vec<u8>, BoxError> + Send + 'static,
    ) -> Result<Vec<u8>, BoxError> {
        let head = slices[0].prepared;
        if slices.iter().any(|it| it.prepared.schema != head.schema) {
            return Err(
                "its items differ in their fields, which those of one folder cannot".into(),
            );
        }
        let (owner, issued, pending) = self.issue(context, head).await?;
        let ticket = issued.number;
        for slice in slices {
            slice.prepared.ticket.store(ticket, Relaxed);
        }
        let end = format!("-{:08x}.{extension}", head.schema);
        if issued.has_moved {
            self.on_storage(owner, Staging::check_is_known).await?;
        }
        if !issued.continues {
            self.check_columns(owner, pending, &end, extension).await?;
        }
        if issued.has_voided {
            self.sweep(context, owner).await?;
        }

        let own = |slice: &Slice<'_, PartItems<P>>| {
            (slice.prepared.prepared.clone(), slice.range.clone())
        };
        let items = Vec::from_iter(slices.iter().map(own));
        let put = self.on_storage(owner, move |staging| {
            let items = Vec::from_iter(items.iter().map(|(it, range)| (&**it, range.clone())));
            let (bytes, marker) = (encode(&items)?, staging.mark()?);
            staging.put(ticket, bytes).map(|()| marker)
        });
        let marker = put.await?;
        let began = context.created_at.strftime("%Y%m%dT%H%M%S%6fZ");
        let name = format!("{PART}{began}-{ticket:010}-{:016x}{end}", random());
        Ok(serde_json::to_vec(&Token {
            owner,
            ticket,
            name,
            marker,
        })?)
    }

    /// Opens a ticket, in a transaction of its own. Returns the owner, and the parts that are pending.
    async fn issue<P>(
        &self,
        context: &SinkContext,
        head: &PartItems<P>,
    ) -> Result<(u64, Issued, Vec<Token>), BoxError> {
        let folder = self.0.clone();
        let target = Target {
            folder: blocking(move || xxh3_64(folder.full_name().as_bytes())).await,
            schema: head.schema,
        };
        let mut tx = context.engine().store().atomic(None, Access::Write).await?;
        let ledger = Ledger::lock(&mut tx, context).await?;
        let run = tx.runs().run(context.run()).await?;
        let Some(run) = run.filter(|run| !run.state.is_over()) else {
            // Nothing would commit, and the worker is about to be stopped.
            return Err(Outage::new("its run has ended").into());
        };
        let mut ledger = match ledger {
            Some(ledger) => ledger,
            None => Ledger::begin(&mut tx, context).await?,
        };

        let (first, earlier) = (head.first.to_string(), head.ticket.load(Relaxed));
        let issued = ledger.issue(first, earlier, target, run.seen_at);
        ledger.save(&mut tx, context).await?;
        let pending = match issued.continues {
            true => Vec::new(),
            false => Token::pending(&mut tx, context).await?,
        };
        tx.commit().await?;
        Ok((ledger.owner, issued, pending))
    }

    /// Fails if the folder has a part whose name lacks this `end`, which stands for the schema.
    async fn check_columns(
        &self,
        owner: u64,
        pending: Vec<Token>,
        end: &str,
        extension: &str,
    ) -> Result<(), BoxError> {
        // They count too.
        for token in pending {
            self.move_in(token).await??;
        }
        let parts = self.on_storage(owner, Staging::parts).await?;
        let differs = |name: &&String| has_our_form(name, extension) && !name.ends_with(end);
        if let Some(other) = parts.iter().find(differs) {
            return Err(format!(
                "{}: the items have other columns than {other}, so the two could not be read \
                 together; restore the columns, move those parts away, or choose another folder",
                self.0
            )
            .into());
        }
        Ok(())
    }

    /// Removes what is staged and can never commit.
    async fn sweep(&self, context: &SinkContext, owner: u64) -> Result<(), BoxError> {
        // A file has its ticket before it exists, so the listing must come first.
        let mut files = self.on_storage(owner, Staging::files).await?;
        let mut tx = context.engine().store().atomic(None, Access::Write).await?;
        let ledger = Ledger::lock(&mut tx, context).await?;
        let pending = Token::pending(&mut tx, context).await?;
        tx.commit().await?;
        let is_live = |ticket| {
            ledger.as_ref().is_some_and(|it| it.is_open(ticket))
                || pending.iter().any(|it| it.ticket == ticket)
        };
        files.retain(|name| ticket_of(name).is_some_and(|ticket| !is_live(ticket)));
        self.on_storage(owner, |staging| staging.remove(files))
            .await
    }

    /// Lets `tx` commit the part in which these items were last staged, unless that may be gone.
    pub(in crate::pipeline::write::file) async fn commit<P>(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
        items: &PartItems<P>,
    ) -> Result<(), BoxError> {
        let mut session = context.engine().store().join(tx)?;
        let ticket = items.ticket.load(Relaxed);
        let ledger = Ledger::lock(&mut session, context).await?;
        let mut ledger = ledger.ok_or_else(voided)?;
        if ledger.redeem(ticket) {
            return ledger.save(&mut session, context).await;
        }
        // It may have arrived, with a marker, after the last sweep of the run.
        let files = match ledger.is_idle() {
            true => in_time(self.on_storage(ledger.owner, Staging::files)).await?,
            false => vec![ticket.to_string()],
        };
        // As in `finish`, this fails if the lock has been lost since.
        ledger.save(&mut session, context).await?;
        in_time(self.on_storage(ledger.owner, |staging| staging.remove(files))).await?;
        Err(voided())
    }

    pub(in crate::pipeline::write::file) async fn publish(
        &self,
        context: &SinkContext,
        token: &[u8],
    ) -> Result<(), BoxError> {
        let token = Token::decode(token)?;
        let Err(missing) = self.move_in(token.clone()).await? else {
            return Ok(());
        };
        // The run may have finished, and a reader have taken the part, since the token was read.
        let mut session = context.engine().store().session(Access::Read).await?;
        let pending = Token::pending(&mut session, context).await?;
        match pending.iter().any(|it| it.name == token.name) {
            true => Err(missing),
            false => Ok(()),
        }
    }

    /// The inner error is for a part of which there is no trace.
    async fn move_in(&self, token: Token) -> Result<Result<(), BoxError>, BoxError> {
        let moved = self.on_storage(token.owner, move |staging| {
            Ok(match staging.publish(&token)? {
                true => Ok(()),
                false => Err(staging.missing(&token)),
            })
        });
        moved.await
    }

    pub(in crate::pipeline::write::file) async fn finish(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
    ) -> Result<(), BoxError> {
        let mut session = context.engine().store().join(tx)?;
        let Some(mut ledger) = Ledger::lock(&mut session, context).await? else {
            // A wrong address is an error even for an input without records.
            let folder = self.0.clone();
            return in_time(blocking(move || staging::list(&folder, ".").map(drop))).await;
        };
        let files = in_time(self.on_storage(ledger.owner, Staging::files)).await?;
        ledger.close();
        // This fails if the run's lock has been lost, and some of those files may have committed.
        ledger.save(&mut session, context).await?;
        in_time(self.on_storage(ledger.owner, |staging| staging.remove(files))).await
    }

    async fn on_storage<R: Send + 'static>(
        &self,
        owner: u64,
        work: impl FnOnce(&Staging) -> Result<R, BoxError> + Send + 'static,
    ) -> Result<R, BoxError> {
        let folder = self.0.clone();
        blocking(move || work(&Staging::new(folder, owner))).await
    }
}

/// Whether a name is that of a part, and not one that another program has begun with `part-`.
fn has_our_form(name: &str, extension: &str) -> bool {
    name.split_once('.').is_some_and(|(stem, end)| {
        end == extension && stem.split('-').map(str::len).eq([4, 22, 10, 16, 8])
    })
}

async fn in_time<R>(work: impl Future<Output = Result<R, BoxError>>) -> Result<R, BoxError> {
    let late = |_| {
        Outage::new(format!(
            "its storage took over {IN_TRANSACTION:?} to answer"
        ))
    };
    (tokio::time::timeout(IN_TRANSACTION, work).await).map_err(late)?
}
