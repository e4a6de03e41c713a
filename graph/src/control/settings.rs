//! The options of a whole graph that bear on how it runs.

use crate::{
    metrics::Switches,
    placement::Placement,
    report::{Failure, Reaction},
};

type Handler = Box<dyn Fn(&Failure) -> Reaction + Send + Sync>;

#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) handler: Option<Handler>,
    pub(crate) placement: Placement,
    pub(crate) switches: Switches,
}
