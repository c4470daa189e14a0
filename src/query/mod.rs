//! The query language, and the other reads of the graph.
//!
//! `run` has the whole path of a query. Its JSON is read and checked (`request`), its times are fixed (`moment`), and
//! a *plan* chooses where candidate rows come from: ids, a walk, an index or a label. A *scanner* fetches those in
//! batches, finds the version that the times show, and tests the filter. What passes goes to a page, a sort or an
//! aggregate.

mod aggregate;
mod changes;
mod commits;
mod compare;
mod context;
mod criteria;
mod cursor;
mod describe;
mod editions;
mod expand;
mod filter;
mod held;
mod history;
pub mod index;
mod moment;
mod page;
mod path;
mod plan;
mod render;
mod request;
mod resolve;
mod resume;
mod run;
mod scan;
pub mod search;
mod select;
mod syntax;
mod top;
mod walk;
mod written;

use telha_contracts::Reason;

pub use changes::Changes;
pub use commits::commits;
pub use compare::compare;
pub use context::{BATCH_ROWS, Context};
pub use describe::describe;
pub use held::HeldCursors;
pub use history::{history, record_at};
pub use moment::Moment;
pub use path::{split_path, write_step};
pub use plan::Plan;
pub use run::{query, snapshot};
pub use scan::{Collector, Ending, Place, Scanner};
pub use written::written;

use crate::error::{Error, Result};
use crate::json::{Json, canonicalize};
use crate::limits;

/// Whether reading this request is sure to be quick. Compiling a regular expression is not.
pub fn is_quick_to_read(text: &[u8]) -> bool {
    const QUICK_BYTES: usize = 32 << 10;
    // A backslash could spell the operator another way.
    text.len() <= QUICK_BYTES
        && !text.contains(&b'\\')
        && !(text.contains(&b'$') && text.windows(6).any(|window| window == b"$regex"))
}

/// Runs `answer` on the request's canonical JSON, and reports bad input as a bad query.
fn with_request<T>(text: &[u8], answer: impl FnOnce(Json<'_>) -> Result<T>) -> Result<T> {
    Error::check_limit("the size in bytes of the query", text.len(), limits::QUERY_BYTES)?;
    canonicalize(text, "the query", usize::MAX).and_then(|json| answer(Json(&json))).map_err(|error| {
        match error.reason() {
            Reason::InputInvalid => error.input_of(Reason::QueryInvalid).at_root(),
            _ => error,
        }
    })
}
