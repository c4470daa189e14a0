//! The one error type above the store. Its [`Reason`] decides the status and the exit code.

use std::fmt::Display;

use telha_contracts::Reason;
use telha_contracts::headers::{QUOTA_CURRENT, QUOTA_DIMENSION, QUOTA_LIMIT};
use telha_contracts::token::TokenError;

use crate::limits::ERROR_TEXT_BYTES;
use crate::store::StoreError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Boxed so that a `Result` stays small on hot paths.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
pub struct Details {
    pub reason: Reason,
    /// For [`Reason::Internal`] this is the cause: it is logged, never sent.
    pub message: String,
    /// A JSON pointer to the fault, when it lies inside a request's JSON.
    pub pointer: Option<String>,
    /// What the user can do about it.
    pub guidance: Option<String>,
    pub quota: Option<Breach>,
    /// Never sent.
    pub signal: Option<Signal>,
}

/// Why work stopped, when that is for the server itself to act on and no fault of anybody's. It travels as an
/// error, so that `?` carries it out to whoever started the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Signal {
    /// The read starts again on the pool.
    #[error("the read is too large for a connection's thread")]
    NeedsPool,
    /// The job goes back in line, and that does not count as an attempt.
    #[error("other work of this tenant must finish first")]
    MustWait,
}

/// The quota that refused a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Breach {
    pub dimension: String,
    pub current: u64,
    pub limit: u64,
}

impl Breach {
    pub fn trailers(&self) -> [(&'static str, String); 3] {
        [
            (QUOTA_DIMENSION, self.dimension.clone()),
            (QUOTA_CURRENT, self.current.to_string()),
            (QUOTA_LIMIT, self.limit.to_string()),
        ]
    }

    pub fn from_trailers<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let number = |name| get(name)?.parse().ok();
        Some(Self {
            dimension: get(QUOTA_DIMENSION)?.into(),
            current: number(QUOTA_CURRENT)?,
            limit: number(QUOTA_LIMIT)?,
        })
    }
}

impl Error {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details { reason, message, pointer: None, guidance: None, quota: None, signal: None }))
    }

    pub fn input(message: impl Into<String>) -> Self {
        Self::new(Reason::InputInvalid, message)
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(Reason::Internal, cause.to_string())
    }

    /// Takes what `catch_unwind` caught.
    pub fn panicked(panic: &(dyn std::any::Any + Send)) -> Self {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Self::internal(format_args!("panicked: {}", text.unwrap_or("no message")))
    }

    pub fn shutting_down() -> Self {
        Self::new(Reason::ShuttingDown, "the server is shutting down")
    }

    /// Refuses a destructive call that did not set `confirm`. The message says what it would do.
    pub fn unconfirmed(message: impl Into<String>) -> Self {
        Self::new(Reason::ConfirmationRequired, message).guidance("Set confirm to go ahead.")
    }

    /// A refusal that gives both the value and the limit.
    pub fn limit(what: &str, value: impl Display, limit: impl Display) -> Self {
        Self::new(Reason::LimitExceeded, format!("{what} is {value}; the limit is {limit}"))
    }

    pub fn quota(dimension: &str, current: u64, limit: u64, message: String) -> Self {
        let mut error = Self::new(Reason::QuotaExceeded, message);
        error.0.quota = Some(Breach { dimension: dimension.into(), current, limit });
        error
    }

    /// Passes `value` if it is within `limit`.
    pub fn check_limit(what: &str, value: usize, limit: usize) -> Result<()> {
        if value > limit { Err(Self::limit(what, value, limit)) } else { Ok(()) }
    }

    /// Puts one more step in front of the pointer, as the error leaves a JSON member or element.
    #[must_use]
    pub fn under(mut self, step: impl Display) -> Self {
        let step = step.to_string().replace('~', "~0").replace('/', "~1");
        self.0.pointer = Some(format!("/{step}{}", self.0.pointer.as_deref().unwrap_or("")));
        self
    }

    /// Puts a whole pointer in front of the error's own.
    #[must_use]
    pub fn at(mut self, pointer: &str) -> Self {
        self.0.pointer.get_or_insert_default().insert_str(0, pointer);
        self
    }

    /// Points at the whole JSON text, unless the error already points inside it.
    #[must_use]
    pub fn at_root(mut self) -> Self {
        self.0.pointer.get_or_insert_default();
        self
    }

    /// Names the part of the request that failed, in front of the message.
    #[must_use]
    pub fn within(mut self, place: impl Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    #[must_use]
    pub fn guidance(mut self, guidance: impl Into<String>) -> Self {
        self.0.guidance = Some(guidance.into());
        self
    }

    /// Gives a plain input error the reason of the grammar it was found in.
    #[must_use]
    pub fn input_of(mut self, reason: Reason) -> Self {
        if self.0.reason == Reason::InputInvalid {
            self.0.reason = reason;
        }
        self
    }

    pub fn reason(&self) -> Reason {
        self.0.reason
    }

    pub fn is(&self, signal: Signal) -> bool {
        self.0.signal == Some(signal)
    }

    /// Whether one tenant's data is damaged or being restored. Work for several tenants goes on with the others.
    pub fn is_unreadable_tenant(&self) -> bool {
        matches!(self.reason(), Reason::DataDamaged | Reason::StateConflict)
    }

    /// Whether one of the tenant's own rules refused a commit.
    pub fn is_against_a_rule(&self) -> bool {
        matches!(self.reason(), Reason::QuotaExceeded | Reason::PolicyViolation | Reason::UniqueViolation)
    }

    pub fn details(&self) -> &Details {
        &self.0
    }
}

impl From<Details> for Error {
    fn from(details: Details) -> Self {
        Self(Box::new(details))
    }
}

impl From<Signal> for Error {
    #[cold]
    fn from(signal: Signal) -> Self {
        // What a client is told if nobody acts on it.
        let reason = match signal {
            Signal::NeedsPool => Reason::Internal,
            Signal::MustWait => Reason::Overloaded,
        };
        let mut error = Self::new(reason, signal.to_string());
        error.0.signal = Some(signal);
        error
    }
}

impl From<TokenError> for Error {
    fn from(error: TokenError) -> Self {
        Self::input(error.to_string())
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let reason = match error {
            StoreError::DiskFull => Reason::DiskFull,
            StoreError::Closed => Reason::ShuttingDown,
            StoreError::Unavailable(_) | StoreError::OutcomeUnknown | StoreError::Replaced => {
                Reason::StoreUnavailable
            }
            StoreError::Restoring => {
                return Self::new(Reason::StateConflict, error.to_string())
                    .guidance("Let `telha restore` finish, run it again, or give it up with --abandon.");
            }
            StoreError::Damaged(_) => Reason::DataDamaged,
            StoreError::KeyLength(_) | StoreError::Panicked => Reason::Internal,
        };
        Self::new(reason, error.to_string())
    }
}

/// Cuts a message or guidance to the length that may be sent.
pub fn shortened(text: &str) -> String {
    if text.len() <= ERROR_TEXT_BYTES {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(ERROR_TEXT_BYTES - '…'.len_utf8())])
}

/// Quotes a user's text for a message: escaped, and cut so that messages stay short.
pub fn quoted(text: &str) -> String {
    const SHOWN_CHARACTERS: usize = 80;
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((cut, _)) => format!("{:?}…", &text[..cut]),
        None => format!("{text:?}"),
    }
}
