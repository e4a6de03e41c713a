//! A plan as a picture.
//!
//! Nodes are identified by number. Names appear only inside labels, escaped, so that none can be
//! read as syntax or markup.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::{self, Display, Write},
};

use super::{ONLY_PORT, Plan, Purpose, Runner, Transport};

impl Plan {
    /// The graph as a [Mermaid](https://mermaid.js.org) flowchart.
    ///
    /// Each ring shows its kind, capacity and overflow policy. Nodes that share a thread are boxed
    /// together and linked by thick arrows, and an edge that takes another's overflow is dashed.
    pub fn mermaid(&self) -> String {
        fmt::from_fn(|f| Picture::of(self).mermaid(f)).to_string()
    }

    /// The same picture as [`Self::mermaid`], in the DOT language of
    /// [Graphviz](https://graphviz.org).
    pub fn dot(&self) -> String {
        fmt::from_fn(|f| Picture::of(self).dot(f)).to_string()
    }
}

/// What both languages draw.
struct Picture<'a> {
    plan: &'a Plan,
    /// By the first node of each thread that runs several: its caption, and those nodes.
    boxes: BTreeMap<usize, (&'static str, Vec<usize>)>,
    arrows: Vec<Arrow>,
}

struct Arrow {
    from: usize,
    to: usize,
    line: Line,
    /// The output's name, if it has one of its own.
    port: Option<String>,
    label: String,
}

enum Line {
    Plain,
    Thick,
    Dashed,
}

impl<'a> Picture<'a> {
    fn of(plan: &'a Plan) -> Self {
        let names = plan.nodes.iter().map(|node| &node.name);
        let ids: HashMap<_, _> = names.zip(0..).collect();
        let mut boxes = BTreeMap::new();
        for (id, node) in plan.nodes.iter().enumerate() {
            let (caption, first) = match &node.runner {
                Runner::Fused { into } => ("one thread", ids[into]),
                Runner::Inline { source } => ("on the sender", ids[source]),
                Runner::Worker | Runner::Caller => continue,
            };
            let (_, members) = boxes.entry(first).or_insert((caption, vec![first]));
            members.push(id);
        }
        let arrows = plan.edges.iter().map(|edge| Arrow {
            from: ids[&edge.from],
            to: ids[&edge.to],
            line: match (edge.purpose, edge.transport) {
                (Purpose::Redirect, _) => Line::Dashed,
                (_, Transport::Fused | Transport::Inline) => Line::Thick,
                _ => Line::Plain,
            },
            port: (edge.port != ONLY_PORT).then(|| edge.port.clone()),
            label: edge.label(),
        });
        Self {
            plan,
            boxes,
            arrows: arrows.collect(),
        }
    }

    fn mermaid(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "flowchart LR")?;
        for (id, node) in self.plan.nodes.iter().enumerate() {
            let name = mermaid_text(&node.name);
            writeln!(f, "  n{id}[\"{name}<br>{}\"]", node.kind)?;
        }
        for (first, (caption, members)) in &self.boxes {
            writeln!(f, "  subgraph t{first} [\"{caption}\"]")?;
            for id in members {
                writeln!(f, "    n{id}")?;
            }
            writeln!(f, "  end")?;
        }
        for arrow in &self.arrows {
            let line = match arrow.line {
                Line::Plain => "-->",
                Line::Thick => "==>",
                Line::Dashed => "-.->",
            };
            write!(f, "  n{} {line}|\"", arrow.from)?;
            if let Some(port) = &arrow.port {
                write!(f, "{}<br>", mermaid_text(port))?;
            }
            writeln!(f, "{}\"| n{}", arrow.label, arrow.to)?;
        }
        Ok(())
    }

    fn dot(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "digraph {{\n  label=\"{}\"", dot_text(&self.plan.graph))?;
        writeln!(f, "  rankdir=LR\n  node [shape=box]")?;
        for (id, node) in self.plan.nodes.iter().enumerate() {
            let name = dot_text(&node.name);
            writeln!(f, "  n{id} [label=\"{name}\\n{}\"]", node.kind)?;
        }
        for (first, (caption, members)) in &self.boxes {
            write!(f, "  subgraph cluster_{first} {{ label=\"{caption}\"")?;
            for id in members {
                write!(f, "; n{id}")?;
            }
            writeln!(f, " }}")?;
        }
        for arrow in &self.arrows {
            let style = match arrow.line {
                Line::Plain => "solid",
                Line::Thick => "bold",
                Line::Dashed => "dashed",
            };
            write!(f, "  n{} -> n{} [label=\"", arrow.from, arrow.to)?;
            if let Some(port) = &arrow.port {
                write!(f, "{}\\n", dot_text(port))?;
            }
            writeln!(f, "{}\", style={style}]", arrow.label)?;
        }
        writeln!(f, "}}")
    }
}

/// A label may hold HTML, Markdown, icons and formulas, so all but words become entity codes.
fn mermaid_text(text: &str) -> impl Display {
    fmt::from_fn(move |f| {
        for (at, c) in text.char_indices() {
            let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
            let is_plain = match c {
                '_' | '-' => {
                    before.ends_with(char::is_alphanumeric)
                        && after.starts_with(char::is_alphanumeric)
                }
                // Mermaid finds a `direction` statement anywhere in a line, even within quotes.
                ' ' => !before.ends_with("direction"),
                _ => c.is_alphanumeric(),
            };
            if is_plain {
                f.write_char(c)?;
            } else {
                write!(f, "#{};", u32::from(c))?;
            }
        }
        Ok(())
    })
}

/// Within quotes, Graphviz still expands backslash sequences and HTML entities.
fn dot_text(text: &str) -> impl Display {
    fmt::from_fn(move |f| {
        text.chars().try_for_each(|c| match c {
            '"' | '\\' => write!(f, "\\{c}"),
            '&' => f.write_str("&amp;"),
            _ if c.is_control() => f.write_char(' '),
            _ => f.write_char(c),
        })
    })
}
