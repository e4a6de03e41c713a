//! Deciding what a changed file is: a content that the ledger has, or a new one.

use std::hash::{BuildHasher, RandomState};

use braidway::BoxError;
use braidway::pipeline::{Effect, Outage};

use super::ledger::{self, History, Saved};
use super::state::{Changed, Examined, Fault, Listing, Same, place_of, side_by_side};
use crate::parquet::digest::Digests;
use crate::parquet::error::FileError;
use crate::parquet::input::File;
use crate::parquet::position::{Content, Entry, Group};
use crate::parquet::sample::{Sample, find_repeat};

fn random() -> u64 {
    RandomState::new().hash_one(())
}

impl Listing<'_> {
    /// Lists a few files, in their order.
    pub(super) async fn list_some(&mut self, files: &[Changed]) -> Result<(), BoxError> {
        let (input, found) = (self.input, self.files);
        let work = files.iter().map(|changed| async move {
            match changed.same {
                Some(_) => Ok(None),
                None => Examined::new(input, &found[changed.index]).await.map(Some),
            }
        });
        let examined = side_by_side(work).await;
        let footer =
            |(changed, examined): (&Changed, &Result<Option<Examined>, Fault>)| match examined {
                Ok(Some(it)) => Some(it.file.footer.hash),
                Ok(None) => changed.history.last().map(|it| it.value.content.footer),
                Err(_) => None,
            };
        let footers = Vec::from_iter(files.iter().zip(&examined).filter_map(footer));
        let mut alike = ledger::with_footers(self.ledger, footers).await?;
        alike.retain(|entry| self.counts(entry));
        for (changed, examined) in files.iter().zip(examined) {
            let listed = match examined {
                Ok(examined) => self.list_file(changed, examined, &alike).await,
                Err(fault) => Err(fault),
            };
            if let Err(fault) = listed {
                self.refuse(changed, fault)?;
            }
            if self.is_halted {
                break;
            }
        }
        Ok(())
    }

    async fn list_file(
        &mut self,
        changed: &Changed,
        examined: Option<Examined>,
        alike: &[Saved<Entry>],
    ) -> Result<(), Fault> {
        let mut is_it = true;
        if let (Some(same), Some(last)) = (&changed.same, changed.history.last()) {
            let content = &last.value.content;
            let history = History::of(self.ledger, content.id, alike).await?;
            self.seen.remove(&content.id);
            // A reader may have gone on since.
            is_it = !matches!(same, Same::Rows(read) if *read != history.digests());
            if is_it && self.go_on(changed, content, &history).await? {
                return Ok(());
            }
        }
        let mut examined = match examined {
            Some(examined) => examined,
            None => Examined::new(self.input, &self.files[changed.index]).await?,
        };
        let mut candidates = self.candidates(changed, examined.file.footer.hash, alike);
        let ids = Vec::from_iter(candidates.iter().map(|content| content.id));
        let histories = History::of_each(self.ledger, ids, alike).await?;
        // Any file with its footer can be a content of which nothing has been read.
        candidates.sort_by_cached_key(|content| histories[&content.id].digests().is_empty());
        for content in candidates {
            let (history, effect) = (&histories[&content.id], self.ledger.effect());
            if !self.seen.contains(&content.id)
                && examined.has(&history.digests(), self.input, effect).await?
                && self.go_on(changed, content, history).await?
            {
                return Ok(());
            }
        }
        examined.used?;
        if !is_it && self.ledger.effect() == Effect::Replaces {
            // The run was kept for this file's sake, and the next listing will begin another.
            return Err(Fault::Ledger(
                Outage::new("a file has changed as it was listed").into(),
            ));
        }
        let earlier = self.check_repeats(changed, &examined.file).await?;
        self.add(changed, &examined.file);
        Ok(self.displace(earlier).await?)
    }

    /// Stops any reader of the row groups that a file's place has had, in the save that adds the file.
    /// It would go on from its buffer, with rows that no sample has yet.
    async fn displace(&mut self, mut groups: Vec<Saved<Group>>) -> Result<(), BoxError> {
        groups.retain(|it| {
            self.is_own(it) && !it.known.ended && !self.seen.contains(&it.value.content)
        });
        if groups.is_empty() {
            return Ok(());
        }
        for Saved { known, value } in groups {
            self.displaced.insert(value.content);
            // Only this listing knows that nothing of a corrected file is lost, and it may not end.
            let is_corrected = self.corrected.contains(&value.content);
            self.ledger
                .update(&known, value.split().ended(is_corrected));
        }
        self.save().await
    }

    /// The contents that a file with this footer may be: first those of its place, then the run's.
    fn candidates<'e>(
        &self,
        changed: &Changed,
        footer: u64,
        alike: &'e [Saved<Entry>],
    ) -> Vec<&'e Content> {
        let age = |entry: &Saved<Entry>| {
            let mut newest_first = changed.history.iter().rev();
            newest_first.position(|it| it.value.content.id == entry.value.content.id)
        };
        // Rows that have been overwritten since must be written again.
        let is_overwritten =
            |entry| self.ledger.effect() == Effect::Upserts && age(entry) > Some(0);
        let entries = alike
            .iter()
            .rev()
            .filter(|it| it.value.content.footer == footer && !is_overwritten(it));
        let mut entries =
            Vec::from_iter(entries.filter(|it| !self.seen.contains(&it.value.content.id)));
        entries.sort_by_key(|entry| (age(entry).unwrap_or(usize::MAX), !self.is_own(entry)));
        entries
            .into_iter()
            .map(|entry| &entry.value.content)
            .collect()
    }

    /// Makes the file that of a content whose footer and rows it has, unless it is to be read anew.
    async fn go_on(
        &mut self,
        changed: &Changed,
        content: &Content,
        history: &History,
    ) -> Result<bool, Fault> {
        let reader = history.groups.first().filter(|it| !self.is_own(it));
        let own = history.entries.iter().rfind(|it| self.is_own(it));
        // It has no rows, or the run that read them has been deleted.
        if history.groups.is_empty() && own.is_none() {
            return Ok(false);
        }
        self.seen.insert(content.id);
        let is_cancelled = reader.is_some_and(|it| it.known.cancelled);
        if history.is_all_rejected() || (is_cancelled && history.is_unread()) {
            history.forget(self.ledger);
            self.save().await?;
            return Ok(false);
        }
        match reader.map(|it| it.known.run) {
            Some(run) if is_cancelled => return Err(FileError::InCancelledRun(run).into()),
            Some(run) if history.first_left().is_some() => {
                return Err(FileError::InUnfinishedRun(run).into());
            }
            _ => {}
        }

        let found = &self.files[changed.index];
        let version = found.metadata().map_err(Fault::Place)?;
        for Saved { known, value } in &history.groups {
            if !value.is_finished() {
                let group = Group {
                    name: found.name().to_owned(),
                    version: version.clone(),
                    ..value.clone()
                };
                self.ledger.update(known, group.split());
            }
        }
        let loaded_by = (reader.map(|it| it.known.run.0)).or_else(|| own?.value.loaded_by);
        let entry = Entry {
            content: content.clone(),
            name: found.name().to_owned(),
            version: Some(version.version()),
            loaded_by,
            digests: loaded_by.map(|_| history.digests()).unwrap_or_default(),
        };
        let last = changed.history.last();
        let kept = last.filter(|it| self.is_own(it) && it.value.content.id == content.id);
        history.unsettle(self.ledger, kept.map(|it| &*it.known.id));
        self.put_entry(changed, entry, kept);
        Ok(true)
    }

    /// Fails if a new content has rows that its place has had, unless they may load again. Gives
    /// the row groups that it has been compared with.
    async fn check_repeats(
        &mut self,
        changed: &Changed,
        file: &File,
    ) -> Result<Vec<Saved<Group>>, Fault> {
        let may_repeat = matches!(self.ledger.effect(), Effect::Upserts | Effect::Replaces);
        // If they may, it matters only whether the rest of a half-read file is lost or corrected.
        let earlier = changed
            .history
            .iter()
            .rev()
            .take(if may_repeat { 1 } else { usize::MAX });
        let earlier = Vec::from_iter(earlier.map(|it| it.value.content.id));
        let mut groups = ledger::groups_of(self.ledger, earlier.clone()).await?;
        groups.retain(|group| !group.known.all_rejected);
        if may_repeat && groups.iter().all(|group| group.value.is_finished()) {
            return Ok(groups);
        }
        let samples = Vec::from_iter(groups.iter().map(|group| &group.value.sample));
        match find_repeat(file, &samples, self.input.limits).await? {
            Some(_) if may_repeat => self.corrected.extend(earlier),
            Some(repeat) => return Err(repeat.into()),
            None => {}
        }
        Ok(groups)
    }

    fn add(&mut self, changed: &Changed, file: &File) {
        if !self.input.files.is_glob()
            && !self.input.watch
            && self.ledger.effect() != Effect::Replaces
        {
            self.ledger.restart();
        }
        let (name, id) = (self.files[changed.index].name(), random());
        let (footer, mut before) = (&file.footer, 0);
        for index in file.groups() {
            let group = Group {
                content: id,
                footer: footer.hash,
                name: name.to_owned(),
                version: file.version.clone(),
                index,
                size: footer.size_of(index),
                before,
                rows: footer.rows_in(index),
                read: 0,
                digests: Digests::default(),
                sample: Sample::default(),
            };
            before += group.rows;
            self.ledger.add(group.split());
        }
        let entry = Entry {
            content: Content {
                id,
                footer: footer.hash,
            },
            name: name.to_owned(),
            version: Some(file.version.version()),
            loaded_by: None,
            digests: Digests::default(),
        };
        self.put_entry(changed, entry, None);
    }

    fn put_entry(&mut self, changed: &Changed, entry: Entry, old: Option<&Saved<Entry>>) {
        let place = &place_of(&self.files[changed.index]);
        self.note(changed.index, &entry);
        self.has_changes = true;
        match old {
            Some(old) => self
                .ledger
                .update(&old.known, entry.split(&old.known.id, place)),
            None => self
                .ledger
                .add(entry.split(&format!("{:016x}", random()), place)),
        }
    }
}
