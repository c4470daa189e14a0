//! What the client knows about particular requests: where their keys and cursors go.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};
use telha_contracts::Rpc;
use telha_contracts::v1::*;

use super::Client;
use crate::error::{Error, Result};

/// A write that takes an idempotency key.
pub trait Keyed: Rpc + Clone {
    fn idempotency_key(&mut self) -> &mut String;
}

macro_rules! keyed {
    ($($request:ty),+) => {$(
        impl Keyed for $request {
            fn idempotency_key(&mut self) -> &mut String {
                &mut self.idempotency_key
            }
        }
    )+};
}

keyed!(CreateRecordsRequest, UpdateRecordRequest, DeleteRecordRequest, BatchWriteRequest, RevertRequest);

/// A read whose answer comes in pages.
pub trait Paged: Rpc + Clone {
    /// The request for the page after `page`, unless that is the last.
    fn following(&self, page: &Self::Response) -> Result<Option<Self>>;
}

impl Paged for QueryRequest {
    fn following(&self, page: &QueryResponse) -> Result<Option<Self>> {
        Ok(with_cursor(&self.query_json, page.next_cursor.as_deref())?.map(|query_json| Self { query_json }))
    }
}

impl Paged for SnapshotRequest {
    fn following(&self, page: &SnapshotResponse) -> Result<Option<Self>> {
        let cursor = page.result.as_ref().and_then(|result| result.next_cursor.as_deref());
        Ok(with_cursor(&self.query_json, cursor)?.map(|query_json| Self { query_json }))
    }
}

impl Paged for CompareRequest {
    fn following(&self, page: &CompareResponse) -> Result<Option<Self>> {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Delta {
            next_cursor: Option<String>,
        }
        let delta: Delta = serde_json::from_slice(&page.delta_json).map_err(Error::internal)?;
        Ok(with_cursor(&self.compare_json, delta.next_cursor.as_deref())?
            .map(|compare_json| Self { compare_json }))
    }
}

macro_rules! paged_by_cursor {
    ($($request:ty),+) => {$(
        impl Paged for $request {
            fn following(&self, page: &Self::Response) -> Result<Option<Self>> {
                Ok(page.next_cursor.clone().map(|cursor| Self { cursor: Some(cursor), ..self.clone() }))
            }
        }
    )+};
}

paged_by_cursor!(
    GetHistoryRequest,
    ListCommitsRequest,
    ListJobsRequest,
    ListSourcesRequest,
    ListClarificationsRequest,
    ListPoliciesRequest,
    ListIndexesRequest,
    DescribeLabelsRequest,
    ListEventsRequest
);

impl Paged for GetSourceTextRequest {
    fn following(&self, page: &GetSourceTextResponse) -> Result<Option<Self>> {
        Ok(page.next_start.map(|start| Self { start, ..self.clone() }))
    }
}

/// Sets `cursor` in a JSON object, and leaves the text of its other members as it is.
fn with_cursor(json: &[u8], cursor: Option<&str>) -> Result<Option<Vec<u8>>> {
    let rewrite = |cursor| {
        let mut members: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(json)?;
        members.insert("cursor".into(), to_raw_value(cursor)?);
        serde_json::to_vec(&members)
    };
    cursor.map(rewrite).transpose().map_err(Error::internal)
}

/// The pages of one answer. A page may be empty and still have a successor.
pub struct Pages<R> {
    client: Client,
    next: Option<R>,
}

impl<R: Paged> Pages<R> {
    pub(super) fn new(client: Client, first: R) -> Self {
        Self { client, next: Some(first) }
    }

    /// After an error, calling this again asks for the same page.
    pub async fn next_page(&mut self) -> Result<Option<R::Response>> {
        let Some(request) = &self.next else { return Ok(None) };
        let page = self.client.call(request.clone()).await?;
        self.next = request.following(&page)?;
        Ok(Some(page))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn following_a_cursor_keeps_the_query_exact() {
        let first = QueryRequest {
            query_json: r#"{"where": {"n": 1.50, "a": 18446744073709551615}, "cursor": "x"}"#.into(),
        };
        let page = QueryResponse { next_cursor: Some("y\"".into()), ..Default::default() };
        let second = first.following(&page).unwrap().unwrap();
        assert_eq!(second.query_json, br#"{"cursor":"y\"","where":{"n": 1.50, "a": 18446744073709551615}}"#);
        assert_eq!(second.following(&QueryResponse::default()).unwrap(), None);
    }
}
