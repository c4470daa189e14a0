"""Times the SDK's calls beside the same work done with the raw stubs, and fails if it adds over 20%.

    .tools/python/bin/python sdk/python/benchmark.py [path/to/telha]

The raw side does the least that a program can: one token made in advance, a deadline, an idempotency key
on writes, and the standard library's JSON. The two sides take turns call by call, so that whatever else
the machine is doing falls on both. Use a release build: a slow server hides the client's share.
"""

import asyncio
import inspect
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import grpc

import telha
from telha import v1, writes
from telha.v1.telha_pb2_grpc import AppLayerServiceStub

MOST_ADDED = 0.2
ROUNDS = 500
PROPERTIES = {"name": "Ana Lima", "age": 34, "city": "Porto", "tags": ["a", "b"], "score": 0.75}

Work = Callable[[], Any]


def cases(client: Any, stub: Any, token: str) -> dict[str, tuple[Work, Work]]:
    """For each call, the raw way and the SDK's. Both end with every row's id and properties in hand."""
    call: dict[str, Any] = {"timeout": 30, "metadata": (("x-telha-token", token),)}
    is_async = isinstance(client, telha.AsyncClient)

    def then(value: Any, use: Callable[[Any], Any]) -> Any:
        async def later() -> Any:
            return use(await value)

        return later() if is_async else use(value)

    def record() -> v1.RecordInput:
        return v1.RecordInput(labels=["New"], properties_json=json.dumps(PROPERTIES).encode())

    def raw_query(query: object) -> Any:
        response = stub.Query(v1.QueryRequest(query_json=json.dumps(query).encode()), **call)
        return then(
            response,
            lambda page: [(row.id, json.loads(row.properties_json.decode())) for row in page.records],
        )

    def sdk_query(query: object) -> Any:
        async def later() -> Any:
            return [(row.id, row.properties) async for row in client.query(query)]

        return later() if is_async else [(row.id, row.properties) for row in client.query(query)]

    def raw_patch() -> Any:
        changes = json.dumps({"age": 35}).encode()
        request = v1.UpdateRecordRequest(
            id="Busy/raw", properties_json=changes, patch=True, idempotency_key=key()
        )
        return stub.UpdateRecord(request, **call)

    return {
        "stub call": (
            lambda: stub.ListJobs(v1.ListJobsRequest(), **call),
            lambda: client.app.ListJobs(v1.ListJobsRequest()),
        ),
        "get": (
            lambda: raw_query({"ids": ["Person/7"]}),
            lambda: then(client.records.get("Person/7"), lambda row: (row.id, row.properties)),
        ),
        "query, 100 rows": (
            lambda: raw_query({"find": "Person", "limit": 100}),
            lambda: sdk_query({"find": "Person", "limit": 100}),
        ),
        "create": (
            lambda: stub.CreateRecords(
                v1.CreateRecordsRequest(records=[record()], idempotency_key=key()), **call
            ),
            lambda: client.records.create("New", PROPERTIES),
        ),
        "patch": (raw_patch, lambda: client.records.patch("Busy/sdk", {"age": 35})),
        "batch, 100 records": (
            lambda: stub.BatchWrite(
                v1.BatchWriteRequest(records=[record() for _ in range(100)], idempotency_key=key()), **call
            ),
            lambda: client.batch(records=[writes.record("New", PROPERTIES) for _ in range(100)]),
        ),
    }


def key() -> str:
    return os.urandom(16).hex()


async def compare(sides: tuple[Work, Work]) -> tuple[float, float, float]:
    """Each side's median microseconds, and the share that the SDK adds to this process's CPU time."""
    elapsed: list[list[int]] = [[], []]
    busy: list[list[int]] = [[], []]
    order = random.Random(0)
    for _ in range(ROUNDS):
        for side in order.sample((0, 1), 2):
            started, busy_before = time.perf_counter_ns(), time.process_time_ns()
            if inspect.isawaitable(result := sides[side]()):
                await result
            elapsed[side].append(time.perf_counter_ns() - started)
            busy[side].append(time.process_time_ns() - busy_before)
    raw, sdk = (statistics.median(side) / 1000 for side in elapsed)
    return raw, sdk, statistics.median(busy[1]) / statistics.median(busy[0]) - 1


async def measure(address: str, root_key: telha.Key) -> bool:
    options, token = [("grpc.default_authority", "localhost")], root_key.sign(telha.Identity())
    client, async_client = telha.Client(address, key=root_key), telha.AsyncClient(address, key=root_key)
    people = [writes.record("Person", PROPERTIES, id=f"Person/{n}") for n in range(1000)]
    client.batch(
        records=[*people, *(writes.record("Busy", PROPERTIES, id=f"Busy/{n}") for n in ("raw", "sdk"))]
    )
    flavours = {
        "blocking": cases(client, AppLayerServiceStub(grpc.insecure_channel(address, options)), token),
        "asyncio": cases(
            async_client, AppLayerServiceStub(grpc.aio.insecure_channel(address, options)), token
        ),
    }
    print("| Client | Call | Raw stub, µs | SDK, µs | Added | Client CPU added |\n|---|---|--:|--:|--:|--:|")
    worst = 0.0
    for flavour, flavour_cases in flavours.items():
        for name, sides in flavour_cases.items():
            raw, sdk, added_cpu = await compare(sides)
            worst = max(worst, sdk / raw - 1)
            print(f"| {flavour} | {name} | {raw:.0f} | {sdk:.0f} | {sdk / raw - 1:+.0%} | {added_cpu:+.0%} |")
    return worst <= MOST_ADDED


def main() -> None:
    binary = sys.argv[1] if len(sys.argv) > 1 else "target/release/telha"
    root_key = telha.Key(os.urandom(32).hex())
    with tempfile.TemporaryDirectory() as home:
        environment = {"HOME": home, "TELHA_GRPC_TOKEN_KEY": root_key.hex()}
        pipe, silence = subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen(
            [binary, "serve"], env=environment, stdout=pipe, stderr=silence, text=True
        ) as server:
            try:
                assert server.stdout
                address = server.stdout.readline().strip().removeprefix("listening on ")
                is_within = asyncio.run(measure(address, root_key))
            finally:
                server.terminate()
    sys.exit(0 if is_within else f"The SDK adds more than {MOST_ADDED:.0%} to a call.")


if __name__ == "__main__":
    main()
