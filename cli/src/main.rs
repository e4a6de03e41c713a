//! The `braidway` command.

fn main() {}
