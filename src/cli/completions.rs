//! `telha completions`

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Arguments, print_line};
use crate::error::Result;

/// Print a script that completes commands and flags in a shell
#[derive(clap::Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "telha", &mut script);
        print_line(String::from_utf8_lossy(&script).trim_end())
    }
}
