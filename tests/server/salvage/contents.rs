//! What a stopped store holds, and the test of a salvaged one against it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value;
use telha::graph::{Body, Kind, Known, Label, Position, Reader, Slot, State, Version};
use telha::store::{LmdbStore, Snapshot, Space, Store};
use telha::time::{SourceTime, Span};

/// The tenants of the fixture.
const TENANTS: [(Space, &str); 2] = [(Space(1), "default"), (Space(2), "other")];

#[derive(Debug, PartialEq)]
struct History {
    slot: Slot,
    /// The label that it was first written under.
    label: String,
    /// The published versions, each with its body and the values of its vectors.
    versions: Vec<(Version, Vec<u8>, Vec<Vec<u8>>)>,
}

struct Tenant {
    state: State,
    histories: BTreeMap<String, History>,
}

pub struct Contents(Vec<Tenant>);

fn read_tenant(snapshot: &dyn Snapshot) -> Tenant {
    let (reader, mut histories) = (Reader::new(snapshot), BTreeMap::new());
    for kind in [Kind::Record, Kind::Relationship] {
        let labels: BTreeMap<_, _> =
            Label::list(snapshot, kind).map(Result::unwrap).map(|(name, label)| (label.id, name)).collect();
        let mut members = reader.members(kind, None, kind.slots());
        while let Some(head) = members.next_head().unwrap() {
            let read = |version: Version| {
                let body = reader.bodies([(&head, version.number)]).unwrap().remove(0).into_owned();
                let digests = Body::decode(&body).unwrap().vectors().map(|(_, digest)| (head.slot, digest));
                let vectors =
                    reader.vectors(digests).unwrap().into_iter().map(|values| values.unwrap().into());
                let vectors = vectors.collect();
                (version, body, vectors)
            };
            let versions = reader.history(&head, Position::FIRST, Known::LATEST.tx, usize::MAX).unwrap();
            let (slot, label) = (head.slot, labels.get(&head.slot.home()).cloned().unwrap_or_default());
            histories.insert(
                head.id().text(),
                History { slot, label, versions: versions.into_iter().map(read).collect() },
            );
        }
    }
    Tenant { state: State::peek(snapshot).unwrap(), histories }
}

/// The read rule, said again: the properties that show at a valid time.
fn answer(history: &History, known: Known, valid: Span) -> Option<&[u8]> {
    let shows = |version: &Version| known.includes(version) && version.span.overlaps(valid);
    let (version, body, _) = history.versions.iter().rfind(|(version, ..)| shows(version))?;
    (!version.deleted).then(|| Body::decode(body).unwrap().json().0)
}

impl Contents {
    pub fn of(directory: &Path) -> Self {
        let store = LmdbStore::open(directory).unwrap();
        Self(TENANTS.iter().map(|(space, _)| read_tenant(&*store.snapshot(*space).unwrap())).collect())
    }

    pub fn next_slots(&self) -> Vec<u64> {
        self.0.iter().map(|tenant| tenant.state.next_slot).collect()
    }

    /// Every id that `losses` leaves out is exactly as it was. One that it names gives its old answer or none, at
    /// every time. Nothing has appeared, and no counter has gone back. Gives how many ids have changed.
    #[track_caller]
    pub fn check_salvaged(&self, salvaged: &Self, losses: &[Value], context: &str) -> usize {
        let mut changed = 0;
        for ((before, after), (_, tenant)) in self.0.iter().zip(&salvaged.0).zip(TENANTS) {
            let is_own = |loss: &&Value| {
                let owner = loss["tenantId"].as_str().unwrap();
                owner == tenant || owner.is_empty() || owner.starts_with("salvaged-")
            };
            let own = || losses.iter().filter(is_own);
            let named = BTreeSet::from_iter(own().map(|loss| loss["id"].as_str().unwrap()));
            let has = |kind: &str, name: &str| own().any(|loss| loss["kind"] == kind && loss["name"] == name);
            let may_have_vanished = own().any(|loss| loss["kind"] == "tenant" && loss["tenantId"] == "");
            if has("commits", "") || may_have_vanished && after.histories.is_empty() {
                continue;
            }
            for (id, old) in &before.histories {
                let new = after.histories.get(id);
                if new.is_some_and(|new| (new.slot, &new.versions) == (old.slot, &old.versions)) {
                    continue;
                }
                changed += 1;
                let is_label_lost =
                    has("ids", "") && !after.histories.values().any(|new| new.label == old.label);
                let is_listed =
                    named.contains(&**id) || new.is_none() && (has("ids", &old.label) || is_label_lost);
                assert!(is_listed, "{context}: {id} of {} changed unlisted: {losses:#?}", old.label);
                let Some(new) = new else { continue };
                let versions = || old.versions.iter().map(|(version, ..)| version);
                let sources = versions().filter_map(|version| version.source_time).chain([SourceTime::MAX]);
                let txs = BTreeSet::from_iter(versions().map(|version| version.tx).chain([Known::LATEST.tx]));
                let valids = BTreeSet::from_iter(versions().map(|version| version.span.start));
                for known in sources.flat_map(|source| txs.iter().map(move |tx| Known { tx: *tx, source })) {
                    for valid in valids.iter().copied().map(Span::instant) {
                        let given = answer(new, known, valid);
                        assert!(
                            given.is_none() || given == answer(old, known, valid),
                            "{context}: {id} at {known:?}"
                        );
                    }
                }
            }
            assert!(after.histories.keys().all(|id| before.histories.contains_key(id)), "{context}");
            assert!(after.state.last_tx >= before.state.last_tx, "{context}");
            assert!(after.state.next_slot >= before.state.next_slot || has("quota", ""), "{context}");
        }
        changed
    }
}
