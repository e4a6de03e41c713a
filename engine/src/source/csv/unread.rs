//! The columns of a file that have yet to show a value that can be read.

use super::layout::Layout;
use super::schema::RowShape;
use super::split::cell_at;
use crate::source::notation::{Illegible, Kind, Legibility, excerpt};

/// By the index of the field. At first it has each of dates, and each that may reject a value of an
/// untyped row.
pub(super) struct Unread(Vec<(usize, Legibility)>);

impl Unread {
    pub(super) fn new(layout: &Layout) -> Self {
        let unread = layout.fields.iter().enumerate().filter_map(|(at, field)| {
            let is_strict = |shape: &RowShape| !shape.columns[at].takes_any_text();
            let kind = match field.kind {
                Kind::Instant(form) if layout.dialect.zone.is_some() => Kind::Date(form),
                kind => kind,
            };
            let is_wanted = layout.shape.as_ref().map_or(kind.is_date(), is_strict);
            is_wanted.then(|| (at, Legibility::new(kind)))
        });
        Self(unread.collect())
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a row whose cells have these ends. `is_early` says that more of the first rows follow.
    #[inline]
    pub(super) fn add(
        &mut self,
        layout: &Layout,
        row: &[u8],
        ends: &[u32],
        line: u64,
        is_early: bool,
    ) {
        let zone = layout.dialect.zone.as_ref();
        self.0.retain_mut(|(at, legibility)| {
            let field = &layout.fields[*at];
            let cell = cell_at(row, ends, field.column);
            if legibility.is_open()
                && let Some(text) = layout.value(cell)
            {
                let read = |text: &str, shape: &RowShape| {
                    let read = |it| shape.read(*at, text.into(), it, zone).map(drop);
                    let [first, second] = field.kind.readings().map(Some);
                    match field.reading {
                        _ if layout.dialect.is_typed(cell) => read(None),
                        set @ Some(_) if !field.kind.is_date() => read(set),
                        _ => read(first).or_else(|unfit| read(second).map_err(|_| unfit)),
                    }
                };
                match &layout.shape {
                    Some(shape) if field.kind.is_date() => {
                        legibility.add_date(&text, line, |text, _| read(text, shape).is_ok());
                    }
                    Some(shape) => {
                        let advise = |unfit| format!("{unfit}; set `null` if it means no value");
                        legibility.add(&text, line, read(&text, shape).map_err(advise));
                    }
                    None => legibility.add_date(&text, line, |text, is_known| {
                        is_known || (layout.accepts)(field.key, text)
                    }),
                }
            }
            // A column that has hardly a value must not have every row split.
            let is_awaited = field.kind.is_date() || is_early;
            (legibility.is_open() && is_awaited) || legibility.has_fault()
        });
    }

    /// Whether a later row could show that a column can be read after all.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.0.iter().any(|(_, it)| it.is_open() && it.has_fault())
    }

    /// Fails if a column of the rows so far cannot be read.
    pub(super) fn check(&self, layout: &Layout) -> Result<(), Illegible> {
        let name = |at: usize| excerpt(&layout.names[layout.fields[at].column]);
        let fault = self.0.iter().find_map(|(at, it)| it.fault(name(*at)));
        fault.map_or(Ok(()), Err)
    }
}
