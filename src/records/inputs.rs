//! Checks and encodes the writes of a request. This is most of a write's work, and needs no store.

use telha_contracts::v1::{
    self, DeleteRecordRequest, Interval, NamedVector, RecordInput, RelationshipStandalone,
    UpdateRecordRequest,
};

use crate::error::{Error, Result, quoted};
use crate::graph::vectors::Vectors;
use crate::graph::{
    Creation, Deletion, Draft, Expectation, Id, Listing, Update, Validity, Writes, distinct_labels,
};
use crate::json::{Bytes, Properties, increments, patch};
use crate::limits;
use crate::time::{self, SourceTime, Span, TxTime, ValidTime};

/// The lists of a batch. Each simpler request fills one.
#[derive(Default)]
pub struct Inputs<'a> {
    pub records: &'a [RecordInput],
    pub updates: &'a [UpdateRecordRequest],
    pub relationships: &'a [RelationshipStandalone],
    pub deletes: &'a [DeleteRecordRequest],
    pub expect: &'a [v1::Expectation],
    /// The request is one update or one delete, and no batch.
    pub is_single: bool,
}

impl Inputs<'_> {
    pub fn check(&self) -> Result<Writes> {
        let nested: usize = self.records.iter().map(|record| record.relationships.len()).sum();
        let count =
            self.records.len() + nested + self.updates.len() + self.relationships.len() + self.deletes.len();
        Error::check_limit("the number of writes", count, limits::WRITES_PER_CALL)?;
        Error::check_limit("the number of expectations", self.expect.len(), limits::WRITES_PER_CALL)?;
        self.refuse_inner_attributions()?;

        let mut writes = Writes { records: Vec::with_capacity(self.records.len()), ..Writes::default() };
        for (index, input) in self.expect.iter().enumerate() {
            let expectation = expectation(input, &mut writes.named_ids);
            writes.expectations.push(expectation.map_err(|error| Listing::In("expect", index).blame(error))?);
        }
        for (index, input) in self.records.iter().enumerate() {
            add_record(&mut writes, input, index)?;
        }
        for (index, input) in self.updates.iter().enumerate() {
            let (update, listing) =
                self.change("updates", index, &input.idempotency_key, || update(input))?;
            writes.named_ids.push(update.id);
            writes.updates.push((update, listing));
        }
        for (index, input) in self.relationships.iter().enumerate() {
            let listing = Listing::In("relationships", index);
            let draft = relationship(input, &mut writes.named_ids).map_err(|error| listing.blame(error))?;
            writes.relationships.push(Creation { draft, upsert: input.upsert, listing });
        }
        for (index, input) in self.deletes.iter().enumerate() {
            let (deletion, listing) =
                self.change("deletes", index, &input.idempotency_key, || deletion(input))?;
            writes.named_ids.push(deletion.id);
            writes.deletions.push((deletion, listing));
        }
        Ok(writes)
    }

    /// Puts `Label/key` in a message where the caller wrote that, in place of the UUID it stands for.
    pub fn name_ids(&self, error: Error) -> Error {
        let records = self.records.iter().flat_map(|record| {
            record.id.iter().chain(record.relationships.iter().map(|nested| &nested.target_id))
        });
        let relationships =
            self.relationships.iter().flat_map(|input| input.id.iter().chain([&input.from_id, &input.to_id]));
        let changes =
            self.updates.iter().map(|input| &input.id).chain(self.deletes.iter().map(|input| &input.id));
        let expected = self.expect.iter().map(|input| &input.id);
        let mut details = error.details().clone();
        for name in
            records.chain(relationships).chain(changes).chain(expected).filter(|name| name.contains('/'))
        {
            details.message = details.message.replace(&Id::named(name).text(), &quoted(name));
        }
        details.into()
    }

    fn refuse_inner_attributions(&self) -> Result<()> {
        let has_own = |actor: &str, reason: &str| !(self.is_single || actor.is_empty() && reason.is_empty());
        let update = self.updates.iter().position(|input| has_own(&input.actor, &input.reason));
        let delete = self.deletes.iter().position(|input| has_own(&input.actor, &input.reason));
        let listing = match (update, delete) {
            (Some(index), _) => Listing::In("updates", index),
            (None, Some(index)) => Listing::In("deletes", index),
            (None, None) => return Ok(()),
        };
        let error = Error::input("a write inside a batch cannot have an actor or a reason of its own");
        Err(listing.blame(error.guidance("Set the batch's instead.")))
    }

    fn change<T>(
        &self,
        list: &'static str,
        index: usize,
        idempotency_key: &str,
        check: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Listing)> {
        let listing = if self.is_single { Listing::Alone } else { Listing::In(list, index) };
        if !self.is_single && !idempotency_key.is_empty() {
            let error = Error::input("a write inside a batch cannot have an idempotency key of its own");
            return Err(listing.blame(error.guidance("Set the batch's key instead.")));
        }
        Ok((check().map_err(|error| listing.blame(error))?, listing))
    }
}

fn add_record(writes: &mut Writes, input: &RecordInput, index: usize) -> Result<()> {
    let listing = Listing::In("records", index);
    let draft = record(input, &mut writes.named_ids).map_err(|error| listing.blame(error))?;
    for (position, nested) in input.relationships.iter().enumerate() {
        let listing = Listing::Nested(index, position);
        let link = || {
            let (target, properties) = (Id::parse(&nested.target_id)?, properties(&nested.properties_json)?);
            let id = Id::of_link(&nested.r#type, draft.id, target);
            let link = Draft::relationship(id, &nested.r#type, [draft.id, target], &properties, &[])?;
            Ok((
                link.during(validity(&nested.valid_time)?.unwrap_or(draft.validity), draft.source_time),
                target,
            ))
        };
        let (link, target) = link().map_err(|error| listing.blame(error))?;
        writes.named_ids.extend([link.id, target]);
        writes.relationships.push(Creation { draft: link, upsert: true, listing });
    }
    writes.records.push(Creation { draft, upsert: input.upsert, listing });
    Ok(())
}

fn record(input: &RecordInput, named_ids: &mut Vec<Id>) -> Result<Draft> {
    let id = input.id.as_deref().map(Id::parse).transpose()?;
    named_ids.extend(id);
    let draft = Draft::record(
        id.unwrap_or_else(Id::generate),
        &input.labels,
        &properties(&input.properties_json)?,
        &[],
    )?
    .with_vectors(&vectors(&input.vectors)?);
    let source_time = source_time(input.source_record_time, input.source_record_time_before_epoch)?;
    Ok(draft.during(validity(&input.valid_time)?.unwrap_or_default(), source_time))
}

fn relationship(input: &RelationshipStandalone, named_ids: &mut Vec<Id>) -> Result<Draft> {
    let ends = [Id::parse(&input.from_id)?, Id::parse(&input.to_id)?];
    // An upsert must find what it replaces, so with no id it goes by its type and ends.
    let id = input
        .id
        .as_deref()
        .map(Id::parse)
        .transpose()?
        .or_else(|| input.upsert.then(|| Id::of_link(&input.r#type, ends[0], ends[1])));
    named_ids.extend(ends.into_iter().chain(id));
    let draft = Draft::relationship(
        id.unwrap_or_else(Id::generate),
        &input.r#type,
        ends,
        &properties(&input.properties_json)?,
        &[],
    )?;
    let source_time = source_time(input.source_record_time, input.source_record_time_before_epoch)?;
    Ok(draft.during(validity(&input.valid_time)?.unwrap_or_default(), source_time))
}

fn update(input: &UpdateRecordRequest) -> Result<Update> {
    if input.revive && (input.patch || input.valid_time.is_none()) {
        return Err(Error::input("revive needs a valid time and the whole record, not a patch"));
    }
    if (input.overwrite_later || !input.increments_json.is_empty()) && !input.patch {
        return Err(Error::input("only a patch takes overwrite_later or increments"));
    }
    let changes = properties(&input.properties_json)?;
    let update = Update {
        id: Id::parse(&input.id)?,
        labels: distinct_labels(&input.labels)?.map(str::to_owned).collect(),
        increments: amounts(&input.increments_json, &changes).map_err(|error| error.within("increments"))?,
        properties: changes,
        vectors: vectors(&input.vectors)?,
        validity: validity(&input.valid_time)?,
        source_time: source_time(input.source_record_time, input.source_record_time_before_epoch)?,
        expected_tx: expected_tx(input.expected_tx_time)?,
        patch: input.patch,
        overwrite_later: input.overwrite_later,
        revive: input.revive,
    };
    if update.patch {
        patch::refuse_operators(update.properties.json())?;
    }
    Ok(update)
}

fn amounts(json: &[u8], changes: &Properties) -> Result<Option<Properties>> {
    if json.is_empty() {
        return Ok(None);
    }
    let amounts = Properties::parse(json, Bytes::Plain)?;
    patch::refuse_operators(amounts.json())?;
    increments::check(amounts.json(), Some(changes.json()))?;
    Ok(Some(amounts).filter(|amounts| *amounts != Properties::default()))
}

fn expectation(input: &v1::Expectation, named_ids: &mut Vec<Id>) -> Result<Expectation> {
    let id = Id::parse(&input.id)?;
    named_ids.push(id);
    match (expected_tx(input.expected_tx_time)?, input.absent) {
        (Some(since), false) => Ok(Expectation::Unchanged(id, since)),
        (None, true) => Ok(Expectation::Absent(id)),
        _ => Err(Error::input("an expectation needs either expected_tx_time or absent")),
    }
}

fn deletion(input: &DeleteRecordRequest) -> Result<Deletion> {
    Ok(Deletion {
        id: Id::parse(&input.id)?,
        validity: validity(&input.valid_time)?.unwrap_or_default(),
        source_time: source_time(input.source_record_time, input.source_record_time_before_epoch)?,
        expected_tx: expected_tx(input.expected_tx_time)?,
    })
}

fn properties(json: &[u8]) -> Result<Properties> {
    Properties::parse(json, Bytes::Tagged)
}

fn vectors(vectors: &[NamedVector]) -> Result<Vectors> {
    Vectors::new(vectors.iter().map(|vector| (vector.name.as_str(), &vector.values[..])))
}

fn validity(interval: &Option<Interval>) -> Result<Option<Validity>> {
    let read = |interval: &Interval| match interval {
        Interval { start_at_commit: false, .. } => Span::from_wire(interval).map(Validity::from),
        Interval { start: 0, start_before_epoch: 0, end, end_before_epoch, .. } => Ok(Validity {
            start: None,
            end: time::optional_from_wire(*end, *end_before_epoch)?.map(ValidTime),
        }),
        _ => Err(Error::input("a start and start_at_commit are both set")),
    };
    interval.as_ref().map(read).transpose().map_err(|error| error.within("valid_time"))
}

fn source_time(since_epoch: Option<u64>, before_epoch: u64) -> Result<Option<SourceTime>> {
    let micros = time::optional_from_wire(since_epoch, before_epoch)
        .map_err(|error| error.within("source_record_time"))?;
    Ok(micros.map(SourceTime))
}

fn expected_tx(micros: Option<u64>) -> Result<Option<TxTime>> {
    Ok(time::optional_from_wire(micros, 0).map_err(|error| error.within("expected_tx_time"))?.map(TxTime))
}
