//! Streams that read a page at a time, and keep no connection between two.

use futures_util::{Stream, TryStreamExt, stream};

use crate::Error;

/// The rows of all pages from `start` on. `read` gives a page and the cursor after it, which an empty
/// page, the last, does not have.
pub(super) fn paged<C, T, F>(
    start: C,
    mut read: impl FnMut(C) -> F,
) -> impl Stream<Item = Result<T, Error>>
where
    F: Future<Output = Result<(Vec<T>, Option<C>), Error>>,
{
    let pages = stream::try_unfold(start, move |cursor| {
        let page = read(cursor);
        async move {
            let (rows, next) = page.await?;
            Ok::<_, Error>(next.map(|next| (stream::iter(rows.into_iter().map(Ok)), next)))
        }
    });
    pages.try_flatten()
}
