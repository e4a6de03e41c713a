use braidway_admission::{
    Observer, Outcome,
    Phase::{self, Admitted, Released, Resolved},
    Reason,
};

use crate::rig::{Foreign, Rig, now, request, woken_by};

fn observed(capacity: usize) -> (Rig, Observer) {
    let (mut rig, observer) = (Rig::new(), Observer::new(capacity).unwrap());
    rig.endpoint = rig.endpoint.observed_by(&observer);
    (rig, observer)
}

pub(crate) fn drain(observer: &Observer) -> Vec<(Phase, bool)> {
    observer.seal();
    std::iter::from_fn(|| now(observer.next()))
        .map(|event| (event.phase, event.failed))
        .collect()
}

#[test]
fn each_phase_is_offered_in_order_with_what_was_known_then() {
    let (rig, observer) = observed(64);
    rig.finish(Outcome::value(1));
    rig.finish(Outcome::value(1).with_cleanup_error(Foreign(1)));
    drop(rig.open(1));
    let late = rig.endpoint.run(request(1), |call| async {
        call.resolve(Outcome::value(1))?;
        panic!("late")
    });
    now(late).unwrap();

    let phases = |(resolved, released)| {
        [
            (Admitted, false),
            (Resolved, resolved),
            (Released, released),
        ]
    };
    let expected = [(false, false), (true, true), (true, true), (false, true)].map(phases);
    assert_eq!(drain(&observer), expected.concat());
}

#[test]
fn a_full_or_sealed_observer_drops_and_counts() {
    let (rig, observer) = observed(2);
    rig.finish(Outcome::empty());
    assert_eq!((drain(&observer).len(), observer.dropped()), (2, 1));
    assert!(rig.finish(Outcome::empty()).snapshot().is_released());
    assert_eq!(observer.dropped(), 4);
}

#[test]
fn a_waiting_exporter_is_woken() {
    let (rig, observer) = observed(1);
    let event = woken_by(observer.next(), || drop(rig.open(1)));
    assert_eq!(event.unwrap().label, "test.call");
    assert_eq!(woken_by(observer.next(), || observer.seal()), None);
}

#[test]
fn the_capacity_must_be_given_and_in_range() {
    for capacity in [0, 65_537] {
        assert_eq!(
            Observer::new(capacity).unwrap_err().reason(),
            Reason::InvalidOptions
        );
    }
}
