//! Leading a pipeline, or two, into a keyed stage.

use std::convert::identity;
use std::sync::Arc;

use super::Pipeline;
use crate::pipeline::PartKind;
use crate::pipeline::keyed::{Operator, fits, shuffle};
use crate::pipeline::plan::{Plan, Shuffle, Start, Step};

impl<T: Send + 'static> Pipeline<T> {
    pub(super) fn through<O: Operator<Item = T>>(
        self,
        name: &str,
        operator: O,
    ) -> Pipeline<O::Out> {
        let operator = Arc::new(operator);
        begin(
            self.lead_into(name, &operator, 0, identity),
            name,
            operator,
            None,
        )
    }

    /// `wrap` makes the stage's item of one of this pipeline, and of one of `right`.
    pub(super) fn join<R: Send + 'static, O: Operator>(
        self,
        name: &str,
        right: Pipeline<R>,
        operator: O,
        wrap: (fn(T) -> O::Item, fn(R) -> O::Item),
    ) -> Pipeline<O::Out> {
        let operator = Arc::new(operator);
        let mut plan = self.lead_into(name, &operator, 0, wrap.0);
        let joins = plan.merge(right.lead_into(name, &operator, 1, wrap.1));
        begin(plan, name, operator, Some(joins))
    }

    fn lead_into<O: Operator>(
        mut self,
        name: &str,
        operator: &Arc<O>,
        input: u8,
        wrap: impl Fn(T) -> O::Item + Copy + Send + Sync + 'static,
    ) -> Plan {
        let (stage, operator) = (name.to_owned(), operator.clone());
        self.plan.push(Step::Shuffle(Shuffle {
            stage: stage.clone(),
            input,
            effect: operator.effect(input),
            pack: Box::new(move |chunk| shuffle(&stage, &*operator, chunk, wrap)),
        }));
        self.plan
    }
}

fn begin<O: Operator>(
    mut plan: Plan,
    name: &str,
    operator: Arc<O>,
    joins: Option<usize>,
) -> Pipeline<O::Out> {
    let part = plan.add(PartKind::Keyed, name);
    (part.joins, part.state) = (joins, Some(operator.signature()));
    plan.fits.push((name.to_owned(), fits::<O>));
    plan.begin(name, Start::Keyed(operator));
    Pipeline::at(plan)
}
