//! JSON as Telha keeps it.
//!
//! Text is checked once, on the way in, and rewritten in canonical form: sorted keys, no spaces, one
//! spelling for each string and number. From then on it is read in place through [`Json`], so filters
//! build no tree and stored bytes go straight into responses.

mod canonical;
pub(crate) mod fields;
pub mod forms;
pub mod increments;
mod instant;
mod non_finite;
mod number;
mod order;
pub mod patch;
mod properties;
pub(crate) mod stream;
mod view;

pub use canonical::{canonicalize, write_string};
pub use non_finite::with_nulls;
pub use number::{Number, NumberFault, scaled, write_decimal};
pub use order::{SORT_KEY_FORMAT, have_equal_members, rank, write_sort_key};
pub use properties::{Bytes, Properties, PropertiesBuilder};
pub use view::{Json, Kind, pair_members, string_length};
