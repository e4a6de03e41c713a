//! The ledger's splits, with their positions as the types that they are.

use std::collections::HashMap;

use braidway::BoxError;
use braidway::source::{Known, Splits};

use crate::parquet::digest::Digests;
use crate::parquet::position::{
    Entry, Group, Position, SUMMARY, Stored, Summary, content_key, footer_key,
};

pub(super) type Ledger = Splits<Position>;

#[derive(Clone)]
pub(super) struct Saved<T> {
    /// It has no position of its own.
    pub(super) known: Known<Position>,
    pub(super) value: T,
}

fn typed<T>(rows: Vec<Known<Position>>, pick: fn(Stored) -> Option<T>) -> Vec<Saved<T>> {
    let saved = |mut known: Known<Position>| {
        let value = pick(known.position.take()?.0)?;
        Some(Saved { known, value })
    };
    rows.into_iter().filter_map(saved).collect()
}

/// The entries among these splits, the oldest first.
pub(super) fn entries(rows: Vec<Known<Position>>) -> Vec<Saved<Entry>> {
    typed(rows, |stored| match stored {
        Stored::Entry(entry) => Some(entry),
        _ => None,
    })
}

pub(super) fn groups(rows: Vec<Known<Position>>) -> Vec<Saved<Group>> {
    typed(rows, |stored| match stored {
        Stored::Group(group) => Some(group),
        _ => None,
    })
}

pub(super) async fn summary(ledger: &Ledger) -> Result<Option<Saved<Summary>>, BoxError> {
    let pick = |stored| match stored {
        Stored::Summary(summary) => Some(summary),
        _ => None,
    };
    Ok(typed(ledger.with_ids(&[SUMMARY.into()]).await?, pick).pop())
}

/// The row groups of these contents. Those of each are in their order.
pub(super) async fn groups_of(
    ledger: &Ledger,
    mut contents: Vec<u64>,
) -> Result<Vec<Saved<Group>>, BoxError> {
    contents.sort_unstable();
    contents.dedup();
    let keys = Vec::from_iter(contents.into_iter().map(content_key));
    Ok(groups(ledger.holding(&keys).await?))
}

/// The entries of all contents with these footers.
pub(super) async fn with_footers(
    ledger: &Ledger,
    mut footers: Vec<u64>,
) -> Result<Vec<Saved<Entry>>, BoxError> {
    footers.sort_unstable();
    footers.dedup();
    let keys = Vec::from_iter(footers.into_iter().map(footer_key));
    Ok(entries(ledger.holding(&keys).await?))
}

/// All that the ledger has of one content.
#[derive(Default)]
pub(super) struct History {
    pub(super) entries: Vec<Saved<Entry>>,
    pub(super) groups: Vec<Saved<Group>>,
}

impl History {
    /// `alike` has its entries, among others.
    pub(super) async fn of(
        ledger: &Ledger,
        content: u64,
        alike: &[Saved<Entry>],
    ) -> Result<Self, BoxError> {
        let own = alike
            .iter()
            .filter(|entry| entry.value.content.id == content);
        Ok(Self {
            entries: own.cloned().collect(),
            groups: groups_of(ledger, vec![content]).await?,
        })
    }

    /// The same for several contents, in one look-up.
    pub(super) async fn of_each(
        ledger: &Ledger,
        contents: Vec<u64>,
        alike: &[Saved<Entry>],
    ) -> Result<HashMap<u64, Self>, BoxError> {
        let mut all = HashMap::from_iter(contents.iter().map(|&id| (id, Self::default())));
        for group in groups_of(ledger, contents).await? {
            all.entry(group.value.content)
                .or_default()
                .groups
                .push(group);
        }
        for entry in alike {
            if let Some(history) = all.get_mut(&entry.value.content.id) {
                history.entries.push(entry.clone());
            }
        }
        Ok(all)
    }

    /// What has been read of it. If the run that did so has been deleted, the entries of others know.
    pub(super) fn digests(&self) -> Digests {
        let entries = self.entries.iter().filter(|_| self.groups.is_empty());
        let groups = self.groups.iter().map(|it| &it.value.digests);
        Digests::joined(groups.chain(entries.take(1).map(|it| &it.value.digests)))
    }

    pub(super) fn is_all_rejected(&self) -> bool {
        !self.groups.is_empty() && self.groups.iter().all(|it| it.known.all_rejected)
    }

    pub(super) fn is_unread(&self) -> bool {
        self.groups.iter().all(|group| group.value.read == 0)
    }

    /// The first row group that has rows left.
    pub(super) fn first_left(&self) -> Option<&Saved<Group>> {
        self.groups.iter().find(|group| !group.value.is_finished())
    }

    pub(super) fn forget(&self, ledger: &mut Ledger) {
        let entries = self.entries.iter().map(|entry| &entry.known);
        for known in entries.chain(self.groups.iter().map(|group| &group.known)) {
            ledger.remove(known);
        }
    }

    /// Makes a listing look at any file that it finds where the run has seen the content, `except` there.
    pub(super) fn unsettle(&self, ledger: &mut Ledger, except: Option<&str>) {
        for Saved { known, value } in &self.entries {
            if Some(known.run) == ledger.run()
                && value.version.is_some()
                && Some(&*known.id) != except
            {
                let entry = Entry {
                    version: None,
                    ..value.clone()
                };
                let place = known.location.as_deref().unwrap_or_default();
                ledger.update(known, entry.split(&known.id, place));
            }
        }
    }
}
