"""Writes, corrects and reads back a salary. Start `telha serve`, then run this."""

import telha
from telha import writes

with telha.Client() as client:
    client.batch(
        records=[
            writes.record(
                "Company", {"name": "Acme"}, id="Company/acme", valid_from="2010-01-01", upsert=True
            ),
            writes.record(
                "Person",
                {"name": "Ana", "salary": 6000},
                id="Person/ana",
                valid_from="2020-01-01",
                links=[writes.link("WORKS_AT", "Company/acme")],
                upsert=True,
            ),
        ]
    )
    ana = client.records.get("Person/ana")
    assert ana is not None

    # We learn today that she has had a raise since 2023.
    raised = client.records.patch(ana.id, {"salary": 6500}, valid_from="2023-01-01")

    for person in client.query({"find": "Person", "expand": [{"type": "WORKS_AT"}]}):
        employers = [company.properties["name"] for company in person.related[0].records]
        print("now:", person.properties, "at", employers)

    for person in client.query({"find": "Person", "atValidTime": "2021-06-01"}):
        print("in 2021:", person.properties)

    for difference in client.compare(
        {"baseline": {"atTxTime": ana.last_tx_time}, "comparison": {"atTxTime": raised.tx_time}}
    ):
        print("what we learnt:", difference.changes)
