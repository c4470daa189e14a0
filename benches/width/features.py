"""The one list of features, each as the calls that use it. They run in order, and build on one another."""

import json
import random
from dataclasses import dataclass
from datetime import date, timedelta

from telha import v1

from support import pdf

BATCH_WRITES = 5_000
REPEATS = 50
DIMENSIONS = 32
WORDS = [f"w{number}" for number in range(5_000)]
ALL_PEOPLE = {"find": "Person"}
HUB = "Person/0"


@dataclass
class Feature:
    name: str
    calls: list
    """Each is a method of a driver, and its arguments as JSON."""
    growth: int = 10
    """How many times more work the job needs on ten times the data."""
    writes: bool = False
    """Later features need it done, even for an interface that lacks it."""


def batches(**lists):
    ((key, entries),) = lists.items()
    starts = range(0, len(entries), BATCH_WRITES)
    return [("batch", {key: entries[start : start + BATCH_WRITES]}) for start in starts]


def query(**body):
    return [("query", body)]


def manage(method, request, command):
    """A call of SchemaService, with any job that it starts, and the same as a command."""
    return [("manage", method, request, command)]


def index(field, kind="value"):
    request = {"label": "Person", "fields": [field], "kind": v1.IndexKind.Value(f"INDEX_KIND_{kind.upper()}")}
    return manage("CreateIndex", request, f"schema index create Person {field} --kind {kind}")


def features(size, directory):
    draw = random.Random(size)
    tenth, ids = size // 10, [f"Person/{number}" for number in range(size)]
    some = draw.sample(ids[size // 2 :], REPEATS)

    def words(count):
        return " ".join(draw.choices(WORDS, k=count))

    def vector():
        return [round(draw.gauss(), 3) for _ in range(DIMENSIONS)]

    def ingest(name, format, content, **options):
        path = directory / f"{len(list(directory.iterdir()))}-{name}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [("ingest", str(path), name, format, options)]

    def table(rows):
        return "\n".join(",".join(map(str, row)) for row in [rows[0], *(row.values() for row in rows)])

    rows = [
        {
            "key": number,
            "name": words(2),
            "age": draw.randrange(18, 80),
            "city": f"city {draw.randrange(50)}",
            "team": draw.randrange(size // 2),
            "score": round(draw.random(), 6),
        }
        for number in range(size)
    ]
    since_2020, since_2023 = {"start": "2020-01-01"}, {"start": "2023-01-01"}
    people = [
        {"id": id, "labels": ["Person"], "properties": row, "validTime": since_2020}
        for id, row in zip(ids, rows, strict=True)
    ]
    links = [("REPORTS_TO", ids[number], ids[(number - 1) // 8]) for number in range(1, size)]
    links += [("FOLLOWS", id, HUB) for id in ids[1::2]]
    links = [{"type": type, "fromId": start, "toId": end} for type, start, end in links]
    raises = [
        {"id": id, "patch": True, "properties": {"age": 99}, "validTime": since_2023} for id in ids[::2]
    ]
    days = [{"start": str(date(2000, 1, 1) + timedelta(day))} for day in range(tenth)]
    prices = [{"id": "Price/a", "labels": ["Price"], "properties": day, "validTime": day} for day in days]
    prices = [price | {"upsert": True} for price in prices]
    songs = [{"labels": ["Song"], "vectors": {"audio": vector()}} for _ in range(tenth)]
    edited = [row | {"age": 1} if row["key"] % 10 == 0 else row for row in rows]
    paragraphs = [words(40) + "." for _ in range(tenth)]
    page = "<html><body><article><p>" + "</p><p>".join(paragraphs[::10]) + "</p></article></body></html>"
    notes = [ingest(f"note{number}.csv", "csv", "a\n1\n")[0] for number in range(size // 500)]

    by_score, total = [{"field": "score"}], {"people": {"$count": {}}, "age": {"$avg": "age"}}
    staff = {"ids": [HUB], "type": "REPORTS_TO", "direction": "in", "depth": 8}
    followers = [{"type": "FOLLOWS", "direction": "in", "limit": 10}]
    years = {"baseline": {"atValidTime": "2022-01-01"}, "comparison": {"atValidTime": "2024-01-01"}}
    schema = {"required": ["name"], "properties": {"age": {"type": "integer"}}}
    steps = [{"rename": {"from": "city", "to": "town"}}]
    return [
        Feature("Write records in batches", batches(records=people), writes=True),
        Feature("Write relationships", batches(relationships=links), writes=True),
        Feature("Patch in batches", batches(updates=raises), writes=True),
        Feature("Write one long history", batches(records=prices), writes=True),
        Feature("Write vectors", batches(records=songs), writes=True),
        Feature("Create, one by one", [("create", {"labels": ["Note"]})] * REPEATS, 1),
        Feature("Patch, one by one", [("patch", id, {"seen": True}) for id in some], 1),
        Feature("Get, one by one", [("get", id) for id in some], 1),
        Feature("History", [("history", "Price/a")]),
        Feature("Every span of one record", query(ids=["Price/a"], duringValidTime={})),
        Feature("Scan", query(**ALL_PEOPLE)),
        Feature("Filter", query(**ALL_PEOPLE, where={"age": {"$lt": 30}, "name": {"$regex": "^w[1-4]"}})),
        Feature("Sort", query(**ALL_PEOPLE, orderBy=by_score)),
        Feature(
            "Aggregate, few groups", query(**ALL_PEOPLE, aggregate={"groupBy": ["city"], "metrics": total})
        ),
        Feature(
            "Aggregate, many groups", query(**ALL_PEOPLE, aggregate={"groupBy": ["team"], "metrics": total})
        ),
        Feature("Expand every record", query(**ALL_PEOPLE, select=["key"], expand=[{"type": "REPORTS_TO"}])),
        Feature("Expand a hub to a limit", query(ids=[HUB, *some[:3]], expand=followers) * REPEATS, 1),
        Feature("Reachable records", query(reachableFrom=staff)),
        Feature("Relationships of a hub", query(of="relationships", toId=HUB)),
        Feature("Compare", [("compare", years)]),
        Feature("Describe labels", [("labels",)]),
        Feature("Change feed", [("watch", "Person")]),
        Feature("Build two indexes", index("score") + index("age"), writes=True),
        Feature("Indexed sort, many ties", query(**ALL_PEOPLE, orderBy=[{"field": "age"}])),
        Feature("Indexed sort", query(**ALL_PEOPLE, orderBy=by_score)),
        Feature(
            "Indexed lookups",
            [query(**ALL_PEOPLE, where={"score": row["score"]})[0] for row in rows[:REPEATS]],
            1,
        ),
        Feature(
            "Ingest CSV", ingest("staff.csv", "csv", table(rows), key=["key"], label="staff"), writes=True
        ),
        Feature(
            "Ingest it again, edited", ingest("staff.csv", "csv", table(edited), key=["key"], label="staff")
        ),
        Feature("Ingest JSON", ingest("log.json", "json", json.dumps(rows[::2]), label="log")),
        Feature("Ingest text", ingest("book.txt", "text", "\n\n".join(paragraphs)), writes=True),
        Feature("Ingest PDF", ingest("book.pdf", "pdf", pdf(*paragraphs[::20]))),
        Feature("Ingest a web page", ingest("page.html", "web", page)),
        Feature("Ingest many files", notes, writes=True),
        Feature("List jobs", [("jobs", "ingest:csv")]),
        Feature("Provenance", [("provenance", id.replace("Person", "staff")) for id in some], 1),
        Feature(
            "Index words, and search",
            index("name", "text") + query(**ALL_PEOPLE, text={"query": words(50)}, limit=10),
            writes=True,
        ),
        Feature(
            "Search words",
            [query(**ALL_PEOPLE, text={"query": words(20)}, limit=10)[0] for _ in range(REPEATS)],
        ),
        Feature("Search vectors", [query(vector={"near": vector()}, limit=10)[0] for _ in range(REPEATS)]),
        Feature(
            "Set and check a policy",
            manage(
                "SetPolicy",
                {"label": "Person", "jsonSchema": schema},
                f"schema policy set Person '{json.dumps(schema)}'",
            )
            + manage("CheckCompliance", {"label": "Person"}, "schema check Person"),
            writes=True,
        ),
        Feature(
            "Migrate",
            manage(
                "MigrateSchema",
                {"label": "Person", "jsonSchema": schema, "stepsJson": steps},
                f"schema migrate Person '{json.dumps(schema)}' --rename city=town",
            ),
        ),
        Feature("Back up", [("backup",)], writes=True),
        Feature("Restore and verify", [("restore",)]),
        Feature("Delete, one by one", [("delete", id) for id in some], 1),
        Feature("Erase a hub", manage("EraseRecord", {"id": HUB, "confirm": True}, f"erase {HUB} --confirm")),
        Feature(
            "Erase an ingested row",
            manage("EraseRecord", {"id": "staff/7", "confirm": True}, "erase staff/7 --confirm"),
        ),
    ]
