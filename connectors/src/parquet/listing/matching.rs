//! Deciding what a changed file is: a content that the ledger has, or a new one.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use braidway::BoxError;
use braidway::pipeline::Effect;
use braidway::source::blocking;
use braidway::storage::Entry as Found;

use super::ledger::{self, History, Saved};
use super::state::{Changed, Fault, Listing, open, place_of, side_by_side};
use crate::parquet::error::FileError;
use crate::parquet::input::{File, Input};
use crate::parquet::position::{Content, Entry, Group, pages_hash};
use crate::parquet::sample::{Sample, find_repeat};

struct Examined {
    file: File,
    /// The columns that are used, and their hash in each row group. An error matters only if the file is new.
    used: Result<(Vec<usize>, Vec<u64>), FileError>,
}

async fn examine(input: &Input, found: &Found) -> Result<Examined, Fault> {
    let file = open(found).await?;
    let used = async {
        let own = (input.clone(), file.clone());
        let columns = blocking(move || (own.0.used_columns)(&own.0, &own.1)).await?;
        let hashes = file.hashes(&columns, input.limits).await?;
        Ok((columns, hashes))
    };
    let used = used.await;
    Ok(Examined { file, used })
}

fn random() -> u64 {
    RandomState::new().hash_one(())
}

impl Listing<'_> {
    /// Lists a few files, in their order.
    pub(super) async fn list_some(&mut self, files: &[Changed]) -> Result<(), BoxError> {
        let (input, found) = (self.input, self.files);
        let work = files.iter().map(|changed| async move {
            match changed.is_same {
                true => Ok(None),
                false => examine(input, &found[changed.index]).await.map(Some),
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
        let examined = match examined {
            Some(examined) => examined,
            None => {
                if let Some(last) = changed.history.last()
                    && self
                        .go_on(changed, &last.value.content, None, alike)
                        .await?
                {
                    return Ok(());
                }
                examine(self.input, &self.files[changed.index]).await?
            }
        };
        let Examined { file, used } = examined;
        let mut hashes = HashMap::new();
        hashes.extend(used.as_ref().ok().cloned());
        for content in self.candidates(changed, file.footer.hash, alike) {
            if self.seen.contains(&content.id) {
                continue;
            } else if !hashes.contains_key(&content.columns) {
                let own = file.hashes(&content.columns, self.input.limits).await?;
                hashes.insert(content.columns.clone(), own);
            }
            let own = &hashes[&content.columns];
            let was_here = changed
                .history
                .last()
                .is_some_and(|it| it.value.content.id == content.id);
            if (was_here || pages_hash(own) == content.pages)
                && self.go_on(changed, content, Some(own), alike).await?
            {
                return Ok(());
            }
        }
        let (columns, hashes) = used?;
        self.check_repeats(changed, &file).await?;
        self.add(changed, &file, columns, &hashes);
        Ok(())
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

    /// Makes the file that of a content, if it can be. `hashes` are its row groups', unless it is
    /// known to be equal.
    async fn go_on(
        &mut self,
        changed: &Changed,
        content: &Content,
        hashes: Option<&[u64]>,
        alike: &[Saved<Entry>],
    ) -> Result<bool, Fault> {
        let history = History::of(self.ledger, content.id, alike).await?;
        let reader = history.groups.first().filter(|it| !self.is_own(it));
        let pages = hashes.map_or(content.pages, pages_hash);
        let own = history.entries.iter().rfind(|it| self.is_own(it));
        let listed = Vec::from_iter(history.groups.iter().map(|it| it.value.pages));
        let may_differ = |group: &Saved<Group>| reader.is_none() && group.value.read == 0;
        let is_it = match hashes {
            // It has no rows, or the run that read them has been deleted.
            _ if listed.is_empty() => own.is_some() && pages == content.pages,
            None => pages == pages_hash(&listed),
            Some(hashes) => (history.groups.iter().zip(hashes))
                .all(|(group, &hash)| group.value.pages == hash || may_differ(group)),
        };
        if !is_it {
            return Ok(false);
        }
        self.seen.insert(content.id);
        let is_cancelled = reader.is_some_and(|it| it.known.cancelled);
        if history.groups.iter().any(|it| it.known.all_rejected)
            || (is_cancelled && history.is_unread())
        {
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
        for (at, Saved { known, value }) in history.groups.iter().enumerate() {
            if !value.is_finished() {
                let group = Group {
                    name: found.name().to_owned(),
                    version: version.clone(),
                    pages: hashes
                        .and_then(|it| it.get(at).copied())
                        .unwrap_or(value.pages),
                    ..value.clone()
                };
                self.ledger
                    .update(known, group.split(history.groups.len() == 1));
            }
        }
        let entry = Entry {
            content: Content {
                pages,
                ..content.clone()
            },
            name: found.name().to_owned(),
            version: Some(version.version()),
            loaded_by: (reader.map(|it| it.known.run.0)).or_else(|| own?.value.loaded_by),
        };
        let last = changed.history.last();
        let kept = last.filter(|it| self.is_own(it) && it.value.content.id == content.id);
        history.unsettle(self.ledger, kept.map(|it| &*it.known.id));
        self.put_entry(changed, entry, kept);
        Ok(true)
    }

    /// Fails if a new content has rows that its place has had, unless they may load again.
    async fn check_repeats(&mut self, changed: &Changed, file: &File) -> Result<(), Fault> {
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
            return Ok(());
        }
        let samples = Vec::from_iter(groups.iter().map(|group| &group.value.sample));
        match find_repeat(file, &samples, self.input.limits).await? {
            Some(_) if may_repeat => self.corrected.extend(earlier),
            Some(row) => return Err(FileError::Overlaps(row).into()),
            None => {}
        }
        Ok(())
    }

    fn add(&mut self, changed: &Changed, file: &File, columns: Vec<usize>, hashes: &[u64]) {
        if !self.input.files.is_glob()
            && !self.input.watch
            && self.ledger.effect() != Effect::Replaces
        {
            self.ledger.restart();
        }
        let (name, id) = (self.files[changed.index].name(), random());
        let (footer, mut before) = (&file.footer, 0);
        for (index, &pages) in file.groups().into_iter().zip(hashes) {
            let group = Group {
                content: id,
                footer: footer.hash,
                name: name.to_owned(),
                version: file.version.clone(),
                index,
                pages,
                size: footer.size_of(index),
                before,
                rows: footer.rows_in(index),
                read: 0,
                sample: Sample::default(),
            };
            before += group.rows;
            self.ledger.add(group.split(hashes.len() == 1));
        }
        let entry = Entry {
            content: Content {
                id,
                footer: footer.hash,
                columns,
                pages: pages_hash(hashes),
            },
            name: name.to_owned(),
            version: Some(file.version.version()),
            loaded_by: None,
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
