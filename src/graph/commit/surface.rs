//! The timeline of the versions that one commit has added to one id.
//!
//! A call may write one id thousands of times, and each write must see those before it. Keeping their timeline up to date
//! spares each a pass over all of them.

use crate::graph::Canvas;
use crate::time::Span;

#[derive(Default)]
pub struct Surface {
    /// Each version's position among those added.
    positions: Canvas<usize>,
    count: usize,
}

impl Surface {
    /// How many versions it has taken.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Lays the next version over the others.
    pub fn cover(&mut self, span: Span) {
        self.positions.paint(span, self.count);
        self.count += 1;
    }

    /// The positions, ascending, of the versions that show in `window` or next to it. Those next to it
    /// bound the effective spans of the rest.
    pub fn near(&self, window: Span) -> Vec<usize> {
        let mut positions =
            Vec::from_iter(self.positions.last_by(window.start).map(|(_, position)| position));
        for (span, position) in self.positions.after(window.start) {
            positions.push(position);
            if span.start >= window.end {
                break;
            }
        }
        positions.sort_unstable();
        positions.dedup();
        positions
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::ValidTime;

    #[test]
    fn it_gives_what_shows_in_a_window_and_its_two_neighbours() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut span = || {
            let start = random.i64(0..200);
            Span { start: ValidTime(start), end: ValidTime(start + random.i64(1..12)) }
        };
        let (mut surface, mut tops) = (Surface::default(), [None; 220]);
        for position in 0..2_000 {
            let (written, window) = (span(), span());
            surface.cover(written);
            tops[written.start.0 as usize..written.end.0 as usize].fill(Some(position));

            let (start, end) = (window.start.0 as usize, window.end.0 as usize);
            // A piece that reaches into the window is not its neighbour.
            let before = (0..start).rev().skip_while(|at| tops[*at] == tops[start]).find_map(|at| tops[at]);
            let after = tops[end..].iter().skip_while(|top| **top == tops[end - 1]).find_map(|top| *top);
            let mut expected =
                Vec::from_iter(tops[start..end].iter().chain([&before, &after]).flatten().copied());
            expected.sort_unstable();
            expected.dedup();
            assert_eq!(surface.near(window), expected, "{window:?}");
        }
    }
}
