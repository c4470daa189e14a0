import json

import pytest

import telha
from telha import v1


def next_with_records(changes):
    return next(change for change in changes if change.records)


@pytest.mark.rpcs("WatchChanges")
def test_changes_come_in_order_from_a_time_or_a_position(client):
    first = client.records.create("Person", {"n": 1})
    client.records.create("Place", {"n": 2})
    changes = client.watch("Person")
    change = next(changes)
    assert ([record.id for record in change.records], change.tx_time) == ([first.id], first.tx_time)
    client.records.create("Person", {"n": 3})
    assert next_with_records(changes).records[0].properties == {"n": 3}
    for start in ({"after": first.tx_time}, {"after_position": change.position}):
        assert next(client.watch(**start)).records[0].properties == {"n": 2}
    with pytest.raises(telha.InvalidArgumentError):
        next(client.watch(after_position="elsewhere"))


def test_a_watch_resumes_after_a_crash(start_server, connect):
    server = start_server()
    client = server.client("unix", connect)
    changes = client.watch()
    for n in range(3):
        client.records.create("Person", {"n": n})
        assert next_with_records(changes).records[0].properties == {"n": n}
        server.kill()
        server.start()


@pytest.mark.rpcs("GetStatus", "ListTenants", "WatchEvents", "ExportDiagnostics", "Backup")
def test_an_operator_looks_at_the_server_and_backs_a_tenant_up(client):
    client.records.create("Person", {})
    admin, tenant = client.with_options(audience="operator").admin, client.identity.tenant
    assert admin.GetStatus(v1.GetStatusRequest()).tenant_count > 0
    tenants = admin.ListTenants(v1.ListTenantsRequest(limit=10_000)).tenants
    assert [own.usage.records for own in tenants if own.tenant_id == tenant] == [1]

    position = admin.ListEvents(v1.ListEventsRequest(newest=True, limit=1)).position
    pieces = admin.Backup(v1.BackupRequest(tenant_id=tenant, organization_id="default"))
    assert b"".join(piece.content for piece in pieces).startswith(b"telha backup")
    events = admin.WatchEvents(v1.WatchEventsRequest(after_position=position))
    assert next(told.event.kind for told in events if told.event.tenant_id == tenant) == "backup_finished"
    report = admin.ExportDiagnostics(v1.ExportDiagnosticsRequest()).report_json
    assert json.loads(report)["store"]["healthy"]


@pytest.mark.rpcs("WatchTraffic", "MonitorCalls")
def test_an_operator_sees_a_tenants_calls(client):
    admin, tenant = client.with_options(audience="operator").admin, client.identity.tenant
    traffic = admin.WatchTraffic(v1.WatchTrafficRequest())
    calls = admin.MonitorCalls(v1.MonitorCallsRequest(tenant_id=tenant, organization_id="default"))
    next(traffic), next(calls)
    client.records.create("Person", {})
    assert next(calls).calls[0].method.endswith("/CreateRecords")
    assert next(own.calls for update in traffic for own in update.tenants if own.tenant_id == tenant) == 1


@pytest.mark.rpcs("ExportConfiguration", "ImportConfiguration", "ReloadConfiguration")
def test_settings_are_exported_and_imported_again(client):
    admin = client.with_options(audience="operator").admin
    toml = admin.ExportConfiguration(v1.ExportConfigurationRequest()).toml
    assert "max_deadline" in toml
    change = admin.ImportConfiguration(v1.ImportConfigurationRequest(toml=toml)).change
    assert change == v1.ConfigurationChange(root_key_count=1)
    assert admin.ReloadConfiguration(v1.ReloadConfigurationRequest()).change == change
