import pytest

import telha
from telha import v1


def refusal(call, *arguments):
    with pytest.raises(telha.TelhaError) as caught:
        call(*arguments)
    return caught.value.reason


@pytest.mark.rpcs("CreateAccessKey", "ListAccessKeys", "RevokeAccessKey")
def test_an_access_key_reads_until_it_is_revoked(client, connect):
    client.records.create("Person", {"n": 1}, id="Person/ana")
    schema = client.with_options(audience="admin").schema
    made = schema.CreateAccessKey(v1.CreateAccessKeyRequest(name="bi", audience="read"))
    assert list(schema.ListAccessKeys(v1.ListAccessKeysRequest()).keys) == [made.key]

    holder = connect(client.address, token=made.secret + "\n")
    for reader in (holder.with_options(timeout=20), client.with_options(audience="read")):
        assert reader.records.get("Person/ana").properties == {"n": 1}
        assert refusal(reader.records.create, "Person") == "scope_violation"
    for misuse in (
        lambda: holder.with_options(tenant="other"),
        lambda: connect(client.address, token=made.secret, key="00" * 32),
        lambda: connect(client.address, token=""),
    ):
        assert refusal(misuse) == "input_invalid"

    changes = iter(holder.watch())
    next(changes)
    schema.RevokeAccessKey(v1.RevokeAccessKeyRequest(name="bi"))
    assert refusal(holder.records.get, "Person/ana") == "token_invalid"
    assert refusal(list, changes) == "token_invalid"


@pytest.mark.rpcs("ListKeyGenerations", "SetKeyGeneration")
def test_a_tenants_key_is_replaced(client, server, connect):
    tenant = client.identity.tenant
    old, new = (
        connect(client.address, key=server.key.for_identity(client.identity, generation), tenant=tenant)
        for generation in (0, 1)
    )
    old.records.create("Person", id="Person/ana")
    schema = client.with_options(audience="admin").schema
    schema.SetKeyGeneration(v1.SetKeyGenerationRequest(audience="app", generation=1))
    listed = schema.ListKeyGenerations(v1.ListKeyGenerationsRequest()).generations
    assert {row.audience: row.generation for row in listed if row.generation} == {"app": 1}
    assert refusal(old.records.get, "Person/ana") == "token_invalid"
    assert new.records.get("Person/ana") is not None
