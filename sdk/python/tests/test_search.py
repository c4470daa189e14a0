from array import array
from fractions import Fraction

import pytest

import telha
from telha import v1, writes
from workers_common import Node, worker

from support import ingested


def titles(client, query):
    return [(song.properties["title"], round(song.score, 3)) for song in client.query(query)]


def test_vectors_are_written_kept_and_searched_at_any_time(server, connect):
    client = server.client("unix", connect)
    first = client.records.create("Song", {"title": "a"}, id="Song/a", vectors={"audio": array("f", [1, 0])})
    client.batch(records=[writes.record("Song", {"title": "b"}, vectors={"audio": [1, 1]})])
    client.records.patch("Song/a", {}, vectors={"audio": [0, 1], "cover": [0.5]})
    client.records.update("Song/a", {"title": "A"})

    # Like NumPy's, these numbers are neither a list nor floats.
    near = {"name": "audio", "near": {0: Fraction(1), 1: Fraction(0)}.values()}
    assert titles(client, {"vector": near}) == [("b", 0.707), ("A", 0)]
    assert titles(client, {"vector": near, "atTxTime": first.tx_time}) == [("a", 1)]
    (song,) = client.query({"ids": ["Song/a"], "withVectors": True})
    assert song.vectors == {"audio": [0, 1], "cover": [0.5]}
    with pytest.raises(telha.TelhaError, match="names"):
        client.records.create("Song", vectors=[1, 0])


def test_a_workers_nodes_are_found_by_words_and_by_vectors(client):
    @worker("songs")
    def read(job):
        return [Node("Song", {"title": "Singing"}, vectors={"audio": array("f", [1, 2])})]

    with read.start(client):
        ingested(client, b"x", name="songs", format="songs")
    index = v1.CreateIndexRequest(label="Song", fields=["title"], kind=v1.INDEX_KIND_TEXT)
    client.with_options(audience="admin").schema.CreateIndex(index)
    both = {"text": {"query": "sings"}, "vector": {"near": [2, 4]}}
    assert titles(client, both) == [("Singing", round(2 / 61, 3))]
