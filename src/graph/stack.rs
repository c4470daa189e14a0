//! Keeping an id's history in order of date, when writes do not arrive in that order.
//!
//! The read rule takes the last version written. For dates to decide, the versions must therefore lie in order of
//! date, and since none is ever changed, one that belongs lower down is put there by writing it and then *restating*
//! all that lay above it. This file works out what to write. It reads and writes nothing itself.
//!
//! The *stack* of an id is the list of [`Statement`]s that still count, bottom first:
//!
//! - One writer's versions with one date form a *layer*. Within a layer the later version wins, so a restatement
//!   takes the place of its original. A *retraction* takes part of a layer away.
//! - A source's *claim* is what its statements add up to. A *withdrawal* ends the claim from its date on. Its body is
//!   a copy of what the other writers' claims then show, so that a read needs no second rule.
//! - A direct write with no source time is a *correction*. Its date does not place it: it lies directly beneath
//!   whatever has overridden it, or else on top. So no backfill hides it.

use std::num::NonZeroU64;

use foldhash::HashMap;

use super::{Canvas, Gaps, Marks, Origin, Version};
use crate::time::{SourceTime, Span, TxTime, ValidTime};

/// A place in a stack: by date, and then by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(SourceTime, TxTime);

impl Rank {
    const TOP: Self = Self(SourceTime::MAX, TxTime::MAX);

    fn of(version: &Version) -> Self {
        if version.is_correction() { Self::TOP } else { Self(version.recorded_at(), version.first_tx()) }
    }
}

/// A version, or the part of one that its layer has left showing.
#[derive(Clone, Copy, Debug)]
pub struct Statement<'b> {
    /// With the span of that part. Its number is that of the stored version whose body it has.
    pub version: Version,
    /// Its body, if that is not stored yet.
    pub given: Option<&'b [u8]>,
    pub rank: Rank,
    /// For a new statement: it overrides the corrections made by this time, unless they correct something later.
    /// For a retraction: the statement beneath says the same, and takes over what the retracted one had overridden.
    pub overrides: Option<TxTime>,
}

impl<'b> Statement<'b> {
    pub fn new(version: Version, given: Option<&'b [u8]>) -> Self {
        Self { version, given, rank: Rank::of(&version), overrides: None }
    }

    pub fn span(&self) -> Span {
        self.version.span
    }

    #[must_use]
    pub fn over(self, span: Span) -> Self {
        Self { version: Version { span, ..self.version }, ..self }
    }

    pub fn is_withdrawal(&self) -> bool {
        matches!(self.version.origin, Origin::Withdrawal(_))
    }

    /// What takes a statement out of its layer.
    #[must_use]
    pub fn retraction(self) -> Self {
        let origin = self.version.origin.source().map_or(Origin::Direct, Origin::Withdrawal);
        let marks =
            Marks { is_retraction: true, first_tx: Some(self.version.first_tx()), ..Marks::default() };
        Self { version: Version { deleted: true, origin, marks, ..self.version }, ..self }
    }

    fn restatement(self) -> Self {
        Self { version: Version { marks: self.version.marks_of_restatement(), ..self.version }, ..self }
    }
}

/// What each layer's later versions have left uncovered.
#[derive(Default)]
struct Layers(HashMap<(Option<NonZeroU64>, SourceTime), Gaps>);

impl Layers {
    fn take(&mut self, version: &Version, showing: impl FnMut(Span)) {
        let layer = self.0.entry((version.origin.source(), version.recorded_at()));
        layer.or_insert_with(|| Gaps::new(Span::ALL)).take(version.span, showing);
    }
}

/// The stack of an id whose versions are `history`, newest first.
///
/// Format 1 wrote in order of arrival. A statement that lies beneath an earlier-dated one is ranked with that one, so
/// that restating keeps their order.
pub fn standing<'v>(history: impl IntoIterator<Item = &'v Version>) -> Vec<Statement<'static>> {
    let (mut layers, mut ceilings, mut stack) = (Layers::default(), Canvas::<Rank>::default(), Vec::new());
    for version in history.into_iter().filter(|version| !version.marks.is_echo) {
        let whole = Statement::new(*version, None);
        layers.take(version, |span| {
            if version.marks.is_retraction {
                return;
            }
            if version.is_correction() {
                let mut on_top = Gaps::new(span);
                for (span, rank) in ceilings.within(span) {
                    on_top.take(span, drop);
                    stack.push(Statement { rank, ..whole.over(span) });
                }
                stack.extend(on_top.iter().map(|span| whole.over(span)));
            } else {
                let rank = ceilings.within(span).fold(whole.rank, |rank, (_, above)| rank.min(above));
                ceilings.paint(span, rank);
                stack.push(Statement { rank, ..whole.over(span) });
            }
        });
    }
    stack.reverse();
    stack.sort_by_key(|statement| statement.rank);
    stack
}

/// Every writer's claim, as it stands at some height of a stack.
#[derive(Default)]
pub struct Claims {
    height: usize,
    /// The position of the statement that holds in each span. Corrections count as a writer of their own.
    by_writer: HashMap<(Option<NonZeroU64>, bool), Canvas<usize>>,
}

impl Claims {
    /// Takes in the statements that it has not seen. `stack` must begin with those that it has.
    pub fn rise(&mut self, stack: &[Statement<'_>]) -> &Self {
        for (position, statement) in stack.iter().enumerate().skip(self.height) {
            let version = &statement.version;
            let claim = self.by_writer.entry((version.origin.source(), version.is_correction())).or_default();
            match version.origin {
                _ if version.marks.is_echo => {}
                Origin::Withdrawal(_) => claim.erase(version.span),
                _ => claim.paint(version.span, position),
            }
        }
        self.height = stack.len();
        self
    }

    /// The parts of all claims within `window`, be they hidden or not, each with its statement's position.
    pub fn all(&self, window: Span) -> impl Iterator<Item = (Span, usize)> {
        self.by_writer.values().flat_map(move |claim| claim.within(window))
    }

    /// The highest of the claims that count, earliest first.
    pub fn shown(&self, window: Span, counts: impl Fn(usize) -> bool) -> Vec<(Span, usize)> {
        let mut claims = Vec::from_iter(self.all(window).filter(|(_, position)| counts(*position)));
        claims.sort_unstable_by_key(|(_, position)| std::cmp::Reverse(*position));
        let (mut gaps, mut shown) = (Gaps::new(window), Vec::new());
        for (span, position) in claims {
            gaps.take(span, |span| shown.push((span, position)));
        }
        shown.sort_unstable();
        shown
    }
}

/// The versions to append, in order, so that reads answer as if some edits had always had their place in the stack.
#[derive(Default)]
pub struct Rewrite<'b> {
    pub versions: Vec<Statement<'b>>,
    /// An overriding edit has covered a direct write.
    pub has_overridden: bool,
}

/// A statement of the new stack, and whether it is an edit.
type Placed<'b> = (Statement<'b>, bool);

impl<'b> Rewrite<'b> {
    /// `edits` are new statements, and retractions by one source. Of those with equal ranks, the later wins.
    pub fn plan(stack: &[Statement<'b>], edits: &[Statement<'b>]) -> Self {
        let (retractions, edits): (Vec<_>, Vec<_>) =
            edits.iter().partition(|edit| edit.version.marks.is_retraction);
        let has_direct = stack.iter().any(|statement| statement.version.origin == Origin::Direct);
        let (stack, is_edit): (Vec<_>, Vec<_>) = merge(stack, &edits, &retractions).into_iter().unzip();
        let is_uncovered = uncovered(&stack, &retractions);

        // A retraction is stored as a deletion. It goes first, and what should show through it is restated.
        let mut rewrite = Self { versions: retractions, has_overridden: false };
        let (mut claims, mut written, mut covered) = (Claims::default(), Canvas::default(), None);
        for (height, statement) in stack.iter().enumerate() {
            let (span, beneath) = (statement.span(), &stack[..height]);
            if statement.version.marks.is_echo {
                // It is left out wherever anything would have to be restated for its sake.
                let covered = covered.get_or_insert_with(|| {
                    let mut covered = Canvas::default();
                    let old = stack.iter().zip(&is_edit).skip(height).filter(|(_, is_edit)| !**is_edit);
                    old.for_each(|(above, _)| covered.paint(above.span(), ()));
                    covered
                });
                rewrite.echo(*statement, claims.rise(beneath), beneath, covered);
                continue;
            }
            if !(is_edit[height] || is_uncovered[height] || written.touches(span)) {
                continue;
            }
            written.paint(span, ());
            if has_direct && statement.overrides.is_some() {
                let shown = claims.rise(beneath).shown(span, |_| true);
                rewrite.has_overridden |=
                    shown.iter().any(|(_, at)| stack[*at].version.origin == Origin::Direct);
            }
            let statement = if is_edit[height] { *statement } else { statement.restatement() };
            match statement.is_withdrawal() {
                true => rewrite.withdraw(statement, claims.rise(&stack[..=height]), beneath),
                false => rewrite.versions.push(statement),
            }
        }
        rewrite
    }

    pub(super) fn withdraw(&mut self, withdrawal: Statement<'b>, claims: &Claims, beneath: &[Statement<'b>]) {
        let (span, is_known) = (withdrawal.span(), |at: usize| {
            let version = &beneath[at].version;
            !version.is_correction() && version.recorded_at() <= withdrawal.version.recorded_at()
        });
        self.versions.extend(show_through(withdrawal, claims.shown(span, is_known), beneath));
        // A correction that the source had overridden shows again. It goes on top, where no backfill can hide it.
        let later = claims.shown(span, |_| true).into_iter().filter(|(_, at)| !is_known(*at));
        self.versions.extend(later.map(|(span, at)| beneath[at].over(span).restatement()));
    }

    /// Writes an echo over each run of several statements in which its own source shows.
    fn echo(
        &mut self,
        echo: Statement<'b>,
        claims: &Claims,
        beneath: &[Statement<'b>],
        covered: &Canvas<()>,
    ) {
        let mut free = Gaps::new(echo.span());
        covered.within(echo.span()).for_each(|(span, ())| free.take(span, drop));
        for window in free.iter() {
            let mut shown = claims.shown(window, |_| true);
            shown.retain(|(_, at)| beneath[*at].version.origin == echo.version.origin);
            for run in shown.chunk_by(|left, right| left.0.end == right.0.start) {
                if let [(first, _), .., (last, _)] = run {
                    self.versions.push(echo.over(Span { start: first.start, end: last.end }));
                }
            }
        }
    }
}

/// The versions that store a withdrawal: a copy of each claim that it uncovers, and a deletion where there is none.
pub fn show_through<'b>(
    withdrawal: Statement<'b>,
    shown: Vec<(Span, usize)>,
    stack: &[Statement<'b>],
) -> Vec<Statement<'b>> {
    let part = |span, deleted, body: &Statement<'b>| Statement {
        version: Version { span, deleted, number: body.version.number, ..withdrawal.version },
        given: body.given,
        ..withdrawal
    };
    let (mut gaps, mut parts) = (Gaps::new(withdrawal.span()), Vec::new());
    for (span, at) in shown {
        gaps.take(span, drop);
        parts.push(part(span, stack[at].version.deleted, &stack[at]));
    }
    parts.extend(gaps.iter().map(|span| part(span, true, &withdrawal)));
    parts
}

/// The stack with the edits in their places, less what they replace or retract in their own layers.
fn merge<'b>(
    stack: &[Statement<'b>],
    edits: &[Statement<'b>],
    retractions: &[Statement<'b>],
) -> Vec<Placed<'b>> {
    let (mut layers, mut merged) = (Layers::default(), Vec::with_capacity(stack.len() + edits.len()));
    for edit in edits.iter().chain(retractions).filter(|edit| !edit.version.marks.is_echo) {
        layers.take(&edit.version, drop);
    }
    for statement in stack {
        match layers.0.get_mut(&(statement.version.origin.source(), statement.version.recorded_at())) {
            Some(layer) => layer.take(statement.span(), |span| merged.push((statement.over(span), false))),
            None => merged.push((*statement, false)),
        }
    }
    merged.extend(edits.iter().map(|edit| (*edit, true)));
    merged.sort_by_key(|(statement, _)| statement.rank);
    if stack.iter().any(|statement| statement.version.is_correction()) {
        sink_corrections(merged, retractions)
    } else {
        merged
    }
}

/// Moves each correction, or part of one, beneath the statement that overrides it from now on.
fn sink_corrections<'b>(stack: Vec<Placed<'b>>, retractions: &[Statement<'b>]) -> Vec<Placed<'b>> {
    let heirs = heirs(&stack, retractions);
    let (mut tops, mut moved) = (Canvas::<usize>::default(), Vec::with_capacity(stack.len()));
    for (height, &(statement, is_edit)) in stack.iter().enumerate() {
        let (span, mut staying) = (statement.span(), Gaps::new(statement.span()));
        if statement.version.is_correction() {
            let overrides =
                |top: usize| stack[top].0.overrides.is_some_and(|by| statement.version.first_tx() <= by);
            let inherited =
                heirs.within(span).filter(|(_, (heir, rank))| *heir < height && statement.rank <= *rank);
            let inherited = inherited.map(|(span, (heir, _))| (span, heir));
            for (span, above) in inherited.chain(tops.within(span).filter(|(_, top)| overrides(*top))) {
                staying.take(span, |span| moved.push(((above, false), (statement.over(span), is_edit))));
            }
        } else if !statement.version.marks.is_echo {
            tops.paint(statement.span(), height);
        }
        moved.extend(staying.iter().map(|span| ((height, true), (statement.over(span), is_edit))));
    }
    moved.sort_by_key(|(place, _)| *place);
    moved.into_iter().map(|(_, placed)| placed).collect()
}

/// Where a retraction hands on what was overridden: the height of its source's statement beneath, and its own rank.
fn heirs(stack: &[Placed<'_>], retractions: &[Statement<'_>]) -> Canvas<(usize, Rank)> {
    let (mut handed_on, mut heirs) = (Canvas::default(), Canvas::default());
    retractions
        .iter()
        .filter(|one| one.overrides.is_some())
        .for_each(|one| handed_on.paint(one.span(), one.rank));
    let source = retractions.first().and_then(|retraction| retraction.version.origin.source());
    for (height, (statement, _)) in stack.iter().enumerate() {
        if statement.version.origin.source() != source || statement.version.marks.is_echo {
            continue;
        }
        for (span, rank) in handed_on.within(statement.span()).filter(|(_, rank)| statement.rank < *rank) {
            if statement.is_withdrawal() { heirs.erase(span) } else { heirs.paint(span, (height, rank)) }
        }
    }
    heirs
}

/// Which statements must be restated to show through the retractions. That is all down to one by the same source,
/// which is enough even if another writer's versions are erased later.
fn uncovered(stack: &[Statement<'_>], retractions: &[Statement<'_>]) -> Vec<bool> {
    let mut is_uncovered = vec![false; stack.len()];
    let Some(earliest) = retractions.iter().map(|one| one.version).min_by_key(Version::recorded_at) else {
        return is_uncovered;
    };
    let mut hidden = Canvas::default();
    retractions.iter().for_each(|retraction| hidden.paint(retraction.span(), ()));
    for (Statement { version, .. }, is_uncovered) in stack.iter().zip(&mut is_uncovered).rev() {
        *is_uncovered = hidden.touches(version.span);
        let is_own = version.origin.source() == earliest.origin.source() && !version.marks.is_echo;
        if is_own && version.recorded_at() <= earliest.recorded_at() {
            hidden.erase(version.span);
        }
    }
    is_uncovered
}

/// Whether `parts`, earliest first and within `span`, leave none of it out.
pub fn fill(span: Span, parts: impl IntoIterator<Item = Span>) -> bool {
    let next = |reached: ValidTime, part: Span| (part.start == reached).then_some(part.end);
    parts.into_iter().try_fold(span.start, next) == Some(span.end)
}
