//! The file sources and `Location` on object storage, against a real MinIO.

#![cfg(feature = "object_store")]

mod lake;
mod meter;

mod failures;
mod loading;
mod locations;
mod outages;

/// Turns each `async fn name(lake: &Lake)` into the test `name::minio`, which loads into SQLite.
macro_rules! on_minio {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs MinIO; run scripts/test"]
            fn minio() {
                braidway_testbed::run(async {
                    let database = braidway_testbed::TestDatabase::sqlite().await;
                    super::$name(&crate::lake::Lake::new(database).await).await;
                });
            }
        }
    )+};
}
use on_minio;
