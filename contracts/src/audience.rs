use std::fmt;
use std::str::FromStr;

/// The role a token is signed for. It decides which methods the token opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Audience {
    /// An application that reads and writes one tenant's records.
    App,
    /// Whoever reads one tenant, on any surface, and may change nothing.
    Read,
    /// An agent that reaches one tenant over MCP.
    Mcp,
    /// Whoever manages one tenant's indexes and policies.
    Admin,
    /// An ingestion worker, serving every tenant.
    Worker,
    /// A worker that carries clarifying questions, serving every tenant.
    Clarify,
    /// A named connector that feeds one tenant.
    Connector,
    /// Whoever runs the server.
    Operator,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected one of: {}", Audience::ALL.map(Audience::as_str).join(", "))]
pub struct UnknownAudience;

impl Audience {
    pub const ALL: [Self; 8] = [
        Self::App,
        Self::Read,
        Self::Mcp,
        Self::Admin,
        Self::Worker,
        Self::Clarify,
        Self::Connector,
        Self::Operator,
    ];

    /// As it is written in a token's `aud`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::App => "app",
            Self::Read => "read",
            Self::Mcp => "mcp",
            Self::Admin => "admin",
            Self::Worker => "worker",
            Self::Clarify => "clarify",
            Self::Connector => "connector",
            Self::Operator => "operator",
        }
    }
}

impl FromStr for Audience {
    type Err = UnknownAudience;

    fn from_str(text: &str) -> Result<Self, UnknownAudience> {
        Self::ALL.into_iter().find(|audience| audience.as_str() == text).ok_or(UnknownAudience)
    }
}

impl fmt::Display for Audience {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}
