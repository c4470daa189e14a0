//! Round-robin between spaces. Each space that has work holds one place in the line, however much work that
//! is, so a flood from one tenant delays another by one turn at most.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::Space;

/// `W` is all the work that one space has waiting.
#[derive(Default)]
pub struct FairQueue<W> {
    work: HashMap<Space, W>,
    /// The spaces in `work`, next in turn first.
    line: VecDeque<Space>,
}

impl<W: Default> FairQueue<W> {
    /// The space's work. A space that has none joins the back of the line.
    pub fn join(&mut self, space: Space) -> &mut W {
        self.work.entry(space).or_insert_with(|| {
            self.line.push_back(space);
            W::default()
        })
    }

    pub fn get_mut(&mut self, space: Space) -> Option<&mut W> {
        self.work.get_mut(&space)
    }

    /// Takes out the first space that `may_go`, with all of its work. Those before it keep their places.
    pub fn take(&mut self, mut may_go: impl FnMut(Space, &W) -> bool) -> Option<(Space, W)> {
        let place = self.line.iter().position(|space| may_go(*space, &self.work[space]))?;
        self.work.remove_entry(&self.line.remove(place)?)
    }

    pub fn is_empty(&self) -> bool {
        self.line.is_empty()
    }
}
