//! The pool as a borrowed resource, which can be replaced while it is in use.
//!
//! Every connection is taken under a lease on the current generation. A replaced generation is
//! closed after its last lease, with the dedicated connections that were made from it.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use braidway_admission::{Guard, Lease, Owner, ResourceOptions};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::database::Purpose;
use crate::store::Pools;
use crate::{Access, Database, Error, Session, Store};

/// Pools that may be open at once, while transactions finish on the older ones.
const MAX_GENERATIONS: usize = 16;

/// Callers that may hold a connection or wait for one.
const MAX_LEASES: usize = 65_536;

/// How long a replacement has to answer, and then to find room among the generations.
const PATIENCE: Duration = Duration::from_secs(10);

/// How long a replaced pool has to say goodbye. After that it is dropped, which hangs up.
const GOODBYE: Duration = Duration::from_secs(3);

pub(crate) struct Generations {
    owner: Owner<Offer, Generation>,
    /// Replacements take turns, so that each knows which generation it supersedes. The close takes
    /// a turn too, and sets this.
    closed: tokio::sync::Mutex<bool>,
}

/// Pools that have connected.
struct Offer(Pools);

impl PartialEq for Offer {
    /// Even the same URL may now lead to another password file or certificate.
    fn eq(&self, _: &Self) -> bool {
        false
    }
}

struct Generation {
    pools: Pools,
    dedicated: Mutex<Vec<Weak<Pools>>>,
    superseded: CancellationToken,
}

/// The connections of a dedicated store, which are made again for each generation.
pub(crate) struct Lane {
    connections: u32,
    latest: Mutex<Option<(u64, Arc<Pools>)>>,
}

/// What a connection holds while it is in use.
pub(crate) struct Loan {
    dedicated: Option<Arc<Pools>>,
    lease: Lease<Generation>,
    pub(crate) guard: Option<Guard>,
    #[cfg(feature = "postgres")]
    _open: Option<crate::postgres::Open>,
}

impl Generations {
    pub(crate) async fn new(pools: Pools) -> Result<Self, Error> {
        let options = ResourceOptions {
            max_generations: MAX_GENERATIONS,
            max_leases: MAX_LEASES,
            ..ResourceOptions::default()
        };
        let owner = Owner::new("pool", options, Generation::build, Generation::retire)?;
        owner.configure(Offer(pools)).await?;
        let closed = tokio::sync::Mutex::default();
        Ok(Self { owner, closed })
    }

    /// The turn to replace the current generation.
    async fn turn(&self) -> Result<tokio::sync::MutexGuard<'_, bool>, Error> {
        let closed = self.closed.lock().await;
        if *closed {
            Err(Error::Closed)
        } else {
            Ok(closed)
        }
    }

    pub(crate) fn borrow(&self, lane: Option<&Lane>) -> Result<Loan, Error> {
        // Locked before the lease is taken, so that a lane never goes back a generation.
        let latest = lane.map(|lane| (lane.connections, lane.latest.lock()));
        let lease = self.owner.resource().lease()?;
        let number = lease.source().generation;
        let dedicated = latest.map(|(connections, mut latest)| {
            latest.take_if(|(made_for, _)| *made_for != number);
            let make = || (number, lease.dedicate(connections));
            latest.get_or_insert_with(make).1.clone()
        });
        Ok(Loan {
            dedicated,
            lease,
            guard: None,
            #[cfg(feature = "postgres")]
            _open: crate::postgres::Open::new(),
        })
    }

    /// Dedicated connections stay open, so that an execution that is still stopping can finish.
    pub(crate) async fn close(&self) {
        *self.closed.lock().await = true;
        if let Ok(current) = self.owner.resource().lease() {
            current.pools.close().await;
        }
    }
}

impl Generation {
    async fn build(offer: Arc<Offer>) -> Result<Self, Infallible> {
        Ok(Self {
            pools: offer.0.clone(),
            dedicated: Mutex::default(),
            superseded: CancellationToken::new(),
        })
    }

    fn dedicate(&self, connections: u32) -> Arc<Pools> {
        let pools = Arc::new(self.pools.dedicated(connections));
        let mut dedicated = self.dedicated.lock();
        dedicated.retain(|pools| pools.strong_count() > 0);
        dedicated.push(Arc::downgrade(&pools));
        pools
    }

    async fn retire(self: Arc<Self>) -> Result<(), Infallible> {
        let dedicated = Vec::from_iter(self.dedicated.lock().iter().filter_map(Weak::upgrade));
        let mut closing = Vec::new();
        for pools in dedicated.iter().map(Arc::as_ref).chain([&self.pools]) {
            closing.push(async move { on_database!(pools, Pools(pools) => pools.retire().await) });
        }
        let _ = timeout(GOODBYE, join_all(closing)).await;
        Ok(())
    }
}

impl Lane {
    pub(crate) fn new(connections: u32) -> Self {
        let latest = Mutex::default();
        Self {
            connections,
            latest,
        }
    }

    pub(crate) async fn close(&self) {
        let latest = self.latest.lock().clone();
        if let Some((_, pools)) = latest {
            pools.close().await;
        }
    }
}

impl Loan {
    pub(crate) fn pools(&self) -> &Pools {
        self.dedicated.as_deref().unwrap_or(&self.lease.pools)
    }

    pub(crate) fn superseded(&self) -> impl Future<Output = ()> + use<> {
        self.lease.superseded.clone().cancelled_owned()
    }
}

impl Store {
    /// Takes every later connection from `database`, for this store and all that share its pool.
    /// Changes nothing unless that answers, is the same database and schema, and can write
    /// if the first could.
    pub async fn replace(&self, mut database: Database) -> Result<(), Error> {
        let (model, generations) = (&self.shared.model, &self.shared.generations);
        drop(generations.turn().await?);
        let named = on_database!(model, Pools(pools) => pools.named_schema());
        database.schema = database.schema.or(named);
        let pools = Pools::open(database, Purpose::Replacement).await?;
        let pools = pools.in_place_of(model)?;
        patiently("the replacement did not answer", pools.probe()).await??;

        let _turn = generations.turn().await?;
        let superseded = generations.borrow(None)?.lease.superseded.clone();
        let crowded = "transactions are still open on 15 earlier pools, and none ended";
        patiently(crowded, generations.owner.configure(Offer(pools.clone()))).await??;
        on_database!(&pools, Pools(pools) => pools.take_over());
        superseded.cancel();
        Ok(())
    }
}

impl Pools {
    fn in_place_of(self, open: &Self) -> Result<Self, Error> {
        let successor = match (self, open) {
            #[cfg(feature = "postgres")]
            (Self::Postgres(new), Self::Postgres(open)) => new.in_place_of(open).map(Self::from),
            #[cfg(feature = "sqlite")]
            (Self::Sqlite(new), Self::Sqlite(open)) => new.in_place_of(open).map(Self::from),
            #[cfg(all(feature = "postgres", feature = "sqlite"))]
            _ => Err("another kind of database".to_owned()),
        };
        successor.map_err(|difference| Error::OtherDatabase { difference })
    }

    /// Reads one of our tables over a new connection. Those that a pool already has prove nothing
    /// about its credentials.
    async fn probe(&self) -> Result<(), Error> {
        let fresh = self.dedicated(1);
        Session::within(fresh.acquire(Access::Read).await?)
            .processes()
            .await?;
        fresh.close().await;
        Ok(())
    }
}

async fn patiently<T>(problem: &str, step: impl Future<Output = T>) -> Result<T, Error> {
    let late = |_| {
        io::Error::new(
            io::ErrorKind::TimedOut,
            format!("{problem} within {PATIENCE:?}"),
        )
    };
    Ok(timeout(PATIENCE, step)
        .await
        .map_err(late)
        .map_err(sqlx::Error::Io)?)
}
