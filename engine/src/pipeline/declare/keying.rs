//! Leading a pipeline, or two, into a keyed stage.

use std::convert::identity;
use std::sync::Arc;

use super::Pipeline;
use crate::pipeline::PartKind;
use crate::pipeline::keyed::{Operator, fits, shuffle};
use crate::pipeline::operators::Side;
use crate::pipeline::plan::{Plan, Shuffle, Start, Step};

/// An error in the place of an operator says what is wrong with its settings.
impl<T: Send + 'static> Pipeline<T> {
    pub(super) fn through<O: Operator<Item = T>>(
        self,
        name: &str,
        operator: Result<O, String>,
    ) -> Pipeline<O::Out> {
        match operator.map(Arc::new) {
            Ok(it) => begin(self.lead_into(name, &it, 0, identity), name, it, None),
            Err(problem) => self.refused(name, problem),
        }
    }

    pub(super) fn join<R: Send + 'static, O: Operator<Item = Side<T, R>>>(
        self,
        name: &str,
        right: Pipeline<R>,
        operator: Result<O, String>,
    ) -> Pipeline<O::Out> {
        let operator = match operator {
            Ok(operator) => Arc::new(operator),
            Err(problem) => return self.refused(name, problem),
        };
        let mut plan = self.lead_into(name, &operator, 0, Side::Left);
        let joins = plan.merge(right.lead_into(name, &operator, 1, Side::Right));
        begin(plan, name, operator, Some(joins))
    }

    /// Keeps the pipeline from running.
    pub(super) fn refused<U: Send + 'static>(mut self, name: &str, problem: String) -> Pipeline<U> {
        self.plan.refuse(name, problem);
        Pipeline::at(self.plan)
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
