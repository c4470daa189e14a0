//! Names, numbers and types that clients were promised before the first export. They hold whatever
//! baseline `buf breaking` is given.

use telha_contracts::export::proto_files;

const PROMISED: &str = "
service AppLayerService
  rpc CreateRecords(CreateRecordsRequest) returns (CreateRecordsResponse)
  rpc UpdateRecord(UpdateRecordRequest) returns (UpdateRecordResponse)
  rpc Query(QueryRequest) returns (QueryResponse)
  rpc Snapshot(SnapshotRequest) returns (SnapshotResponse)
  rpc Compare(CompareRequest) returns (CompareResponse)
  rpc BatchWrite(BatchWriteRequest) returns (BatchWriteResponse)
message Interval
  uint64 start = 1
  optional uint64 end = 2
message RecordInput
  repeated string labels = 1
  bytes properties_json = 2
  optional Interval valid_time = 3
  optional uint64 source_record_time = 4
  repeated RelationshipInput relationships = 5
  optional string id = 6
message CreateRecordsRequest
  repeated RecordInput records = 1
  string idempotency_key = 2
message UpdateRecordRequest
  string id = 1
  repeated string labels = 2
  bytes properties_json = 3
  optional Interval valid_time = 4
  optional uint64 source_record_time = 5
message QueryRequest
  bytes query_json = 1
message QueryResponse
  repeated RecordVersion records = 1
  repeated RelatedGroup related = 2
  optional string next_cursor = 3
  optional string trace_id = 4
  ExecStats stats = 5
  repeated double primary_scores = 6
message SnapshotRequest
  bytes query_json = 1
message SnapshotResponse
  QueryResponse result = 1
message CompareRequest
  bytes compare_json = 1
message CompareResponse
  bytes delta_json = 1
message BatchWriteRequest
  repeated RecordInput records = 1
  repeated RelationshipStandalone relationships = 2
  string idempotency_key = 3
message BatchWriteResponse
  repeated string record_ids = 1
  repeated string relationship_ids = 2
service WorkerService
  rpc PollJobs(PollJobsRequest) returns (stream JobPayload)
  rpc SubmitIngestionResult(IngestionResult) returns (SubmitResponse)
  rpc Heartbeat(HeartbeatRequest) returns (HeartbeatResponse)
message PollJobsRequest
  string worker_id = 1
  repeated string formats = 2
message JobPayload
  string job_id = 1
  string tenant_id = 2
  string organization_id = 3
  string kind = 4
  bytes payload_json = 5
  uint64 lease_deadline = 6
  uint32 attempts = 7
message IngestionResult
  string job_id = 1
  bool success = 2
  bytes result_json = 3
  string failure_reason = 4
  bool permanent = 5
message SubmitResponse
  bool accepted = 1
  repeated string node_ids = 2
  uint64 lease_deadline = 3
message HeartbeatRequest
  string worker_id = 1
  repeated string job_ids = 2
message HeartbeatResponse
  repeated string extended = 1
  uint64 lease_deadline = 2
message ServerInfo
  string daemon_version = 1
  uint32 protocol_major = 2
  uint32 protocol_minor = 3
  google.protobuf.Timestamp started_at = 4
  string config_path = 5
";

#[test]
fn what_was_promised_is_exported_exactly() {
    let text: String = proto_files().into_iter().map(|file| file.text).collect();
    let mut block = Vec::new();
    for line in PROMISED.lines().skip(1) {
        if line.starts_with(' ') {
            assert!(block.contains(&line), "{line:?} is not in {block:#?}");
        } else {
            let (_, rest) = text.split_once(&format!("\n{line} {{")).unwrap_or_else(|| panic!("no {line}"));
            let members = rest.lines().take_while(|member| *member != "}");
            block = members.map(|member| member.trim_end_matches([';', '{', ' '])).collect();
        }
    }
}
