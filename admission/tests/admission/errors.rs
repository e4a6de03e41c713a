use braidway_admission::{Outcome, Reason};

use crate::rig::{Foreign, Rig, now, request};

#[test]
fn codes_and_identifiers_are_permanent() {
    for (reason, code, name) in [
        (Reason::InvalidOptions, 0xA005_0001, "invalid_options"),
        (Reason::InvalidHandle, 0xA005_0002, "invalid_handle"),
        (Reason::Closed, 0xA005_0003, "closed"),
        (Reason::LimitExceeded, 0xA005_0004, "limit_exceeded"),
        (Reason::WaitInterrupted, 0xA005_0005, "wait_interrupted"),
        (Reason::InvalidRequest, 0xA005_0006, "invalid_request"),
        (Reason::MissingOutcome, 0xA005_0007, "missing_outcome"),
        (Reason::OutcomeSettled, 0xA005_0008, "outcome_settled"),
        (Reason::AuthorityReleased, 0xA005_0009, "authority_released"),
        (Reason::WorkPending, 0xA005_000A, "work_pending"),
        (Reason::EvidenceFailed, 0xA005_000B, "evidence_failed"),
        (Reason::OperationFailed, 0xA005_000C, "operation_failed"),
        (Reason::SourceUnavailable, 0xA005_000D, "source_unavailable"),
        (
            Reason::RuntimeSerialization,
            0xA005_000E,
            "runtime_serialization",
        ),
        (Reason::Panicked, 0xA005_000F, "panicked"),
    ] {
        assert_eq!(reason.code(), code);
        assert_eq!(reason.identifier(), format!("operation.{name}"));
    }
}

#[test]
fn formatting_shows_no_value_id_or_foreign_text() {
    let rig = Rig::new();
    let request = request(1).id("secret");
    let open = now(rig.submit(request.clone())).unwrap();
    let outcome = Outcome::error(Foreign(1))
        .with_value(987_654)
        .with_cleanup_error(Foreign(2));
    let mut shown = format!("{request:?} {outcome:?} {open:?}");
    shown += &format!("{:?} {:?}", open.call.scope(), rig.runtime.live());

    open.call.resolve(outcome).unwrap();
    let early = now(rig.inbox.next()).unwrap().ack().unwrap_err();
    let error = open.receipt.snapshot().result().unwrap_err();
    shown += &format!("{:?} {:?} {:?}", open.receipt, open.guard, rig.endpoint);
    shown += &format!("{early:?} {error:?} {error}");

    assert!(shown.contains("test.call") && shown.contains("operation.operation_failed"));
    assert!(
        !shown.contains("secret") && !shown.contains("987654"),
        "{shown}"
    );
}
