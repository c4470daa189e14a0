//! What some steps and a policy mean for each record of a label.
//!
//! The steps apply to every effective span, so that a query about any valid time finds the new shape.
//! The policy judges only the spans that have not ended, since the past cannot be expected to know it.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use telha_contracts::Reason;

use super::{Policies, Policy, Steps, Validator};
use crate::error::{Error, Result};
use crate::graph::{Body, Head, Kind, Known, Label, Origin, Piece, Position, Reader, Slot, State};
use crate::jobs::{Completion, Running};
use crate::limits;
use crate::store::Store;
use crate::time::{Span, ValidTime};

const BODIES_AT_ONCE: usize = 64;
/// A step of a migration holds up the tenant's other writes, so it is kept to a few milliseconds.
pub(super) const VERSIONS_PER_STEP: u64 = 1_000;
const BYTES_PER_STEP: usize = 1 << 20;
const STEPS_PER_REPORT: u64 = 32;

pub struct Plan {
    pub policy: Policy,
    validator: Arc<Validator>,
    steps: Steps,
    policies: Policies,
}

/// The spans of a record that change, each with its new body; or why the record is left as it is.
pub(super) type Verdict = std::result::Result<Vec<(Piece, Vec<u8>)>, Error>;

/// The policies of the records' other labels, as one snapshot has them.
pub(super) type Others = HashMap<String, Option<Arc<Validator>>>;

/// How far a job has come, in records.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub total: u64,
    pub examined: u64,
    pub changed: u64,
    pub failing: u64,
}

impl Tally {
    pub fn to_json(self) -> Value {
        json!({"total": self.total, "examined": self.examined, "changed": self.changed, "failing": self.failing})
    }
}

/// A walk over the records that a label had when the walk began.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Walk {
    pub next: Option<Slot>,
    first_new_counter: u64,
}

impl Walk {
    pub fn new(state: &State) -> Self {
        Self { next: Some(Slot(0)), first_new_counter: state.next_slot }
    }

    /// The next step's worth.
    pub fn take<'s>(&mut self, reader: &Reader<'s>, label: &str) -> Result<Vec<Head<'s>>> {
        let (mut heads, mut versions, mut bytes) = (Vec::new(), 0, 0);
        let label = Label::read(reader.snapshot, Kind::Record, label)?;
        let (Some(from), Some(label)) = (self.next.take(), label) else { return Ok(heads) };
        reader.each_older_member(label.id, from, self.first_new_counter, |head| {
            if versions >= VERSIONS_PER_STEP || bytes >= BYTES_PER_STEP {
                self.next = Some(head.slot);
                return Ok(false);
            }
            (versions, bytes) = (versions + head.count, bytes + head.size_bytes());
            heads.push(head);
            Ok(true)
        })?;
        Ok(heads)
    }

    /// How many records it has before it.
    pub fn count(mut self, store: &dyn Store, running: &Running, label: &str) -> Result<u64> {
        let mut count = 0;
        while self.next.is_some() {
            running.interrupt.check()?;
            count += self.take(&Reader::new(&*store.snapshot(running.space())?), label)?.len() as u64;
        }
        Ok(count)
    }
}

impl Plan {
    pub fn new(policy: Policy, steps_json: &[u8], policies: Policies) -> Result<Self> {
        Ok(Self {
            validator: Arc::new(policy.compile()?),
            steps: Steps::parse(steps_json)?,
            policy,
            policies,
        })
    }

    /// Looks at the published versions only, so a record can be examined any number of times.
    pub(super) fn examine<'s>(
        &self,
        reader: &Reader<'s>,
        head: &Head<'s>,
        now: ValidTime,
        others: &mut Others,
    ) -> Result<Verdict> {
        let visible = reader.timeline(head, Span::ALL, Known::LATEST)?;
        let mut judged = Vec::from_iter(
            visible.iter().filter(|piece| piece.span.end > now).map(|piece| piece.version.number),
        );
        judged.sort_unstable();
        let layers = layers(reader, head, &visible)?;
        let (mut restated, mut has_changed) = (Vec::new(), false);
        for pieces in layers.as_ref().unwrap_or(&visible).chunks(BODIES_AT_ONCE) {
            let bodies = reader.bodies(pieces.iter().map(|piece| (head, piece.version.number)))?;
            for (piece, old) in pieces.iter().zip(&bodies) {
                let (body, is_judged) =
                    (Body::decode(old)?, judged.binary_search(&piece.version.number).is_ok());
                let is_concerned = !piece.version.deleted && body.has_label(&self.policy.label);
                let new = match is_concerned.then(|| self.restate(reader, body, is_judged, others)) {
                    Some(Ok(new)) => new,
                    Some(Err(error))
                        if !matches!(error.reason(), Reason::PolicyViolation | Reason::LimitExceeded) =>
                    {
                        return Err(error);
                    }
                    Some(Err(fault)) if is_judged => return Ok(Err(fault)),
                    Some(Err(_)) | None => None,
                };
                has_changed |= new.is_some();
                // Layers keep their order only if all are written again.
                let body = new.or_else(|| layers.is_some().then(|| old.to_vec()));
                restated.extend(body.map(|body| (*piece, body)));
            }
        }
        Ok(Ok(if has_changed { restated } else { Vec::new() }))
    }

    fn restate(
        &self,
        reader: &Reader<'_>,
        body: Body<'_>,
        is_judged: bool,
        others: &mut Others,
    ) -> Result<Option<Vec<u8>>> {
        let Some(new) = self.steps.apply(&body.properties())? else {
            return if is_judged { self.validator.check(body.json()).map(|()| None) } else { Ok(None) };
        };
        for name in body.label_names().filter(|_| is_judged) {
            if name == self.policy.label {
                self.validator.check(new.json())?;
                continue;
            }
            if !others.contains_key(name) {
                let policy = Policy::find(reader.snapshot, name)?;
                others.insert(
                    name.to_owned(),
                    policy.map(|policy| self.policies.validator(&policy)).transpose()?,
                );
            }
            others[name].iter().try_for_each(|validator| validator.check(new.json()))?;
        }
        body.with_properties(&new).map(Some)
    }

    /// Reports what a migration would do, and writes no record.
    pub fn survey(&self, store: &dyn Store, running: &Running, now: ValidTime) -> Result<Completion> {
        let mut walk = Walk::new(&State::read(&*store.snapshot(running.space())?)?);
        let mut tally = Tally { total: walk.count(store, running, &self.policy.label)?, ..Tally::default() };
        let (mut examples, mut steps) = (Vec::new(), 0..);
        while walk.next.is_some() {
            running.interrupt.check()?;
            if steps.next().is_some_and(|step| step % STEPS_PER_REPORT == 1) {
                running.write(move |_, job| {
                    job.stats_json = tally.to_json().to_string().into_bytes();
                    Ok(())
                })?;
            }
            let snapshot = store.snapshot(running.space())?;
            State::read(&*snapshot)?.check_clock(now.0)?;
            let (reader, mut others) = (Reader::new(&*snapshot), Others::default());
            for head in walk.take(&reader, &self.policy.label)? {
                tally.examined += 1;
                match self.examine(&reader, &head, now, &mut others)? {
                    Ok(changes) => tally.changed += u64::from(!changes.is_empty()),
                    Err(fault) => {
                        tally.failing += 1;
                        if examples.len() < limits::EXAMPLES_PER_REPORT {
                            let (id, pointer) = (head.id().text(), &fault.details().pointer);
                            examples.push(json!({"id": id, "pointer": pointer, "reason": fault.to_string()}));
                        }
                    }
                }
            }
        }
        let mut stats = tally.to_json();
        stats["examples"] = examples.into();
        Ok(Completion { stats_json: stats.to_string().into_bytes(), tx_time: None })
    }
}

/// For a record with several writers: what each says, from the bottom up. A hidden layer matters, since a source's
/// next version is compared with what it said, and a withdrawal shows what lay beneath.
///
/// `None` also if a hidden one has a source time: written again, it would hide later versions at that time.
fn layers(reader: &Reader<'_>, head: &Head<'_>, visible: &[Piece]) -> Result<Option<Vec<Piece>>> {
    if head.count == 1 {
        return Ok(None);
    }
    let history = reader.history(head, Position::FIRST, Known::LATEST.tx, usize::MAX)?;
    if history.windows(2).all(|pair| pair[0].origin.source() == pair[1].origin.source()) {
        return Ok(None);
    }
    let mut layers = Piece::all_standing(history.iter().rev());
    let is_hidden =
        |layer: &Piece| Piece::within(visible, layer.span).any(|top| top.version != layer.version);
    if layers.iter().any(|layer| layer.version.source_time.is_some() && is_hidden(layer)) {
        return Ok(None);
    }
    layers.extend(visible.iter().filter(|top| matches!(top.version.origin, Origin::Withdrawal(_))));
    layers.sort_by_key(|layer| layer.version.number);
    Ok(Some(layers))
}
