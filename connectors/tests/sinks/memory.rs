//! An object store in memory, in which a test can step in before and after each change.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Cursor, ErrorKind, Read};
use std::ops::Range;
use std::time::SystemTime;

use braidway::storage::{Depth, Metadata, Pages, Storage};
use parking_lot::Mutex;

type Hook = Box<dyn FnMut(&str, &str) -> io::Result<()> + Send>;

#[derive(Default)]
pub(crate) struct Memory {
    objects: Mutex<BTreeMap<String, Vec<u8>>>,
    hook: Mutex<Option<Hook>>,
}

impl Memory {
    /// `hook` gets each step's name and address, and may fail it.
    pub(crate) fn on_step(&self, hook: impl FnMut(&str, &str) -> io::Result<()> + Send + 'static) {
        *self.hook.lock() = Some(Box::new(hook));
    }

    pub(crate) fn heal(&self) {
        *self.hook.lock() = None;
    }

    /// Removes an object without a step.
    pub(crate) fn take(&self, address: &str) -> Option<Vec<u8>> {
        self.objects.lock().remove(address)
    }

    fn step(&self, name: &str, address: &str) -> io::Result<()> {
        (self.hook.lock().as_mut()).map_or(Ok(()), |hook| hook(name, address))
    }

    fn get(&self, address: &str) -> io::Result<Vec<u8>> {
        let object = self.objects.lock().get(address).cloned();
        object.ok_or(ErrorKind::NotFound.into())
    }
}

fn describe(bytes: &[u8]) -> Metadata {
    Metadata::new(bytes.len() as u64, "only", SystemTime::UNIX_EPOCH)
}

impl Storage for Memory {
    fn list(&self, prefix: &str, _: Depth) -> io::Result<Pages> {
        self.step("list", prefix)?;
        let objects = self.objects.lock();
        let found = objects.iter().filter(|(it, _)| it.starts_with(prefix));
        let page = found.rev().map(|(it, bytes)| (it.clone(), describe(bytes)));
        Ok(Box::new([Ok(page.collect())].into_iter()))
    }

    fn find(&self, address: &str) -> io::Result<Metadata> {
        self.step("find", address)?;
        Ok(describe(&self.get(address)?))
    }

    fn read(
        &self,
        address: &str,
        _: &Metadata,
        range: Range<u64>,
    ) -> io::Result<Box<dyn Read + Send + Sync>> {
        let bytes = self.get(address)?[range.start as usize..range.end as usize].to_vec();
        Ok(Box::new(Cursor::new(bytes)))
    }

    fn put(&self, address: &str, bytes: Vec<u8>) -> io::Result<()> {
        self.step("put", address)?;
        self.objects.lock().insert(address.to_owned(), bytes);
        self.step("has put", address)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.step("copy", from)?;
        let bytes = self.get(from)?;
        self.objects.lock().insert(to.to_owned(), bytes);
        self.delete(from)
    }

    fn delete(&self, address: &str) -> io::Result<()> {
        self.step("delete", address)?;
        self.take(address);
        self.step("has deleted", address)
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Memory")
    }
}
