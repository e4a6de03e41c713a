//! Which files differ from what the run last saw, and which run that is.

use std::collections::HashMap;

use braidway::BoxError;
use braidway::pipeline::Effect;
use braidway::storage::Entry as Found;

use super::ledger::{self, History, Saved};
use super::state::{Changed, Examined, Listing, Same, place_of, side_by_side};
use crate::parquet::digest::Digests;
use crate::parquet::input::Input;
use crate::parquet::position::Entry;

/// The most files that are looked up at once.
const PAGE: usize = 1000;

fn has_version(found: &Found, entry: &Entry) -> bool {
    found
        .metadata()
        .is_ok_and(|it| Some(it.version()) == entry.version)
}

/// Whether a file has the content of the entry that its place had last, of which `read` has been read.
async fn same(
    (input, effect): (&Input, Effect),
    found: &Found,
    last: Option<&Entry>,
    read: Option<Digests>,
) -> Option<Same> {
    if has_version(found, last?) {
        return Some(Same::Version);
    }
    // Any fault is met again, and reported, in the file's turn.
    let (mut examined, read) = (Examined::new(input, found).await.ok()?, read?);
    let footer = &examined.file.footer;
    // If nothing has been read, the file may rather be one that has been loaded under another name.
    let is_telling = !read.is_empty() || footer.rows() == 0 || effect == Effect::Replaces;
    let is_alike = is_telling && footer.hash == last?.content.footer;
    (is_alike && examined.has(&read, input, effect).await.ok()?).then_some(Same::Rows(read))
}

impl Listing<'_> {
    /// Goes on with the run that last had these same files, if the input has none under its own name.
    pub(super) async fn find_run(&mut self) -> Result<(), BoxError> {
        if self.ledger.run().is_none()
            && self.ledger.effect() != Effect::Replaces
            && !self.files.is_empty()
        {
            let runs = self.ledger.holding(&[self.summary.key()]).await?;
            if let Some(summary) = runs.iter().rfind(|summary| !summary.cancelled) {
                self.ledger.resume(summary.run).await?;
            }
        }
        Ok(())
    }

    /// The files that need more than to be noted. Any change at all restarts a run that replaces a table.
    pub(super) async fn changed(&mut self) -> Result<Vec<Changed>, BoxError> {
        let before = ledger::summary(self.ledger).await?.map(|saved| saved.value);
        let (places, versions) = before.as_ref().map(|it| (it.places, it.versions)).unzip();
        let mut unreported = before.map(|it| it.unreported).unwrap_or_default();
        unreported.retain(|_, reason| !self.ledger.has_reported(reason));
        self.summary.unreported = unreported;

        let may_restart =
            self.ledger.effect() == Effect::Replaces && versions != Some(self.summary.versions);
        if !may_restart || places == Some(self.summary.places) {
            let changed = self.compare().await?;
            if !may_restart || changed.iter().all(|file| file.same.is_some()) {
                return Ok(changed);
            }
        }
        self.ledger.restart();
        self.seen.clear();
        self.summary.unreported.clear();
        self.compare().await
    }

    /// Opens only the files whose places have had a content. Whether each still has it is settled first,
    /// so that a copy of the file is not taken for the file under a new name.
    async fn compare(&mut self) -> Result<Vec<Changed>, BoxError> {
        let (files, mut changed) = (self.files, Vec::new());
        for (page, found) in files.chunks(PAGE).enumerate() {
            let places = Vec::from_iter(found.iter().map(place_of));
            let mut histories = HashMap::<_, Vec<_>>::new();
            for entry in ledger::entries(self.ledger.at(&places).await?) {
                if self.counts(&entry) {
                    histories
                        .entry(entry.known.location.clone())
                        .or_default()
                        .push(entry);
                }
            }
            for (index, place) in (page * PAGE..).zip(places) {
                let history = histories.remove(&Some(place)).unwrap_or_default();
                match self.unchanged(&files[index], &history) {
                    Some(entry) => self.note(index, entry),
                    None => changed.push(Changed {
                        index,
                        history,
                        same: None,
                    }),
                }
            }
        }
        let touched = changed.iter().filter_map(|it| {
            let last = it.history.last()?;
            (!has_version(&files[it.index], &last.value)).then(|| last.clone())
        });
        let touched = Vec::from_iter(touched);
        let contents = Vec::from_iter(touched.iter().map(|it| it.value.content.id));
        let histories = History::of_each(self.ledger, contents, &touched).await?;
        let setting = (self.input, self.ledger.effect());
        let checks = changed.iter().map(|it| {
            let last = it.history.last().map(|it| &it.value);
            let history = last.and_then(|it| histories.get(&it.content.id));
            same(
                setting,
                &files[it.index],
                last,
                history.map(History::digests),
            )
        });
        let answers = side_by_side(checks).await;
        for (file, same) in changed.iter_mut().zip(answers) {
            let last = file.history.last().map(|it| it.value.content.id);
            file.same = same.filter(|_| last.is_some_and(|id| self.seen.insert(id)));
        }
        Ok(changed)
    }

    /// The run's entry for a file that is as it was, if its content has not been overwritten since.
    fn unchanged<'h>(&self, found: &Found, history: &'h [Saved<Entry>]) -> Option<&'h Entry> {
        let entry = &history.iter().rfind(|entry| self.is_own(entry))?.value;
        let is_last = history.last()?.value.content.id == entry.content.id;
        (is_last && entry.name == found.name() && has_version(found, entry)).then_some(entry)
    }
}
