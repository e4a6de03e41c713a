//! The pool as a borrowed resource, which can be replaced while it is in use.
//!
//! Every connection is taken under a lease on the current generation. A replaced generation is
//! closed after its last lease, with the dedicated connections that were made from it.

use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use braidway_admission::{Lease, Owner, ResourceOptions};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::pool::Pool;
use crate::Error;

/// Pools that may be open at once, while transactions finish on the older ones.
const MAX_GENERATIONS: usize = 16;

/// Callers that may hold a connection or wait for one.
const MAX_LEASES: usize = 65_536;

/// How long a replaced pool has to say goodbye. After that it is dropped, which hangs up.
const GOODBYE: Duration = Duration::from_secs(3);

impl PartialEq for Pool {
    /// No pool makes its replacement needless: even the same URL may now lead to another password
    /// file or certificate.
    fn eq(&self, _: &Self) -> bool {
        false
    }
}

/// One pool, with those that were made from it.
pub(crate) struct Generation {
    pub(crate) pool: Arc<Pool>,
    dedicated: Mutex<Vec<Weak<Pool>>>,
    pub(crate) superseded: CancellationToken,
}

/// The connections of a dedicated store, which are made again for each generation.
pub(super) struct Dedicated {
    connections: u32,
    latest: Mutex<Option<(u64, Arc<Pool>)>>,
}

impl Generation {
    /// Makes `pool` the first generation.
    pub(super) async fn owner(pool: Pool) -> Result<Owner<Pool, Self>, Error> {
        let options = ResourceOptions {
            max_generations: MAX_GENERATIONS,
            max_leases: MAX_LEASES,
            ..ResourceOptions::default()
        };
        let owner = Owner::new("pool", options, Self::build, Self::retire)?;
        owner.configure(pool).await?;
        Ok(owner)
    }

    async fn build(pool: Arc<Pool>) -> Result<Self, Infallible> {
        Ok(Self {
            pool,
            dedicated: Mutex::default(),
            superseded: CancellationToken::new(),
        })
    }

    fn dedicate(&self, connections: u32) -> Arc<Pool> {
        let pool = Arc::new(self.pool.dedicated(connections));
        let mut dedicated = self.dedicated.lock();
        dedicated.retain(|pool| pool.strong_count() > 0);
        dedicated.push(Arc::downgrade(&pool));
        pool
    }

    async fn retire(self: Arc<Self>) -> Result<(), Infallible> {
        let dedicated = Vec::from_iter(self.dedicated.lock().iter().filter_map(Weak::upgrade));
        let mut closing = Vec::new();
        for pool in dedicated.iter().chain([&self.pool]).map(Arc::as_ref) {
            closing.push(async move { on_database!(pool, Pool(pool) => pool.retire().await) });
        }
        let _ = timeout(GOODBYE, join_all(closing)).await;
        Ok(())
    }
}

impl Dedicated {
    pub(super) fn new(connections: u32) -> Self {
        let latest = Mutex::default();
        Self {
            connections,
            latest,
        }
    }

    /// A lease on the current generation, and the pool that has been made from it.
    pub(super) fn lease(
        &self,
        generations: &Owner<Pool, Generation>,
    ) -> Result<(Lease<Generation>, Arc<Pool>), Error> {
        // Locked before the lease is taken, so that it never goes back a generation.
        let mut latest = self.latest.lock();
        let lease = generations.resource().lease()?;
        let number = lease.source().generation;
        latest.take_if(|(made_for, _)| *made_for != number);
        let make = || (number, lease.dedicate(self.connections));
        let pool = latest.get_or_insert_with(make).1.clone();
        Ok((lease, pool))
    }

    pub(super) async fn close(&self) {
        let latest = self.latest.lock().clone();
        if let Some((_, pool)) = latest {
            pool.close().await;
        }
    }
}
