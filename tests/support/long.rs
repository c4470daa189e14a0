//! Whether `tests/long` is running the tests.

pub fn is_long() -> bool {
    std::env::var_os("TELHA_TEST_LONG").is_some_and(|value| value == "1")
}

/// How often to repeat something, or how large to make it.
pub fn rounds(quick: usize, long: usize) -> usize {
    if is_long() { long } else { quick }
}
