use braidway_admission::{
    Call, Delivery, Endpoint, Guard, Inbox, Outcome, Receipt, Request, Runtime, Snapshot,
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

lacks!(Clone: Call<u32>, Guard, Delivery<u32>);
lacks!(Serialize: Call<u32>, Guard, Delivery<u32>, Receipt<u32>, Snapshot<u32>, Outcome<u32>);
lacks!(Serialize: Request, Runtime, Endpoint<u32>, Inbox<u32>);
lacks!(DeserializeOwned: Call<u32>, Guard, Delivery<u32>, Receipt<u32>, Snapshot<u32>, Outcome<u32>);
lacks!(DeserializeOwned: Request, Runtime, Endpoint<u32>, Inbox<u32>);

#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}
