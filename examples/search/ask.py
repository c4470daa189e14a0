"""Ingests PDFs, and answers a question with the best passage and its page. README.md says what to start."""

import sys

import telha
from telha import v1

if len(sys.argv) < 2:
    sys.exit("usage: ask.py QUESTION [PDF...]")
question, *paths = sys.argv[1:]

with telha.Client() as client:
    for path in paths:
        if job_id := client.ingest(path).job_id:
            client.wait(job_id)

    # Asking again for the same index is harmless, and says how far it has come.
    admin = client.with_options(audience="admin")
    index = v1.CreateIndexRequest(label="Passage", fields=["text"], kind=v1.INDEX_KIND_EMBEDDING)
    while not (created := admin.schema.CreateIndex(index)).index.ready:
        client.wait(created.job_id)

    for passage in client.query(
        {
            "find": "Passage",
            "vector": {"text": question},
            "expand": [{"type": "HAS_PASSAGE", "direction": "in"}],
            "limit": 1,
        }
    ):
        document = passage.related[0].records[0]
        print(
            f"{document.properties['name']}, page {passage.properties['page']} (cosine {passage.score:.2f})"
        )
        print(passage.properties["text"])
