//! How many threads can run at once.

use std::sync::LazyLock;

/// At least one. It is asked once, since finding it out reads several files.
pub fn count() -> usize {
    static COUNT: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *COUNT
}
