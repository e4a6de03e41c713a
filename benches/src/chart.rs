//! One picture of all the results.
//!
//! Each bar grows from 1, where we equal the peer, on a logarithmic scale. The picture brings its
//! own background, so that it can be read on any page.

use std::fmt::{self, Write};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::report::Results;
use crate::row::Comparison;

const BENCHES: [&str; 5] = ["jobs", "loads", "streams", "stages", "edges"];

const WIDTH: f64 = 900.0;
const LINE: f64 = 22.0;
const MARGIN: f64 = 20.0;
const TOP: f64 = 100.0;
/// Where the scale begins and ends.
const PLOT: (f64, f64) = (170.0, 520.0);

const STYLE: &str = "
svg { font: 13px system-ui, 'Segoe UI', Helvetica, Arial, sans-serif }
text { fill: #1f2328 } .page { fill: #fff } .quiet { fill: #59636e } .strong { font-weight: 600 }
.grid { stroke: #d8dee4 } .par { stroke: #59636e } .target { stroke: #1f2328; stroke-width: 2.5 }
.met { fill: #5b9bd5 } .free { fill: #afb8c1 } .hatch { stroke: #bc4c00; stroke-width: 3 }
.missed { fill: url(#hatch); stroke: #bc4c00 } .miss { fill: #bc4c00; font-weight: 600 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117 } .quiet { fill: #9198a1 }
  .grid { stroke: #30363d } .par { stroke: #9198a1 } .target { stroke: #e6edf3 }
  .met { fill: #3b7dc4 } .free { fill: #59636e }
  .hatch, .missed { stroke: #f0883e } .miss { fill: #f0883e }
}
";

/// A row that has a ratio.
struct Bar {
    name: String,
    ratio: f64,
    result: Comparison,
}

/// Draws the results in `target/bench` as `docs/performance.svg`, and gives that path.
pub fn draw() -> Result<PathBuf> {
    let svg = chart(&crate::folder()?)?;
    let file = crate::root().join("docs/performance.svg");
    fs::write(&file, svg).with_context(|| format!("write {}", file.display()))?;
    Ok(file)
}

fn chart(folder: &Path) -> Result<String> {
    let mut benches = Vec::new();
    for bench in BENCHES {
        let rows = Results::new(folder, bench).read()?.into_iter();
        let bar = |(name, result): (String, Comparison)| {
            let ratio = result.ratio?;
            Some(Bar {
                name,
                ratio,
                result,
            })
        };
        let mut bars = Vec::from_iter(rows.filter_map(bar));
        bars.sort_by(|a, b| {
            let untargeted = |bar: &Bar| bar.result.target.is_none();
            (untargeted(a).cmp(&untargeted(b))).then(b.ratio.total_cmp(&a.ratio))
        });
        if !bars.is_empty() {
            benches.push((bench, bars));
        }
    }
    ensure!(
        !benches.is_empty(),
        "{} holds no results; run scripts/bench first",
        folder.display()
    );

    let bars = benches.iter().flat_map(|(_, bars)| bars);
    let ratios = bars.flat_map(|bar| [bar.ratio, bar.result.target.unwrap_or(1.0)]);
    let powers = ratios.fold((-1, 1), |(low, high), ratio| {
        let power = ratio.log2();
        (low.min(power.floor() as i32), high.max(power.ceil() as i32))
    });
    let mut canvas = Canvas {
        svg: String::new(),
        powers,
    };
    canvas.page(&benches)?;
    Ok(canvas.svg)
}

struct Canvas {
    svg: String,
    /// The powers of two at the ends of the scale.
    powers: (i32, i32),
}

impl Canvas {
    fn page(&mut self, benches: &[(&str, Vec<Bar>)]) -> fmt::Result {
        let lines: f64 = benches
            .iter()
            .map(|(_, bars)| bars.len() as f64 + 1.5)
            .sum();
        let height = TOP + lines * LINE;
        let title = "Braidway against the best peer of each benchmark";
        writeln!(
            self.svg,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">
<title>{title}</title>
<style>{STYLE}</style>
<pattern id="hatch" width="5" height="5" patternUnits="userSpaceOnUse" patternTransform="rotate(45)"><path class="hatch" d="M0 0V5"/></pattern>
<rect class="page" width="100%" height="100%" rx="6"/>"#
        )?;
        self.text("strong", "start", MARGIN, 24.0, title)?;
        self.legend(50.0)?;
        for power in self.powers.0..=self.powers.1 {
            let (x, class) = (
                self.x(2f64.powi(power)),
                if power == 0 { "par" } else { "grid" },
            );
            let fraction = if power < 0 { "1/" } else { "" };
            let label = format!("{fraction}{}", 2f64.powi(power.abs()));
            self.text("quiet", "middle", x, TOP - 16.0, &label)?;
            self.upright(class, x, TOP - 6.0, height - LINE + 4.0)?;
        }
        self.text("quiet", "end", PLOT.1 + 65.0, TOP - 16.0, "ratio")?;
        self.text("quiet", "start", PLOT.1 + 80.0, TOP - 16.0, "target")?;
        self.text("quiet", "start", PLOT.1 + 175.0, TOP - 16.0, "against")?;

        let mut y = TOP + LINE / 4.0;
        for (bench, bars) in benches {
            self.text("strong", "start", MARGIN, y, bench)?;
            for bar in bars {
                y += LINE;
                self.row(bar, y)?;
            }
            y += LINE * 1.5;
        }
        writeln!(self.svg, "</svg>")
    }

    fn legend(&mut self, y: f64) -> fmt::Result {
        let mut x = MARGIN;
        for (class, label) in [("met", "met"), ("missed", "missed"), ("free", "no target")] {
            self.bar(class, x, x + 20.0, y)?;
            self.text("quiet", "start", x + 26.0, y, label)?;
            x += 50.0 + 7.0 * label.len() as f64;
        }
        self.upright("target", x, y - 9.0, y + 9.0)?;
        self.text("quiet", "start", x + 8.0, y, "target")?;
        let scale = "Above 1, Braidway is better. The scale is logarithmic.";
        self.text("quiet", "end", WIDTH - MARGIN, y, scale)
    }

    fn row(
        &mut self,
        Bar {
            name,
            ratio,
            result,
        }: &Bar,
        y: f64,
    ) -> fmt::Result {
        self.text("", "start", MARGIN + 10.0, y, name)?;
        let class = match result.target {
            Some(_) if result.missed() => "missed",
            Some(_) => "met",
            None => "free",
        };
        self.bar(class, self.x(ratio.min(1.0)), self.x(ratio.max(1.0)), y)?;
        self.text("strong", "end", PLOT.1 + 65.0, y, &format!("{ratio:.2}"))?;
        if let Some(target) = result.target {
            self.upright("target", self.x(target), y - 9.0, y + 9.0)?;
            let (class, label) = match result.missed() {
                true => ("miss", format!("{target} missed")),
                false => ("quiet", target.to_string()),
            };
            self.text(class, "start", PLOT.1 + 80.0, y, &label)?;
        }
        let peer = result.peer_name.as_deref().unwrap_or_default();
        self.text("quiet", "start", PLOT.1 + 175.0, y, peer)
    }

    fn x(&self, ratio: f64) -> f64 {
        let (low, high) = (f64::from(self.powers.0), f64::from(self.powers.1));
        PLOT.0 + (PLOT.1 - PLOT.0) * (ratio.log2() - low) / (high - low)
    }

    fn bar(&mut self, class: &str, left: f64, right: f64, y: f64) -> fmt::Result {
        let (top, width) = (y - 6.0, (right - left).max(1.0));
        writeln!(
            self.svg,
            r#"<rect class="{class}" x="{left:.1}" y="{top}" width="{width:.1}" height="12"/>"#
        )
    }

    fn upright(&mut self, class: &str, x: f64, top: f64, bottom: f64) -> fmt::Result {
        writeln!(
            self.svg,
            r#"<path class="{class}" d="M{x:.1} {top}V{bottom}"/>"#
        )
    }

    /// `y` is the middle of the line.
    fn text(&mut self, class: &str, anchor: &str, x: f64, y: f64, text: &str) -> fmt::Result {
        let (y, text) = (y + 4.5, text.replace('&', "&amp;").replace('<', "&lt;"));
        writeln!(
            self.svg,
            r#"<text class="{class}" text-anchor="{anchor}" x="{x:.1}" y="{y}">{text}</text>"#
        )
    }
}
