//! The versions that turn one list of statements into another.
//!
//! A statement that is to go gets a *retraction*: a deletion with its span and its date, which hides it at every source
//! time at which it showed, and takes it out of the stack. That also hides what lies beneath. So the retractions are
//! written first, and then the wanted statements are restated in order, from the lowest that is hidden or missing.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::past::{Layers, Past, is_same_statement};
use crate::error::Result;
use crate::graph::stack::{self, Statement};
use crate::graph::{Canvas, Marks, Version};

/// Both lists are as [`counting`](super::past::counting) gives them.
pub fn difference(past: &Past<'_, '_>, current: &[Version], wanted: &[Version]) -> Result<Vec<Version>> {
    let (in_current, in_wanted) = (Layers::positions(current), Layers::positions(wanted));
    let mut versions = Vec::new();
    for old in current {
        for span in in_wanted.gaps(old) {
            let mut retraction = Statement::new(*old, None).over(span).retraction().version;
            retraction.marks.is_echo = old.marks.is_echo;
            versions.push(retraction);
        }
    }
    // Of two versions with the same times a migration repeats the later, which must not be an echo's.
    versions.sort_by_key(|retraction| !retraction.marks.is_echo);
    let has_sources = past.history.iter().any(|version| version.origin.source().is_some());
    let are_hidden = hidden_by(&versions, wanted, has_sources);

    // Where something has been restated, and the position of the highest statement that stays.
    let (mut written, mut staying) = (Canvas::default(), Canvas::default());
    for (version, is_hidden) in wanted.iter().zip(are_hidden) {
        let parts = Vec::from_iter(in_current.within(version));
        let mut stays = !is_hidden
            && !written.touches(version.span)
            && stack::fill(version.span, parts.iter().map(|(span, _)| *span));
        for &(span, position) in &parts {
            stays = stays
                && staying.within(span).all(|(_, beneath)| beneath < position)
                && is_same_statement(&current[position], version)
                && past.are_alike(&current[position], version)?;
        }
        if stays {
            parts.into_iter().for_each(|(span, position)| staying.paint(span, position));
            continue;
        }
        written.paint(version.span, ());
        // The removal of a release makes new statements for the later ones.
        let marks = match version.tx == past.now() && !version.marks.is_restatement {
            true => version.marks,
            false => Marks { is_restored: true, ..version.marks_of_restatement() },
        };
        versions.push(Version { marks, ..*version });
    }
    Ok(versions)
}

/// Which statements must be restated to show through the retractions. For each writer that is all down to one that is
/// dated no later, which is enough even if another writer's versions are erased afterwards.
fn hidden_by(retractions: &[Version], wanted: &[Version], has_sources: bool) -> Vec<bool> {
    let (mut latest_first, mut earliest_dates) = (retractions.to_vec(), Canvas::default());
    latest_first.sort_by_key(|retraction| Reverse(retraction.recorded_at()));
    latest_first
        .iter()
        .for_each(|retraction| earliest_dates.paint(retraction.span, retraction.recorded_at()));
    let (mut by_writer, mut are_hidden) = (HashMap::default(), vec![false; wanted.len()]);
    for (version, is_hidden) in wanted.iter().zip(&mut are_hidden).rev() {
        if version.marks.is_echo {
            *is_hidden = earliest_dates.touches(version.span);
            continue;
        }
        let hidden = by_writer.entry(version.origin.source()).or_insert_with(|| earliest_dates.clone());
        *is_hidden = hidden.touches(version.span);
        // A patch is erased with the source whose row it carries on.
        if version.origin.source().is_some() || !has_sources {
            let covered = hidden.within(version.span).filter(|(_, date)| version.recorded_at() <= *date);
            Vec::from_iter(covered).into_iter().for_each(|(span, _)| hidden.erase(span));
        }
    }
    are_hidden
}
