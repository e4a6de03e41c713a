//! Draws the latest results of all benches.

fn main() -> anyhow::Result<()> {
    println!("{}", braidway_benches::chart::draw()?.display());
    Ok(())
}
