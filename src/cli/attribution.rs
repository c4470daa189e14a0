//! The flags that say who makes a commit, and why.

use std::{env, fs};

#[derive(clap::Args)]
pub struct ActorFlag {
    /// Who does this, for the log [default: your login]
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
}

#[derive(clap::Args)]
pub struct AttributionFlags {
    #[command(flatten)]
    actor: ActorFlag,
    /// Why, for the log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl ActorFlag {
    /// Empty if the user has no name.
    pub fn name(&self) -> String {
        self.actor.clone().or_else(login).unwrap_or_default()
    }
}

impl AttributionFlags {
    pub fn actor(&self) -> String {
        self.actor.name()
    }

    pub fn reason(&self) -> String {
        self.reason.clone().unwrap_or_default()
    }

    /// For a request that may have its own: a flag takes their place, and the login does not.
    pub fn lay_over(&self, actor: &mut String, reason: &mut String) {
        if self.actor.actor.is_some() || actor.is_empty() {
            *actor = self.actor();
        }
        self.reason.iter().for_each(|given| reason.clone_from(given));
    }
}

/// Services and containers often set neither variable.
fn login() -> Option<String> {
    let named =
        ["USER", "LOGNAME"].into_iter().filter_map(|name| env::var(name).ok()).find(|name| !name.is_empty());
    named.or_else(|| {
        let (user, accounts) =
            (rustix::process::getuid().as_raw().to_string(), fs::read_to_string("/etc/passwd").ok()?);
        let account = accounts.lines().find(|line| line.split(':').nth(2) == Some(&user))?;
        account.split(':').next().map(str::to_owned)
    })
}
