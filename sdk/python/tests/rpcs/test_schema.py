import pytest

import telha
from telha import v1

from support import eventually


@pytest.mark.rpcs("DescribeLabels", "CreateIndex", "ListIndexes", "DropIndex")
def test_labels_and_indexes(client):
    client.records.create("Person", {"age": 30})
    (label,) = client.schema.DescribeLabels(v1.DescribeLabelsRequest()).labels
    assert (label.name, label.count, label.fields[0].path) == ("Person", 1, "age")

    request = v1.CreateIndexRequest(label="Person", fields=["age"], name="by_age")
    with pytest.raises(telha.PermissionDeniedError):
        client.schema.CreateIndex(request)
    admin = client.with_options(audience="admin")
    assert admin.schema.CreateIndex(request).index.name == "by_age"
    eventually(lambda: client.schema.ListIndexes(v1.ListIndexesRequest()).indexes[0].ready)
    admin.schema.DropIndex(v1.DropIndexRequest(label="Person", name="by_age"))
    assert not client.schema.ListIndexes(v1.ListIndexesRequest()).indexes


@pytest.mark.rpcs("CreateIndex")
def test_a_unique_index_refuses_a_second_holder(client):
    admin = client.with_options(audience="admin")
    assert admin.schema.CreateIndex(
        v1.CreateIndexRequest(label="Person", fields=["email"], unique=True)
    ).index.ready
    client.records.create("Person", {"email": "a"})
    with pytest.raises(telha.AlreadyExistsError) as caught:
        client.records.create("Person", {"email": "a"})
    assert caught.value.reason == telha.Reason.UNIQUE_VIOLATION
