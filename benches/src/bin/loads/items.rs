//! Numbered items of 100 bytes.

use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;

use anyhow::Result;
use braidway_benches::folder;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Item {
    pub(crate) id: u64,
    pub(crate) text: String,
}

impl Item {
    /// The text is random, so that compression gains nothing from it.
    pub(crate) fn new(id: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(id);
        let text = (0..92).map(|_| random.alphanumeric()).collect();
        Self { id, text }
    }

    pub(crate) fn checksum(&self) -> u64 {
        self.id + self.text.bytes().map(u64::from).sum::<u64>()
    }
}

/// Writes a CSV file of the first `count` items.
pub(crate) fn file(count: u64) -> Result<PathBuf> {
    let path = folder()?.join(format!("items-{count}.csv"));
    let file = File::create(&path)?;
    let mut writer = csv::Writer::from_writer(BufWriter::new(&file));
    (0..count).try_for_each(|id| writer.serialize(Item::new(id)))?;
    writer.flush()?;
    // Or it would be written out during the run.
    file.sync_all()?;
    Ok(path)
}
