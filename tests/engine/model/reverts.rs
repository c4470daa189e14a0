//! Reverts among the random writes.
//!
//! The model says what a revert must make reads answer, but not with which versions. It takes those from the store, holds
//! them to its own read rule, and goes on with them, so that all later writes and queries meet what reverts leave.

use std::collections::BTreeSet;

use telha::contracts::Reason;
use telha::contracts::v1::*;
use telha::graph::{Id, Position, Reader};
use telha::time::TxTime;

use super::timelines::{EVERYTHING, Entity, Known, Model, OPEN, Version, overlaps};
use super::{Run, generate, rows, until_known};

/// What a read of an entity alone gives.
fn shown(entity: &Entity, valid: i64, known: Known) -> Option<impl PartialEq + std::fmt::Debug> {
    entity.live(valid, known).map(|index| (entity.versions[index].says(), entity.versions[index].source_time))
}

/// Whether a later commit has written where the one at `tx` did.
fn is_overwritten(entity: &Entity, tx: i64) -> bool {
    let mut own = entity.versions.iter().filter(|version| version.tx == tx);
    own.any(|own| entity.versions.iter().any(|later| later.tx > tx && overlaps(later.span, own.span)))
}

/// As reads at the latest source time find it once a commit that nothing has overwritten is undone.
fn without(model: &Model, tx: i64) -> Model {
    let mut model = model.clone();
    model.entities.values_mut().for_each(|entity| entity.versions.retain(|version| version.tx != tx));
    model
}

impl Run {
    pub(super) async fn revert(&mut self) {
        let mut reach = if self.random.u8(..8) == 0 { usize::MAX } else { 8 };
        if self.random.bool() {
            for _ in 0..8 {
                let batch = generate::handover(&mut self.random);
                self.commit(batch).await;
            }
            reach = 4;
        }
        let recent = &self.model.commits[self.model.commits.len().saturating_sub(reach)..];
        let Some(&tx) = self.random.choice(recent) else { return };
        if self.random.u8(..4) == 0 { self.undo_all_after(tx).await } else { self.undo_one(tx).await }
    }

    async fn undo_all_after(&mut self, tx: i64) {
        let request = RevertRequest { to_tx_time: Some(tx as u64), ..Default::default() };
        if self.call_revert(request).await.unwrap() {
            self.model.met.insert("all since undone");
        }
        for (id, entity) in &self.model.entities {
            let dates = BTreeSet::from_iter(entity.versions.iter().map(Version::date));
            for valid in BTreeSet::from_iter(entity.bounds()) {
                for &date in &dates {
                    let [now, then] = [OPEN, tx].map(|tx| shown(entity, valid, (tx, date)));
                    assert_eq!(now, then, "seed {}: {id} at {valid} and {date}, back to {tx}", self.seed);
                }
            }
        }
    }

    async fn undo_one(&mut self, tx: i64) {
        let (before, case) = (self.model.clone(), format!("seed {}: undoing {tx}", self.seed));
        let outcome =
            self.call_revert(RevertRequest { tx_time: Some(tx as u64), ..Default::default() }).await;
        *self.seen.entry(format!("undoing: {:?}", outcome.map(drop))).or_default() += 1;
        let is_beneath_edits = before.entities.values().any(|entity| is_overwritten(entity, tx));
        if is_beneath_edits {
            let refusals = [Reason::StateConflict, Reason::UniqueViolation];
            assert!(outcome.err().is_none_or(|reason| refusals.contains(&reason)), "{case}: {outcome:?}");
        } else {
            let is_refused = before.is_unique && without(&before, tx).has_duplicates();
            assert_eq!(outcome.err(), is_refused.then_some(Reason::UniqueViolation), "{case}");
        }
        let Ok(has_written) = outcome else { return };
        let what = if is_beneath_edits { "one undone beneath later edits" } else { "one undone" };
        self.model.met.extend(has_written.then_some(what));
        assert!(!(self.model.is_unique && self.model.has_duplicates()), "{case}");

        // `reverts::one_commit` of the server's tests has the model of edits that are merged.
        for (id, old) in &before.entities {
            let new = &self.model.entities[id];
            for valid in BTreeSet::from_iter(new.bounds()) {
                let was_written =
                    old.answer(valid, (tx, OPEN)).is_some_and(|index| old.versions[index].tx == tx);
                let still_shows = old.answer(valid, EVERYTHING) == old.answer(valid, (tx, OPEN));
                let known = match (was_written, still_shows) {
                    (false, _) => EVERYTHING,
                    (true, true) => (tx - 1, OPEN),
                    (true, false) => continue,
                };
                assert_eq!(
                    shown(new, valid, EVERYTHING),
                    shown(old, valid, known),
                    "{case}: {id} at {valid}"
                );
            }
        }
    }

    /// Gives the model the versions that it wrote. False if it found nothing to undo.
    async fn call_revert(&mut self, request: RevertRequest) -> Result<bool, Reason> {
        let request =
            RevertRequest { confirm: true, idempotency_key: self.random.u64(..).to_string(), ..request };
        let reply = until_known(async || self.rig.engine.call(&self.rig.app, request.clone()).await).await;
        let Some(tx) = reply.map_err(|error| error.reason())?.tx_time else { return Ok(false) };
        self.model.commits.push(tx as i64);
        let space = self.rig.space().await;
        for (id, entity) in &mut self.model.entities {
            let stored = {
                let snapshot = self.stored.snapshot(space).unwrap();
                let reader = Reader::new(&*snapshot);
                let head = reader.head_of(Id::parse(id).unwrap()).unwrap().unwrap();
                reader.history(&head, Position::FIRST, TxTime::MAX, usize::MAX).unwrap()
            };
            if stored.len() == entity.versions.len() {
                continue;
            }
            let request = GetHistoryRequest { id: id.clone(), limit: 10_000, ..Default::default() };
            let page = self.rig.engine.call(&self.rig.app, request).await.unwrap();
            let versions = stored.iter().zip(rows(&page.versions, &page.relationship_versions));
            for (version, mut row) in versions.skip(entity.versions.len()) {
                let labels = row.get("type").map_or(row["labels"].clone(), |name| vec![name.clone()].into());
                entity.versions.push(Version {
                    tx: tx as i64,
                    span: (version.span.start.0, version.span.end.0),
                    source_time: version.source_time.map(|time| time.0),
                    deleted: version.deleted,
                    labels: serde_json::from_value(labels).unwrap(),
                    properties: row["properties"].take(),
                    is_upsert: false,
                    is_echo: version.marks.is_echo,
                    first_tx: version.marks.first_tx.map(|tx| tx.0),
                    is_retraction: version.marks.is_retraction,
                });
            }
        }
        Ok(true)
    }
}
