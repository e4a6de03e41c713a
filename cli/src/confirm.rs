//! Asking before data is removed.

use std::io::{self, IsTerminal, Write};

use crate::failure::Failure;
use crate::output;

/// The option of a command that removes data.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct Confirm {
    /// Do not ask
    #[arg(long, short)]
    pub(crate) yes: bool,
}

impl Confirm {
    /// Says what will be removed, and fails unless the operator agrees.
    pub(crate) fn ask(self, consequences: &str) -> Result<(), Failure> {
        output::note(consequences);
        if self.yes {
            return Ok(());
        }
        // Nobody may agree to what they have not seen, and a pipe's content is no answer.
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            return Err(Failure::new(
                "there is no terminal to ask on, so nothing was changed; give --yes to go ahead",
            ));
        }
        let mut answer = String::new();
        let asked = write!(io::stderr(), "Go ahead? [y/N] ");
        let answered = asked.and_then(|()| io::stdin().read_line(&mut answer));
        match (answered, &*answer.trim().to_lowercase()) {
            (Ok(_), "y" | "yes") => Ok(()),
            _ => Err(Failure::new("not confirmed, so nothing was changed")),
        }
    }
}
