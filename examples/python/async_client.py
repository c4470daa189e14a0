"""The same client under asyncio. Start `telha serve`, then run this."""

import asyncio

import telha


async def main() -> None:
    async with telha.AsyncClient() as client:
        cities = {"Porto": 232_000, "Braga": 193_000, "Faro": 68_000}
        await asyncio.gather(
            *(
                client.records.create(
                    "City", {"name": name, "people": people}, id=f"City/{name}", upsert=True
                )
                for name, people in cities.items()
            )
        )
        async for city in client.query(
            {"find": "City", "where": {"people": {"$gt": 100_000}}, "orderBy": [{"field": "name"}]}
        ):
            print(city.properties["name"])


asyncio.run(main())
