//! What some of a source's statements about one id add up to.

use super::before::Scope;
use crate::graph::Canvas;
use crate::graph::stack::Statement;
use crate::time::{SourceTime, Span, ValidTime};

#[derive(Clone, Default)]
pub struct Claimed<'b> {
    /// The statement that holds in each span.
    pub parts: Canvas<Statement<'b>>,
    /// The last date on which a release ended the claim by leaving the id out.
    left_at: Option<ValidTime>,
}

impl<'b> Claimed<'b> {
    pub fn of<'s>(statements: impl IntoIterator<Item = &'s Statement<'b>>) -> Self
    where
        'b: 's,
    {
        let mut claimed = Self::default();
        statements.into_iter().for_each(|statement| claimed.add(std::slice::from_ref(statement)));
        claimed
    }

    pub fn add(&mut self, statements: &[Statement<'b>]) {
        for statement in statements {
            let span = statement.span();
            if !statement.is_withdrawal() {
                self.parts.paint(span, *statement);
                continue;
            }
            self.parts.erase(span);
            if span.start.0 == statement.version.recorded_at().0 {
                self.left_at = Some(span.start);
            }
        }
    }

    /// Earliest first.
    pub fn all(&self) -> impl Iterator<Item = Statement<'b>> {
        self.parts.within(Span::ALL).map(|(span, part)| part.over(span))
    }

    /// The parts that a release with this scope speaks of, earliest first.
    pub fn within(&self, scope: Scope) -> impl Iterator<Item = Statement<'b>> {
        let parts = self.parts.within(Span::starting(scope.from));
        parts.filter_map(move |(span, part)| Some(part.over(span.intersect(scope.over(&part.version))?)))
    }

    pub fn last(&self) -> Option<Statement<'b>> {
        self.parts.last_by(ValidTime::MAX).map(|(span, part)| part.over(span))
    }

    /// Whether its last part ends because the id left the file.
    pub fn has_left(&self) -> bool {
        self.last().is_some_and(|last| Some(last.span().end) == self.left_at)
    }
}

/// Of statements in order of date.
pub fn layer_at<'s, 'b>(statements: &'s [Statement<'b>], date: SourceTime) -> &'s [Statement<'b>] {
    let from_then = &statements[statements.partition_point(|one| one.version.recorded_at() < date)..];
    &from_then[..from_then.partition_point(|one| one.version.recorded_at() == date)]
}
