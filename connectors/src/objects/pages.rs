//! Listing a bucket, a page at a time.

use std::iter;
use std::sync::Arc;

use braidway::storage::{Depth, Pages};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};

use super::bucket::{Bucket, describe};

/// The most objects in a page of a store that does not make pages itself.
const PAGE: usize = 1000;

type PageStream = BoxStream<'static, object_store::Result<Vec<ObjectMeta>>>;

pub(super) fn list(bucket: Arc<Bucket>, prefix: &str, depth: Depth) -> Pages {
    let mut rest = Some(match bucket.client.pages.clone() {
        Some(store) => by_prefix(store, prefix.to_owned(), depth),
        None => by_folder(bucket.store(), prefix, depth),
    });
    Box::new(iter::from_fn(move || {
        let mut pages = rest.take()?;
        let next = async move { Ok((pages.try_next().await?, pages)) };
        let (page, pages) = match bucket.ask(bucket.timeout, next) {
            Ok((page, pages)) => (page?, pages),
            Err(failure) => return Some(Err(bucket.bucket_error(failure))),
        };
        rest = Some(pages);
        let file = |it: &ObjectMeta| (format!("{}/{}", bucket.root, it.location), describe(it));
        Some(Ok(page.iter().map(file).collect()))
    }))
}

fn by_prefix(store: Arc<dyn PaginatedListStore>, prefix: String, depth: Depth) -> PageStream {
    let first = PaginatedListOptions {
        delimiter: (depth == Depth::Folder).then_some("/".into()),
        ..PaginatedListOptions::default()
    };
    let page = move |options: Option<PaginatedListOptions>| {
        let (store, prefix) = (store.clone(), prefix.clone());
        async move {
            let Some(options) = options else {
                return Ok(None);
            };
            let prefix = Some(prefix.as_str()).filter(|it| !it.is_empty());
            let page = store.list_paginated(prefix, options.clone()).await?;
            let token = page.page_token.filter(|token| !token.is_empty());
            let next = token.map(|token| PaginatedListOptions {
                page_token: Some(token),
                ..options
            });
            Ok(Some((page.result.objects, next)))
        }
    };
    stream::try_unfold(Some(first), page).boxed()
}

/// Lists the whole folder in which the prefix ends.
fn by_folder(store: Arc<dyn ObjectStore>, prefix: &str, depth: Depth) -> PageStream {
    let folder = Path::parse(prefix.rsplit_once('/').map_or("", |(folder, _)| folder));
    let pages = async move {
        let folder = folder?;
        Ok::<PageStream, object_store::Error>(match depth {
            Depth::Folder => {
                let objects = store.list_with_delimiter(Some(&folder)).await?.objects;
                stream::iter([Ok(objects)]).boxed()
            }
            Depth::Tree => {
                let pages = store.list(Some(&folder)).ready_chunks(PAGE);
                pages.map(Result::from_iter).boxed()
            }
        })
    };
    stream::once(pages).try_flatten().boxed()
}
