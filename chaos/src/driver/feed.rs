//! Adds to the topic and to the watched folder for as long as the faults last.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use fastrand::Rng;

use super::run::{Run, linger};
use crate::checker::streams::{Fed, key};
use crate::error::Result;

/// The records in each of the folder's files, once the next has been begun.
const FILE: u64 = 40;

pub(super) async fn feed(run: &Run, mut rng: Rng) -> Result<Fed> {
    let (inputs, mut fed) = (&run.options.folder, Fed::default());
    fs::create_dir(inputs.join("updates"))?;
    while !run.is_over() {
        fed.topic += rng.u64(1..5);
        announce(inputs, &format!("{} open", fed.topic))?;

        let (number, first) = (fed.folder / FILE, fed.folder);
        fed.folder = (first + rng.u64(1..16)).min((number + 1) * FILE);
        let header = if first % FILE == 0 { "key,value\n" } else { "" };
        let lines = (first..fed.folder).map(|place| format!("{},{place}\n", key(0, place)));
        let text = header.to_owned() + &String::from_iter(lines);
        let path = inputs.join(format!("updates/{number}.csv"));
        let mut file = File::options().create(true).append(true).open(path)?;
        // So the file mostly ends in half a line.
        let (early, late) = text.split_at(rng.usize(..text.len()));
        file.write_all(early.as_bytes())?;
        linger(&mut rng, 500).await;
        file.write_all(late.as_bytes())?;
    }
    announce(inputs, &format!("{} closed", fed.topic))?;
    Ok(fed)
}

/// Says how long each of the topic's partitions is, and whether it may yet grow.
fn announce(inputs: &Path, head: &str) -> Result {
    let draft = inputs.join("topic.draft");
    fs::write(&draft, head)?;
    Ok(fs::rename(draft, inputs.join("topic"))?)
}
