//! What some steps and a policy mean for each record of a label.
//!
//! Versions are never changed, so a record is given a new shape by *restating* them: each is written again, edited,
//! with the span, source time, origin and provenance that it had. That is done for hidden versions too, since a read
//! at a source time can find any of them, and so can a withdrawal. They are restated oldest first, which keeps their
//! order and lets the work stop after any of them. A version that the steps leave as it is gets restated only if an
//! earlier one would otherwise come to hide it.
//!
//! The policy judges only the versions that show from now on, since the past cannot be expected to know it.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use telha_contracts::Reason;

use super::{Policies, Policy, Steps, Validator};
use crate::error::{Error, Result};
use crate::graph::walker::{self, Budget, LabelWalk, Walker};
use crate::graph::{Body, Gaps, Head, Hooks, Known, Origin, Position, Reader, State, Usage, Version};
use crate::jobs::{Completion, Running};
use crate::limits;
use crate::time::{SourceTime, Span, TxTime, ValidTime};

const STEPS_PER_REPORT: u64 = 32;
/// Of a longer history, this many of the last judged versions are tried before any is restated.
const TRIED_FIRST: usize = 16;
/// How many bytes of bodies a step may read for its share of a long history.
const LONG_STEP_BYTES: usize = 16 << 20;

pub struct Plan {
    pub policy: Policy,
    validator: Arc<Validator>,
    steps: Steps,
    policies: Policies,
}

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

impl Plan {
    pub fn new(policy: Policy, steps_json: &[u8], policies: Policies) -> Result<Self> {
        Ok(Self {
            validator: Arc::new(policy.compile()?),
            steps: Steps::parse(steps_json)?,
            policy,
            policies,
        })
    }

    /// A tally with the number of records that a walk has before it.
    pub(super) fn count(&self, walker: Walker<'_>, walk: LabelWalk) -> Result<Tally> {
        let mut tally = Tally::default();
        walker.read(walk, |snapshot, walk, budget| {
            walk.ids(&Reader::new(snapshot), &self.policy.label, budget, |_, _, _| {
                tally.total += 1;
                Ok(None)
            })
        })?;
        Ok(tally)
    }

    /// Reports what a migration would do, and writes no record. It fails if the quota would stop the migration.
    pub fn survey(&self, running: &Running, hooks: &Hooks, now: ValidTime) -> Result<Completion> {
        let walker = running.walker();
        let walk = LabelWalk::new(&walker.state()?);
        let mut survey = Survey { tally: self.count(walker, walk)?, ..Survey::default() };
        let mut steps = 0..;
        walker.repeat(walk, |walk| {
            if steps.next().is_some_and(|step| step % STEPS_PER_REPORT == 1) {
                let tally = survey.tally;
                running.write(move |_, job| {
                    job.stats_json = tally.to_json().to_string().into_bytes();
                    Ok(())
                })?;
            }
            let snapshot = walker.store.snapshot(walker.space)?;
            State::read(&*snapshot)?.check_clock(now.0)?;
            let reader = Reader::new(&*snapshot);
            let mut examiner = Examiner::new(self, &reader, now);
            walk.ids(&reader, &self.policy.label, &mut { Budget::STEP }, |head, first, budget| {
                survey.visit(&mut examiner, History::read(&reader, head)?, first, budget)
            })
        })?;
        walker.state()?.account.admit(hooks, Usage { records: 0, bytes: survey.added_bytes })?;
        let mut stats = survey.tally.to_json();
        stats["examples"] = survey.examples.into();
        Ok(Completion { stats_json: stats.to_string().into_bytes(), tx_time: None })
    }
}

/// What a dry run has found so far.
#[derive(Default)]
struct Survey {
    tally: Tally,
    examples: Vec<Value>,
    added_bytes: u64,
    /// What a migration would have staged of the record in hand, and its size.
    restated: Vec<Version>,
    restated_bytes: u64,
}

impl Survey {
    fn visit<'s>(
        &mut self,
        examiner: &mut Examiner<'_, 's>,
        mut history: History<'s>,
        first: u64,
        budget: &mut Budget,
    ) -> Result<Option<u64>> {
        history.restated = std::mem::take(&mut self.restated);
        if first == 0 {
            (history.restated, self.restated_bytes) = Default::default();
        }
        match examiner.examine(&history, first, budget)? {
            Ok((restated, next)) => {
                self.restated_bytes += restated.iter().map(|(_, body)| Usage::of_version(body)).sum::<u64>();
                self.restated = history.restated;
                self.restated.extend(restated.into_iter().map(|(version, _)| version));
                if next.is_some() {
                    return Ok(next);
                }
                self.tally.changed += u64::from(!self.restated.is_empty());
                self.added_bytes += self.restated_bytes;
            }
            Err(fault) => {
                self.tally.failing += 1;
                if self.examples.len() < limits::EXAMPLES_PER_REPORT {
                    let (id, pointer) = (history.head.id().text(), &fault.details().pointer);
                    self.examples.push(json!({"id": id, "pointer": pointer, "reason": fault.to_string()}));
                }
            }
        }
        self.tally.examined += 1;
        Ok(None)
    }
}

/// The times of one record's versions, oldest first.
pub(super) struct History<'s> {
    pub head: Head<'s>,
    published: Vec<Version>,
    /// What this migration has restated so far.
    pub restated: Vec<Version>,
}

/// Equal for a version and its restatements.
fn statement(version: &Version) -> (TxTime, Span, Option<SourceTime>, Origin) {
    (version.first_tx(), version.span, version.source_time, version.origin)
}

impl<'s> History<'s> {
    pub fn read(reader: &Reader<'_>, head: Head<'s>) -> Result<Self> {
        let mut published = reader.history(&head, Position::FIRST, TxTime::MAX, usize::MAX)?;
        let restated = published.split_off(published.partition_point(Version::is_published));
        Ok(Self { head, published, restated })
    }

    /// The number of the first version that came after `seen`, and after the last one that was restated.
    pub fn first_unexamined(&self, seen: TxTime) -> u64 {
        let last = self.restated.last().map(statement);
        let is_examined = |version: &Version| version.tx <= seen || Some(statement(version)) == last;
        self.published.iter().rposition(is_examined).map_or(0, |last| last as u64 + 1)
    }

    /// The versions from number `first` on, but for those that an earlier migration has restated. No read can find
    /// these any more, and with them each migration would double the history.
    fn standing(&self, first: u64) -> impl Iterator<Item = &Version> + Clone {
        let later = self.published.get(first as usize..).unwrap_or_default();
        let copies = later.iter().filter(|version| version.marks.first_tx.is_some());
        let last_copies = Arc::new(HashMap::from_iter(copies.map(|copy| (statement(copy), copy.number))));
        later
            .iter()
            .filter(move |one| last_copies.get(&statement(one)).is_none_or(|last| *last == one.number))
    }
}

/// Some of a record's versions, each with the body to restate it with, and the number of the next to examine unless
/// they were the last. Or else why the record is left as it is.
type Verdict = std::result::Result<(Vec<(Version, Vec<u8>)>, Option<u64>), Error>;

/// Applies a plan to the records of one snapshot. A dry run and a migration both ask it, so they agree.
pub(super) struct Examiner<'p, 's> {
    plan: &'p Plan,
    reader: &'p Reader<'s>,
    now: ValidTime,
    /// The policies of the records' other labels.
    others: HashMap<String, Option<Arc<Validator>>>,
}

impl<'p, 's> Examiner<'p, 's> {
    pub fn new(plan: &'p Plan, reader: &'p Reader<'s>, now: ValidTime) -> Self {
        Self { plan, reader, now, others: HashMap::default() }
    }

    /// Examines at least one version from number `first` on, and more while the budget lasts.
    pub fn examine(&mut self, history: &History<'s>, first: u64, budget: &mut Budget) -> Result<Verdict> {
        let (reader, head) = (self.reader, &history.head);
        let shown = reader.timeline(head, Span::starting(self.now), Known::LATEST)?;
        let mut judged = Vec::from_iter(shown.iter().map(|piece| piece.version.number));
        judged.sort_unstable();
        let is_judged = |version: &Version| judged.binary_search(&version.number).is_ok();
        if first == 0 && history.published.len() > TRIED_FIRST {
            let last = history.published.iter().rev().filter(|version| is_judged(version)).take(TRIED_FIRST);
            for (version, old) in last.clone().zip(walker::bodies(reader, last.map(|one| (head, one.number))))
            {
                if let Err(fault) = self.edit(version, &old?, true)? {
                    return Ok(Err(fault));
                }
            }
        }

        let has_steps = !self.plan.steps.is_empty();
        let versions = history.standing(first).filter(|version| has_steps || is_judged(version));
        let mut bodies = walker::bodies(reader, versions.clone().map(|version| (head, version.number)));
        let (mut restated, mut uncovered, mut laid_count) =
            (Vec::<(Version, _)>::new(), Gaps::new(Span::ALL), 0);
        let (share, mut read_bytes) = (walker::share_of_history(history.published.len()), 0);
        for (index, version) in versions.enumerate() {
            if budget.is_spent() && (index > share || read_bytes >= LONG_STEP_BYTES) {
                return Ok(Ok((restated, Some(version.number))));
            }
            let old = bodies.next().transpose()?.unwrap_or_default();
            budget.spend_versions(1, old.len());
            read_bytes += old.len();
            let new = match self.edit(version, &old, is_judged(version))? {
                Err(fault) => return Ok(Err(fault)),
                Ok(Some(new)) => new,
                Ok(None) => {
                    // Most versions of most records change, so what is covered is worked out only when it is asked.
                    let laid = history.restated.iter().chain(restated.iter().map(|(version, _)| version));
                    laid.skip(laid_count).for_each(|laid| uncovered.take(laid.span, drop));
                    laid_count = history.restated.len() + restated.len();
                    if uncovered.contain(version.span) {
                        continue;
                    }
                    old.into_owned()
                }
            };
            budget.spend_versions(1, new.len());
            restated.push((*version, new));
        }
        Ok(Ok((restated, None)))
    }

    /// A version's new body, if it changes. A fault counts only in a version that is judged.
    fn edit(&mut self, version: &Version, old: &[u8], is_judged: bool) -> Result<Result<Option<Vec<u8>>>> {
        let body = Body::decode(old)?;
        if version.deleted || !body.has_label(&self.plan.policy.label) {
            return Ok(Ok(None));
        }
        match self.apply_steps(body, is_judged) {
            Err(error) if !matches!(error.reason(), Reason::PolicyViolation | Reason::LimitExceeded) => {
                Err(error)
            }
            Err(_) if !is_judged => Ok(Ok(None)),
            edited => Ok(edited),
        }
    }

    fn apply_steps(&mut self, body: Body<'_>, is_judged: bool) -> Result<Option<Vec<u8>>> {
        let Plan { policy, validator, steps, policies } = self.plan;
        let Some(new) = steps.apply(&body.properties())? else {
            return if is_judged { validator.check(body.json()).map(|()| None) } else { Ok(None) };
        };
        for name in body.label_names().filter(|_| is_judged) {
            if name == policy.label {
                validator.check(new.json())?;
                continue;
            }
            if !self.others.contains_key(name) {
                let other = Policy::find(self.reader.snapshot, name)?;
                self.others
                    .insert(name.to_owned(), other.map(|other| policies.validator(&other)).transpose()?);
            }
            self.others[name].iter().try_for_each(|validator| validator.check(new.json()))?;
        }
        body.with_properties(&new).map(Some)
    }
}
