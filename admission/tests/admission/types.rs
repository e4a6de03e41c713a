use braidway_admission::{
    Call, Delivery, Endpoint, Guard, Inbox, Lease, Limiter, Live, Observer, Outcome, Owner,
    Receipt, Request, Resource, Runtime, Scope, Snapshot,
};
use serde::{Serialize, de::DeserializeOwned};

/// Fails to compile if a type has the trait, since both implementations would then apply.
macro_rules! lacks {
    ($bound:path: $($type:ty),+) => {
        const _: fn() = || {
            trait Ambiguous<Which> {
                fn choose() {}
            }
            impl<T> Ambiguous<()> for T {}
            impl<T: $bound> Ambiguous<u8> for T {}
            $(<$type as Ambiguous<_>>::choose();)+
        };
    };
}

lacks!(Clone: Call<u32>, Guard, Delivery<u32>, Lease<u32>);
lacks!(std::ops::DerefMut: Lease<u32>);
lacks!(Serialize: Scope, Lease<u32>, Resource<u32>, Owner<u32, u32>, Observer, Limiter, Live);
lacks!(DeserializeOwned: Scope, Lease<u32>, Resource<u32>, Owner<u32, u32>, Observer, Limiter, Live);
lacks!(Serialize: Call<u32>, Guard, Delivery<u32>, Receipt<u32>, Snapshot<u32>, Outcome<u32>);
lacks!(Serialize: Request, Runtime, Endpoint<u32>, Inbox<u32>);
lacks!(DeserializeOwned: Call<u32>, Guard, Delivery<u32>, Receipt<u32>, Snapshot<u32>, Outcome<u32>);
lacks!(DeserializeOwned: Request, Runtime, Endpoint<u32>, Inbox<u32>);

#[test]
fn it_depends_on_no_client_and_no_higher_layer() {
    let manifest = include_str!("../../Cargo.toml");
    let sections = manifest.split("\n[").filter(|section| {
        let title = section.lines().next().unwrap();
        title.contains("dependencies") && title != "dev-dependencies]"
    });
    let lines = sections.flat_map(|section| section.lines().skip(1));
    let names: Vec<_> = lines
        .map(|line| line.split(['.', ' ']).next().unwrap())
        .collect();
    assert_eq!(
        names,
        [
            "fastrand",
            "futures-util",
            "parking_lot",
            "serde",
            "thiserror",
            "tokio",
            "tokio-util"
        ]
    );
}

#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}
