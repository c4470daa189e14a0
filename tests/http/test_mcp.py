import asyncio
import json
from contextlib import asynccontextmanager

import httpx2
import jsonschema
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


@asynccontextmanager
async def over_http(server, mode):
    headers = {"Authorization": f"Bearer {server.run('token', '--audience', 'mcp')}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False) as http,
        Client(streamable_http_client(f"{server.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


def over_stdio(server, mode):
    command = StdioServerParameters(
        command=server.binary, args=["mcp", "--allow-writes"], env=server.environment
    )
    return Client(command, mode=mode)


async def use_every_tool(connection, pet):
    async with connection as client:
        schemas = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
        unused = set(schemas)

        async def call(name, **arguments):
            jsonschema.validate(arguments, schemas[name])
            result = await client.call_tool(name, arguments)
            assert not result.is_error, result
            unused.discard(name)
            return json.loads(result.content[0].text)

        assert "Person" in [label["name"] for label in (await call("describe_labels"))["labels"]]
        [ana] = (await call("query", find="Person", where={"city": "Porto"}))["records"]
        [passage] = (await call("show_source", id=ana["id"]))["passages"]
        assert (passage["sourceName"], passage["text"].strip()) == ("people.csv", "Ana,Porto")
        [best] = (await call("search", query="kiln"))["records"]
        assert "Tuesdays" in best["properties"]["text"]

        born = await call(
            "write", records=[{"id": pet, "labels": ["Pet"], "properties": {"chip": 2**63 + 1}}]
        )
        await call("write", updates=[{"id": pet, "patch": True, "properties": {"age": 1}}])
        versions = (await call("history", id=pet))["versions"]
        assert [version["properties"] for version in versions] == [
            {"chip": 2**63 + 1},
            {"chip": 2**63 + 1, "age": 1},
        ]
        assert (await call("log", id=pet))["commits"][-1]["txTime"] == born["txTime"]
        [modified] = (await call("compare", baseline={"atTxTime": born["txTime"]}, comparison={}))["modified"]
        assert modified["changes"] == [{"path": "age", "after": 1}]
        assert not unused

        refused = await client.call_tool(
            "write", {"records": [{"labels": ["Pet"], "properties": {"chip": 10**38 + 1}}]}
        )
        assert refused.is_error
        assert json.loads(refused.content[0].text)["error"]["pointer"] == "/chip"


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("transport", [over_http, over_stdio])
def test_the_official_client_uses_every_tool(server, transport, mode):
    asyncio.run(use_every_tool(transport(server, mode), f"Pet/{transport.__name__}-{mode}"))
