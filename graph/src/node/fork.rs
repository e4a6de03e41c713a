//! A second output, for what a node sets aside.

use crate::{
    build::{Draft, Flow, NodeId, Upstream},
    control::Halt,
    plan::ONLY_PORT,
    port::{Push, Sender},
};

impl Draft {
    /// Gives `node`, the last of `chain`, an output for each `Ok` and one named `aside` for each
    /// `Err`.
    pub(crate) fn fork<T: Send + 'static, E: Send + 'static>(
        &self,
        node: NodeId,
        aside: &str,
        chain: impl Upstream<Item = Result<T, E>>,
    ) -> (Flow<T>, Flow<E>) {
        let (ok, ok_flow) = self.port(node, ONLY_PORT);
        let (err, err_flow) = self.port(node, aside);
        self.defer(move |compiler| chain.fuse(Fork { ok, err }, compiler));
        (ok_flow, err_flow)
    }
}

struct Fork<T, E> {
    ok: Sender<T>,
    err: Sender<E>,
}

impl<T: Send + 'static, E: Send + 'static> Push<Result<T, E>> for Fork<T, E> {
    #[inline]
    fn push(&mut self, item: Result<T, E>) -> Result<(), Halt> {
        match item {
            Ok(item) => self.ok.push(item),
            Err(item) => self.err.push(item),
        }
    }

    fn is_edge(&self) -> bool {
        true
    }
}
