import json

import pytest

import telha
from telha import v1

from support import eventually


@pytest.mark.rpcs("SetPolicy", "GetPolicy", "ListPolicies", "DeletePolicy", "GetSchemaCapabilities")
def test_a_policy_refuses_a_write_until_it_is_lifted(client):
    admin = client.with_options(audience="admin")
    assert "SetPolicy" in admin.schema.GetSchemaCapabilities(v1.GetSchemaCapabilitiesRequest()).methods
    admin.schema.SetPolicy(v1.SetPolicyRequest(label="Person", json_schema=b'{"required": ["name"]}'))
    policy = client.schema.GetPolicy(v1.GetPolicyRequest(label="Person")).policy
    assert list(client.schema.ListPolicies(v1.ListPoliciesRequest()).policies) == [policy]
    with pytest.raises(telha.TelhaError) as refusal:
        client.records.create("Person", {})
    assert (refusal.value.reason, refusal.value.pointer) == ("policy_violation", "/name")
    admin.schema.DeletePolicy(v1.DeletePolicyRequest(label="Person"))
    client.records.create("Person", {})


@pytest.mark.rpcs("CheckCompliance", "Remediate", "MigrateSchema")
def test_records_are_checked_remediated_and_migrated(client):
    def stats(reply):
        return json.loads(client.wait(reply.job_id).stats_json)

    client.records.create("Person", {})
    schema = client.with_options(audience="admin").schema
    schema.SetPolicy(v1.SetPolicyRequest(label="Person", json_schema=b'{"required": ["name"]}'))
    assert stats(schema.CheckCompliance(v1.CheckComplianceRequest(label="Person")))["failing"] == 1
    steps = b'[{"setDefault": {"path": "name", "value": "?"}}]'
    assert stats(schema.Remediate(v1.RemediateRequest(label="Person", steps_json=steps)))["changed"] == 1
    steps = b'[{"rename": {"from": "name", "to": "alias"}}]'
    stats(schema.MigrateSchema(v1.MigrateSchemaRequest(label="Person", json_schema=b"{}", steps_json=steps)))
    assert [record.properties for record in client.query({"find": "Person"})] == [{"alias": "?"}]


@pytest.mark.rpcs("EraseRecord", "EraseSource")
def test_a_record_and_then_its_source_are_erased(client, tmp_path):
    (tmp_path / "people.csv").write_text("key\nana\nbo\n")
    job = client.wait(
        client.ingest(tmp_path / "people.csv", options={"label": "Person", "key": ["key"]}).job_id
    )
    schema = client.with_options(audience="admin").schema
    schema.EraseRecord(v1.EraseRecordRequest(id="Person/ana", confirm=True))
    assert [record.properties for record in client.query({})] == [{"key": "bo"}]
    client.wait(schema.EraseSource(v1.EraseSourceRequest(source_id=job.source_id, confirm=True)).job_id)
    assert not list(client.query({}))


@pytest.mark.rpcs("RepairClock")
def test_a_tenant_that_is_not_ahead_of_the_clock_needs_no_repair(client):
    admin = client.with_options(audience="operator").admin
    tenant = {"tenant_id": client.identity.tenant, "organization_id": client.identity.organization}
    with pytest.raises(telha.TelhaError) as refusal:
        admin.RepairClock(v1.RepairClockRequest(**tenant, confirm=True))
    assert refusal.value.reason == "not_found"
    client.records.create("Person", {})
    assert admin.RepairClock(v1.RepairClockRequest(**tenant, confirm=True)).job_id == ""


@pytest.mark.rpcs("SetQuota", "GetQuota", "DeleteTenant", "GetAdminJob", "ListEvents")
def test_a_tenant_is_limited_and_then_deleted(client):
    admin = client.with_options(audience="operator").admin
    tenant = {"tenant_id": client.identity.tenant, "organization_id": client.identity.organization}
    admin.SetQuota(v1.SetQuotaRequest(**tenant, max_records=1))
    client.records.create("Person", {})
    with pytest.raises(telha.TelhaError) as refusal:
        client.records.create("Person", {})
    assert refusal.value.quota == telha.Quota("records", 1, 1)

    job = v1.GetAdminJobRequest(
        job_id=admin.DeleteTenant(v1.DeleteTenantRequest(**tenant, confirm=True)).job_id
    )
    eventually(lambda: admin.GetAdminJob(job).job.state == v1.JOB_STATE_SUCCEEDED)
    assert admin.GetQuota(v1.GetQuotaRequest(**tenant)).usage.records == 0
    events = admin.ListEvents(v1.ListEventsRequest(limit=10_000)).events
    assert [event.kind for event in events if event.job_id == job.job_id] == ["tenant_deleted"]
