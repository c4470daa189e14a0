//! Data too large for one value: a source's bytes and text, and the rows that wait to be published.
//!
//! A blob has numbered streams, and a stream is a run of compressed `chunks`, each under a key of its
//! own. So a blob is written in many short transactions and read with no snapshot held for long.
//!
//! A stream of `bytes` files each chunk under the offset at which it ends, and some of those chunks are `deltas` from
//! another blob. It is read through a `window`, and only erasure and salvage make `edits` to it. A stream of records
//! files them in numbered `pages`.

mod bytes;
mod chunks;
mod deltas;
mod edits;
mod pages;
mod window;

pub use bytes::Bytes;
pub(super) use chunks::unpack_chunk;
pub use chunks::{Blob, Chunk, Stream, WRITE_BYTES, in_writes, put_chunks};
pub use deltas::Reference;
pub use pages::{Page, Pager};
pub use window::{Reader, Window};
