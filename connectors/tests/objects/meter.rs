//! A storage that notes each request, and lets a test act before one.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, mem};

use braidway::storage::{Depth, Metadata, Pages, Storage};
use braidway_connectors::Objects;
use parking_lot::Mutex;

/// A request, without its bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    List(String, Depth),
    Find(String),
    Read(String, Range<u64>),
}

/// Sees the requests so far, of which the last is about to be made.
type Hook = dyn Fn(&[Request]) -> io::Result<()> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Meter {
    objects: Objects,
    requests: Arc<Mutex<Vec<Request>>>,
    hook: Arc<Hook>,
}

impl Meter {
    pub(crate) fn new(objects: Objects) -> Self {
        Self::with(objects, |_| Ok(()))
    }

    pub(crate) fn with(
        objects: Objects,
        hook: impl Fn(&[Request]) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            objects,
            requests: Arc::default(),
            hook: Arc::new(hook),
        }
    }

    pub(crate) fn take(&self) -> Vec<Request> {
        mem::take(&mut self.requests.lock())
    }

    fn note(&self, address: &str, request: impl FnOnce(String) -> Request) -> io::Result<()> {
        let mut requests = self.requests.lock();
        requests.push(request(address.splitn(4, '/').last().unwrap().to_owned()));
        (self.hook)(&requests)
    }
}

impl Storage for Meter {
    fn list(&self, prefix: &str, depth: Depth) -> io::Result<Pages> {
        self.note(prefix, |key| Request::List(key, depth))?;
        // A storage may list in any order, and make pages of any size.
        let pages: Vec<_> = self
            .objects
            .list(prefix, depth)?
            .collect::<Result<_, _>>()?;
        let files = pages.into_iter().flatten().rev();
        Ok(Box::new(files.map(|file| Ok(vec![file]))))
    }

    fn find(&self, address: &str) -> io::Result<Metadata> {
        self.note(address, Request::Find)?;
        self.objects.find(address)
    }

    fn read(
        &self,
        address: &str,
        version: &Metadata,
        range: Range<u64>,
    ) -> io::Result<Box<dyn Read + Send + Sync>> {
        self.note(address, |key| Request::Read(key, range.clone()))?;
        self.objects.read(address, version, range)
    }

    fn put(&self, _: &str, _: Vec<u8>) -> io::Result<()> {
        unreachable!("a source writes nothing")
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        unreachable!("a source moves nothing")
    }

    fn delete(&self, _: &str) -> io::Result<()> {
        unreachable!("a source removes nothing")
    }
}

impl fmt::Debug for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.objects.fmt(f)
    }
}
