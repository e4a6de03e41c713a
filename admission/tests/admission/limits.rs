use braidway_admission::{
    Binding, Inbox, InboxOptions, Options, Reason, Request, ResourceOptions, Runtime,
};
use tokio_util::sync::CancellationToken;

use crate::rig::{Rig, now, request};

const MAX_BYTES: u64 = 1 << 40;

fn largest() -> Options {
    Options {
        name: "aZ0._-xy".repeat(8),
        max_active: 1024,
        max_queued: 4096,
        max_work_bytes: MAX_BYTES,
        max_queued_bytes: MAX_BYTES,
        max_tasks: 4096,
        max_depth: 32,
        max_holds: 65_536,
    }
}

#[test]
fn zero_selects_the_default() {
    let rig = Rig::new();
    let defaults = Options {
        max_active: 16,
        max_work_bytes: 64 << 20,
        max_tasks: 64,
        max_depth: 8,
        max_holds: 64,
        ..Options::default()
    };
    assert_eq!(*rig.runtime.options(), defaults);
    assert_eq!(
        *rig.inbox.options(),
        InboxOptions {
            capacity: 64,
            max_bytes: 16 << 20
        }
    );
    assert_eq!(
        Rig::limited(0, 1, 500).runtime.options().max_queued_bytes,
        500
    );
}

#[test]
fn options_load_from_json_and_outlast_close_and_seal() {
    let options = serde_json::from_str(r#"{"name": "api", "max_active": 2, "max_depth": 0}"#);
    let rig = Rig::with(
        options.unwrap(),
        serde_json::from_str(r#"{"capacity": 3}"#).unwrap(),
    );
    now(rig.runtime.close());
    rig.inbox.seal();
    let options = rig.runtime.options();
    assert_eq!(
        (&*options.name, options.max_active, options.max_depth),
        ("api", 2, 8)
    );
    assert_eq!(rig.inbox.options().capacity, 3);

    let resource: ResourceOptions = serde_json::from_str(r#"{"binding": "fixed"}"#).unwrap();
    assert_eq!(resource.binding, Binding::Fixed);
    for malformed in [
        r#"{"max_activ": 1}"#,
        r#"{"max_active": -1}"#,
        r#"{"name": 1}"#,
    ] {
        assert!(
            serde_json::from_str::<Options>(malformed).is_err(),
            "{malformed}"
        );
    }
}

#[test]
fn an_option_out_of_range_is_named() {
    let runtime = |options| Runtime::new(&CancellationToken::new(), options).map(drop);
    let inbox = |capacity, max_bytes| {
        Inbox::<u32>::new(InboxOptions {
            capacity,
            max_bytes,
        })
        .map(drop)
    };
    runtime(largest()).unwrap();
    inbox(65_536, MAX_BYTES).unwrap();

    for (name, result) in [
        (
            "`name`",
            runtime(Options {
                name: "a".repeat(65),
                ..largest()
            }),
        ),
        (
            "`name`",
            runtime(Options {
                name: "a b".into(),
                ..largest()
            }),
        ),
        (
            "`max_active` is 1025",
            runtime(Options {
                max_active: 1025,
                ..largest()
            }),
        ),
        (
            "`max_queued`",
            runtime(Options {
                max_queued: 4097,
                ..largest()
            }),
        ),
        (
            "`max_work_bytes`",
            runtime(Options {
                max_work_bytes: MAX_BYTES + 1,
                ..largest()
            }),
        ),
        (
            "`max_queued_bytes`",
            runtime(Options {
                max_queued_bytes: MAX_BYTES + 1,
                ..largest()
            }),
        ),
        (
            "needs a queue",
            runtime(Options {
                max_queued: 0,
                ..largest()
            }),
        ),
        (
            "`max_holds`",
            runtime(Options {
                max_holds: 65_537,
                ..largest()
            }),
        ),
        (
            "`max_tasks`",
            runtime(Options {
                max_tasks: 4097,
                ..largest()
            }),
        ),
        (
            "`max_depth`",
            runtime(Options {
                max_depth: 33,
                ..largest()
            }),
        ),
        ("`capacity`", inbox(65_537, 0)),
        ("`max_bytes`", inbox(0, MAX_BYTES + 1)),
    ] {
        let error = result.unwrap_err();
        assert_eq!(error.reason(), Reason::InvalidOptions);
        assert!(error.to_string().contains(name), "{error}");
    }
}

#[test]
fn a_malformed_request_is_rejected() {
    let rig = Rig::with(
        largest(),
        InboxOptions {
            capacity: 0,
            max_bytes: MAX_BYTES,
        },
    );
    let labels = [
        "",
        "a.",
        ".a",
        "a..b",
        "A",
        "1a",
        "a._b",
        "a b",
        "é",
        "a".repeat(65).leak(),
    ];
    let ids = [
        "\0".into(),
        "a\n".into(),
        "\u{1f}".into(),
        "\u{7f}".into(),
        "é".repeat(128) + "a",
    ];
    let sizes = [
        (0, 1),
        (1, 0),
        (MAX_BYTES + 1, 1),
        (1, MAX_BYTES + 1),
        (u64::MAX, u64::MAX),
    ];
    let malformed = (labels.map(|label| Request::new(label, 1, 1)).into_iter())
        .chain(ids.map(|id| request(1).id(id)))
        .chain(sizes.map(|(work, evidence)| Request::new("a", work, evidence)));
    for request in malformed {
        assert_eq!(rig.refusal(request), Reason::InvalidRequest);
    }

    let label = ("a0_-.b".repeat(10) + "wxyz").leak();
    now(rig.submit(Request::new(label, MAX_BYTES, MAX_BYTES).id("é".repeat(128)))).unwrap();
}
