//! Each parser is fed damaged copies of good input, and its answers are held against another source of truth.
//! `TELHA_TEST_LONG=1` goes on from the same seeds for far longer.

mod files;
mod json;
mod queries;
mod storage;
mod submissions;
mod tokens;

/// Shows that a test's inputs fell on both sides, so that neither half of its check was idle.
#[derive(Default, Debug)]
struct Tally {
    accepted: usize,
    refused: usize,
}

impl Tally {
    fn count<T, E>(&mut self, outcome: Result<T, E>) -> Result<T, E> {
        *(if outcome.is_ok() { &mut self.accepted } else { &mut self.refused }) += 1;
        outcome
    }

    #[track_caller]
    fn assert_mixed(&self) {
        println!("{self:?}");
        assert!(self.accepted.min(self.refused) * 100 > self.accepted + self.refused, "{self:?}");
    }
}
