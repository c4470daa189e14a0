//! Whom a job is for.
//!
//! A job's kind is stored and shown as text. A job for workers has its trade in front, as in `ingest:csv` and
//! `sync:crm`. Any other kind, such as `publish`, is the server's own work.

use telha_contracts::Audience;

/// A sort of job that workers outside the server may lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trade {
    /// Reading a file of some format.
    Ingest,
    /// Asking a person a question.
    Clarify,
    /// One window of a connector.
    Sync,
}

impl Trade {
    /// `None` for the server's own work.
    pub fn of(kind: &str) -> Option<Self> {
        [Self::Ingest, Self::Clarify, Self::Sync].into_iter().find(|trade| kind.starts_with(trade.prefix()))
    }

    /// What a token of this audience may lease and report on.
    pub fn of_audience(audience: Audience) -> Option<Self> {
        match audience {
            Audience::Worker => Some(Self::Ingest),
            Audience::Clarify => Some(Self::Clarify),
            Audience::Connector => Some(Self::Sync),
            Audience::App | Audience::Read | Audience::Mcp | Audience::Admin | Audience::Operator => None,
        }
    }

    pub fn prefix(self) -> &'static str {
        match self {
            Self::Ingest => "ingest:",
            Self::Clarify => "clarify:",
            Self::Sync => "sync:",
        }
    }

    /// The kind for one format, topic or connector.
    pub fn kind(self, name: &str) -> String {
        [self.prefix(), name].concat()
    }
}
