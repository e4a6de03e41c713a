//! The graph's windows, in a pipeline.

use std::convert::identity;
use std::time::Duration;

use braidway_graph::window::{Cut, DurableWindows, Window};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Complete, Pipeline};
use crate::pipeline::operators::{FixedWindows, Folding, Late, SessionWindows, length};
use crate::pipeline::process::Chunk;
use crate::pipeline::state::Stored;

/// What the three ways of declaring windows differ in.
struct Outputs<T, K, A, U> {
    window: fn(Window<K, A>) -> U,
    late: Option<fn(T) -> U>,
    updates: Option<Duration>,
}

/// # Windows
///
/// These are the graph's [`Windows`](braidway_graph::window::Windows), in a [keyed stage](#keyed-state).
///
/// | The input | A window closes | An event is late |
/// | --- | --- | --- |
/// | Is bounded | At its end | Never, sorted or not |
/// | Is endless or watched | When the watermark reaches the window's end | If one of its windows has closed |
/// | Has ended, and grows again | At its new end | If it is in a window up to the last that was closed. But if the windows go unfiltered into upserts, those that end after the earlier input's last event, less the lateness, are opened again |
///
/// The watermark is the time of the slowest split that is not idle, less the lateness. By default one event
/// moves time by at most an hour or two windows, and it takes three in a row to move it further. An event
/// that is not believed still goes into its window.
impl<T: Serialize + DeserializeOwned + Send + 'static> Pipeline<T> {
    /// Folds each key's events into windows, each beginning from `A::default()`, and passes a window on
    /// when it closes. A late event is rejected, or with `shed_untimely` filtered.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use braidway::{Pipeline, graph::window::{Window, Windows}};
    /// # #[derive(serde::Serialize, serde::Deserialize)]
    /// # struct Click { user: u64, second: u64 }
    /// # fn suspicious(clicks: Pipeline<Click>) -> Pipeline<Window<u64, u32>> {
    /// let minutes = Windows::tumbling(Duration::from_mins(1))
    ///     .event_time(|click: &Click| Duration::from_secs(click.second));
    /// clicks
    ///     .window("per minute", minutes, |click| click.user, |n: &mut u32, _| *n += 1)
    ///     .filter("suspicious", |window| window.value > 100)
    /// # }
    /// ```
    pub fn window<K, A>(
        self,
        name: &str,
        windows: impl DurableWindows<T, A>,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        fold: impl Fn(&mut A, &T) + Send + Sync + 'static,
    ) -> Pipeline<Window<K, A>>
    where
        K: Clone + Serialize + DeserializeOwned + Send + 'static,
        A: Default + Serialize + DeserializeOwned + Send + 'static,
    {
        let outputs = Outputs {
            window: identity,
            late: None,
            updates: None,
        };
        self.windows(name, windows, key, fold, outputs)
    }

    /// [`Self::window`] with a [branch](Self::branch) for the late events, which `late` gives its stages and
    /// sinks. The branch has the stage's name, followed by `, late`.
    pub fn try_window<K, A, U: Send + Sync + 'static>(
        self,
        name: &str,
        windows: impl DurableWindows<T, A>,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        fold: impl Fn(&mut A, &T) + Send + Sync + 'static,
        late: impl FnOnce(Self) -> Pipeline<U, Complete>,
    ) -> Pipeline<Window<K, A>>
    where
        K: Clone + Serialize + DeserializeOwned + Send + 'static,
        A: Default + Serialize + DeserializeOwned + Send + 'static,
    {
        let outputs = Outputs {
            window: Ok,
            late: Some(Err),
            updates: None,
        };
        let both = self.windows(name, windows, key, fold, outputs);
        both.fork(
            &format!("{name}, late"),
            Chunk::divert::<Window<K, A>, T>,
            late,
        )
    }

    /// [`Self::window`] for tumbling or sliding windows that are kept this `long` after they have closed.
    /// Each event that comes meanwhile passes its windows on again with their new values, so write them
    /// with an upsert.
    pub fn window_with_updates<K, A>(
        self,
        name: &str,
        windows: impl DurableWindows<T, A>,
        long: Duration,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        fold: impl Fn(&mut A, &T) + Send + Sync + 'static,
    ) -> Pipeline<Window<K, A>>
    where
        K: Clone + Serialize + DeserializeOwned + Send + 'static,
        A: Default + Serialize + DeserializeOwned + Send + 'static,
    {
        let outputs = Outputs {
            window: identity,
            late: None,
            updates: Some(long),
        };
        self.windows(name, windows, key, fold, outputs)
    }

    fn windows<K, A, U>(
        self,
        name: &str,
        windows: impl DurableWindows<T, A>,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        fold: impl Fn(&mut A, &T) + Send + Sync + 'static,
        outputs: Outputs<T, K, A, U>,
    ) -> Pipeline<U>
    where
        K: Clone + Stored + 'static,
        A: Default + Stored + 'static,
        U: Stored + Send + 'static,
    {
        let windows = match windows.definition() {
            Ok(windows) => windows,
            Err((setting, problem)) => {
                return self.refused(name, format!("has windows whose `{setting}` {problem}"));
            }
        };
        let folding = Folding {
            key_of: Box::new(key),
            fold: Box::new(fold),
            time_of: windows.time_of,
            lateness: windows.lateness,
            max_jump: windows.max_jump,
            output: outputs.window,
            late: match outputs.late {
                Some(output) => Late::Routed(output),
                None if windows.sheds_untimely => Late::Filtered,
                None => Late::Rejected,
            },
        };
        match (windows.cut, outputs.updates) {
            (Cut::Fixed { size, slide }, updates) => {
                let updates = updates.map(|long| length("long", long));
                let new = |updates| FixedWindows::new(folding, (size, slide), updates);
                self.through(name, updates.transpose().map(new))
            }
            (Cut::Sessions { gap, merge }, None) => {
                self.through(name, Ok(SessionWindows::new(folding, gap, merge)))
            }
            (Cut::Sessions { .. }, Some(_)) => {
                let problem = "cannot update sessions, since a late event may join two that have gone \
                               on; use `try_window`, or a longer `lateness`";
                self.refused(name, problem.to_owned())
            }
        }
    }
}
