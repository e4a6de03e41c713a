use std::{
    future::{pending, ready},
    sync::Arc,
};

use braidway_admission::{
    Binding, Call, CancellationToken,
    Configured::{Built, Superseded, Unchanged},
    Outcome, Owner, Reason, Request, ResourceOptions,
};
use tokio::sync::{Semaphore, mpsc};

use crate::rig::{Foreign, OnDrop, Rig, is_pending, now, own, request};

const FAILS: u32 = 98;
const PANICS: u32 = 99;

/// An instance is its configuration. The channel reports each cleanup.
fn owner(options: ResourceOptions) -> (Owner<u32, u32>, mpsc::UnboundedReceiver<u32>) {
    let (report, cleaned) = mpsc::unbounded_channel();
    let build = |from: Arc<u32>| match *from {
        FAILS => ready(Err(Foreign(1))),
        PANICS => panic!("broken"),
        instance => ready(Ok(instance)),
    };
    let cleanup = move |old: Arc<u32>| ready(report.send(*old));
    (
        Owner::new("pool", options, build, cleanup).unwrap(),
        cleaned,
    )
}

async fn read(call: Call<u32, u32>) -> Result<(), braidway_admission::Error> {
    let instance = *call.resource();
    call.resolve(Outcome::value(instance))
}

#[tokio::test]
async fn a_family_keeps_its_generation_until_its_last_member_is_released() {
    let (rig, (owner, mut cleaned)) = (Rig::new(), owner(ResourceOptions::default()));
    owner.configure(10).await.unwrap();
    let borrow = request(1).using(owner.resource());
    let mut kept = None;
    let root = rig.endpoint.run(borrow.clone(), |call| {
        kept = Some((call.hold().unwrap(), call.scope()));
        read(call)
    });
    let (root, (guard, scope)) = (root.await.unwrap(), kept.unwrap());
    assert_eq!(owner.configure(20).await.unwrap(), Built(2));

    for (request, instance, generation) in [(borrow, 20, 2), (scope.child("a", 1), 10, 1)] {
        let seen = rig.endpoint.run(request, read).await.unwrap().snapshot();
        let source = seen.source().unwrap();
        assert_eq!(
            (seen.value(), source.name, source.generation),
            (Some(&instance), "pool", generation)
        );
    }
    tokio::task::yield_now().await;
    assert!(cleaned.is_empty());
    guard.release();
    assert!(root.snapshot().is_released());
    assert_eq!(cleaned.recv().await, Some(10));
}

#[tokio::test]
async fn a_failed_borrow_skips_the_producer_and_leaves_a_record() {
    let (owner, _cleaned) = owner(ResourceOptions {
        max_leases: 1,
        ..Default::default()
    });
    let rig = Rig::new();
    let borrow = || request(1).using(owner.resource());
    let failure = async |request: Request<u32>, setup: Option<CancellationToken>| {
        let receipt = now(rig.endpoint.start(request, read)).unwrap();
        setup.inspect(CancellationToken::cancel);
        let snapshot = receipt.wait_released().await;
        assert_eq!((snapshot.source(), snapshot.value()), (None, None));
        own(snapshot.primary_error()).reason()
    };
    assert_eq!(failure(borrow(), None).await, Reason::SourceUnavailable);
    owner.configure(1).await.unwrap();
    let setup = CancellationToken::new();
    assert_eq!(
        failure(borrow().setup_cancelled_by(setup.clone()), Some(setup)).await,
        Reason::Closed
    );
    let only = owner.resource().lease().unwrap();
    assert_eq!(failure(borrow(), None).await, Reason::SourceUnavailable);
    drop(only);
    owner.close().await.unwrap();
    assert_eq!(failure(borrow(), None).await, Reason::SourceUnavailable);
    assert_eq!(rig.inbox.inspect().queued, 4);

    let root = rig.open(1);
    let child = rig
        .endpoint
        .run(root.child().using(owner.resource()), read)
        .await;
    assert_eq!(child.unwrap_err().reason(), Reason::InvalidRequest);
}

#[tokio::test]
async fn a_fixed_binding_keeps_its_first_configuration() {
    let (owner, _cleaned) = owner(ResourceOptions {
        binding: Binding::Fixed,
        ..Default::default()
    });
    assert_eq!(owner.configure(1).await.unwrap(), Built(1));
    assert_eq!(owner.configure(2).await.unwrap(), Unchanged);
    assert_eq!(*owner.resource().lease().unwrap(), 1);
}

#[tokio::test]
async fn a_failed_build_keeps_the_last_good_instance() {
    let (owner, _cleaned) = owner(ResourceOptions::default());
    owner.configure(1).await.unwrap();
    for broken in [FAILS, PANICS] {
        assert_eq!(
            owner.configure(broken).await.unwrap_err().reason(),
            Reason::SourceUnavailable
        );
        assert_eq!(*owner.resource().lease().unwrap(), 1);
    }
    assert_eq!(owner.configure(1).await.unwrap(), Unchanged);
}

#[tokio::test]
async fn at_the_generation_limit_a_build_waits_and_the_latest_wins() {
    let (owner, mut cleaned) = owner(ResourceOptions::default());
    owner.configure(1).await.unwrap();
    let lease = owner.resource().lease().unwrap();
    owner.configure(2).await.unwrap();
    let (mut third, mut fourth) = (Box::pin(owner.configure(3)), Box::pin(owner.configure(4)));
    assert!(is_pending(&mut third) && is_pending(&mut fourth));
    assert_eq!(third.await.unwrap(), Superseded);
    assert!(is_pending(&mut fourth));
    drop(lease);
    assert_eq!(fourth.await.unwrap(), Built(3));

    owner.close().await.unwrap();
    assert_eq!([(); 3].map(|()| cleaned.try_recv().unwrap()), [1, 2, 4]);
    assert_eq!(
        owner.configure(5).await.unwrap_err().reason(),
        Reason::Closed
    );
}

#[tokio::test]
async fn close_waits_for_a_build_and_cleans_up_what_it_made() {
    let gate = Arc::new(Semaphore::new(0));
    let (waiting, (report, mut cleaned)) = (Arc::clone(&gate), mpsc::unbounded_channel());
    let build = move |_: Arc<()>| Arc::clone(&waiting).acquire_owned();
    let owner = Owner::new("pool", Default::default(), build, move |_| {
        ready(report.send(()))
    })
    .unwrap();
    let mut building = Box::pin(owner.configure(()));
    assert!(is_pending(&mut building) && is_pending(owner.close()));
    gate.add_permits(1);
    assert_eq!(building.await.unwrap_err().reason(), Reason::Closed);
    owner.close().await.unwrap();
    cleaned.try_recv().unwrap();
}

#[tokio::test]
async fn a_cleanup_that_fails_panics_or_hangs_is_kept_for_retry() {
    let options = ResourceOptions {
        cleanup_timeout_ms: 1,
        ..Default::default()
    };
    let tries = std::sync::Mutex::new(0..);
    let cleanup = move |_| {
        let attempt = tries.lock().unwrap().next().unwrap();
        async move {
            match attempt {
                0 => Err(Foreign(1)),
                1 => panic!("broken"),
                2 => pending().await,
                _ => Ok(()),
            }
        }
    };
    let owner = Owner::new("pool", options, |_| ready(Ok::<_, Foreign>(())), cleanup).unwrap();
    owner.configure(()).await.unwrap();

    assert!(owner.close().await.unwrap_err().causes()[0].is::<Foreign>());
    for reason in [Reason::Panicked, Reason::LimitExceeded] {
        assert_eq!(owner.resource().inspect().unfinished, 1);
        let error = owner.retry_cleanup().await.unwrap_err();
        assert_eq!(own(error.causes().first()).reason(), reason);
    }
    owner.retry_cleanup().await.unwrap();
    assert_eq!(owner.resource().inspect().generations, 0);
}

#[test]
fn a_failure_to_return_the_lease_shows_only_after_release() {
    let build = |_| ready(Ok::<_, Foreign>(OnDrop(|| panic!("broken"))));
    let owner = Owner::new("pool", Default::default(), build, |_| {
        ready(Ok::<_, Foreign>(()))
    })
    .unwrap();
    now(owner.configure(())).unwrap();
    let (rig, mut guard) = (Rig::new(), None);
    let receipt = now(rig
        .endpoint
        .run(request(1).using(owner.resource()), |call| {
            guard = call.hold().ok();
            ready(call.resolve(Outcome::empty()))
        }))
    .unwrap();

    let before = receipt.snapshot();
    drop((owner, guard));
    assert_eq!(before.cleanup_errors().count(), 0);
    assert_eq!(
        own(receipt.snapshot().cleanup_errors().next()).reason(),
        Reason::Panicked
    );
    rig.assert_idle();
}

#[test]
fn limits_have_defaults_and_ranges() {
    let make = |name, max_generations, max_leases, cleanup_timeout_ms| {
        let options = ResourceOptions {
            binding: Binding::Follow,
            max_generations,
            max_leases,
            cleanup_timeout_ms,
        };
        let nothing = |_: Arc<()>| ready(Ok::<_, Foreign>(()));
        Owner::new(name, options, nothing, nothing).map(|owner| *owner.resource().options())
    };
    assert_eq!(
        make("a", 0, 0, 0).unwrap(),
        make("a", 2, 1024, 5000).unwrap()
    );
    make("a", 16, 65_536, 60_000).unwrap();
    for refused in [
        make("A", 0, 0, 0),
        make("a", 1, 0, 0),
        make("a", 17, 0, 0),
        make("a", 0, 65_537, 0),
        make("a", 0, 0, 60_001),
    ] {
        assert_eq!(refused.unwrap_err().reason(), Reason::InvalidOptions);
    }
}
