"""Each interface, used as its page of the manual shows. A call returns how many things it wrote or read."""

import http.client
import json
import shlex
import subprocess
import time
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import grpc

import telha
from telha import v1, writes
from telha.v1 import telha_pb2_grpc as stubs

PAGE_ROWS = 1_000
POLL_SECONDS = 0.005
DIFFERENCES = ("added", "removed", "modified")


class Driver:
    process = None
    """The client's process, if it is not this one or its short-lived children."""

    def __init__(self, server, tenant):
        self.server, self.tenant = server, tenant

    def prepare(self, calls):
        """A function that makes the calls, or None if the interface lacks one of them."""
        if not all(getattr(self, name, None) for name, *_ in calls):
            return None
        return lambda: sum(getattr(self, name)(*arguments) for name, *arguments in calls)

    def token(self, audience):
        return self.server.key.sign(telha.Identity(audience, self.tenant))

    def close(self):
        pass


def encoded(value):
    return json.dumps(value).encode()


def wait(read_job):
    while (job := read_job()).state != v1.JOB_STATE_SUCCEEDED:
        assert job.state in (v1.JOB_STATE_QUEUED, v1.JOB_STATE_LEASED), job
        time.sleep(POLL_SECONDS)
    return job


def rows_loaded(stats):
    return stats.get("added", 0) + stats.get("changed", 0)


class Stubs(Driver):
    """What has no wrapper in the Python SDK, and so is the same there as on bare stubs."""

    def labels(self):
        return len(self.schema.DescribeLabels(v1.DescribeLabelsRequest()).labels)

    def jobs(self, kind):
        return count_pages(self.app.ListJobs, v1.ListJobsRequest(kind=kind), "jobs")

    def source_text(self, span):
        fields = {name: getattr(span, name) for name in ("source_id", "source_version", "start", "end")}
        return len(self.app.GetSourceText(v1.GetSourceTextRequest(**fields)).text)

    def manage(self, method, request, _command):
        message = getattr(v1, f"{method}Request")
        fields = {}
        for key, value in request.items():
            field = message.DESCRIPTOR.fields_by_camelcase_name[key]
            fields[field.name] = encoded(value) if field.type == field.TYPE_BYTES else value
        if job_id := getattr(getattr(self.schema, method)(message(**fields)), "job_id", None):
            wait(lambda: self.schema.GetSchemaJob(v1.GetSchemaJobRequest(job_id=job_id)).job)
        return 1

    def backup(self):
        pieces = self.admin.Backup(v1.BackupRequest(tenant_id=self.tenant, organization_id="default"))
        return int(sum(len(piece.content) for piece in pieces) > 0)


def count_pages(call, request, field):
    """The length of a list, over all the pages of a gRPC call."""
    count = 0
    while True:
        page = call(request)
        count += len(getattr(page, field))
        if not page.next_cursor:
            return count
        request.cursor = page.next_cursor


def messages(batch):
    """A batch in its JSON form, as the arguments of BatchWrite."""

    def common(entry):
        return {"valid_from": entry.get("validTime", {}).get("start")}

    def record(entry):
        options = {key: entry[key] for key in ("id", "upsert", "vectors") if key in entry}
        return writes.record(entry["labels"], entry.get("properties"), **options, **common(entry))

    makers = {
        "records": record,
        "relationships": lambda entry: writes.relationship(entry["type"], entry["fromId"], entry["toId"]),
        "updates": lambda entry: writes.patch(entry["id"], entry["properties"], **common(entry)),
    }
    return {key: list(map(makers[key], entries)) for key, entries in batch.items()}


class Signed:
    """A bare stub whose calls carry a token and a deadline."""

    def __init__(self, stub, token):
        self.stub, self.token = stub, token

    def __getattr__(self, method):
        return partial(getattr(self.stub, method), timeout=30, metadata=[("x-telha-token", self.token)])


class Grpc(Stubs):
    """Bare stubs, with rows left as messages: the least that a client can do."""

    name = "gRPC"

    def __init__(self, server, tenant):
        super().__init__(server, tenant)
        channel = grpc.insecure_channel(server.socket, [("grpc.default_authority", "localhost")])
        self.app = Signed(stubs.AppLayerServiceStub(channel), self.token("app"))
        self.schema = Signed(stubs.SchemaServiceStub(channel), self.token("admin"))
        self.admin = Signed(stubs.AdminServiceStub(channel), self.token("operator"))

    def prepare(self, calls):
        built = [(name, messages(*rest)) if name == "batch" else (name, *rest) for name, *rest in calls]
        return super().prepare(built)

    def batch(self, lists):
        self.app.BatchWrite(v1.BatchWriteRequest(**lists))
        return sum(map(len, lists.values()))

    def create(self, record):
        return len(self.app.CreateRecords(v1.CreateRecordsRequest(records=[record])).ids)

    def patch(self, id, properties):
        return int(self.app.UpdateRecord(writes.patch(id, properties)).HasField("record"))

    def delete(self, id):
        return int(self.app.DeleteRecord(writes.delete(id)).tx_time > 0)

    def get(self, id):
        return self.query({"ids": [id]})

    def history(self, id):
        return count_pages(self.app.GetHistory, v1.GetHistoryRequest(id=id, limit=PAGE_ROWS), "versions")

    def query(self, body):
        body, count = {"limit": PAGE_ROWS, **body}, 0
        while True:
            page = self.app.Query(v1.QueryRequest(query_json=encoded(body)))
            count += (
                len(page.records) + len(page.relationships) + len(json.loads(page.aggregates_json or "[]"))
            )
            if not page.next_cursor:
                return count
            body["cursor"] = page.next_cursor

    def compare(self, body):
        body, count = {"limit": PAGE_ROWS, **body}, 0
        while True:
            delta = json.loads(self.app.Compare(v1.CompareRequest(compare_json=encoded(body))).delta_json)
            count += sum(len(delta[kind]) for kind in DIFFERENCES)
            if not delta.get("nextCursor"):
                return count
            body["cursor"] = delta["nextCursor"]

    def watch(self, label):
        stream, count = self.app.WatchChanges(v1.WatchChangesRequest(labels=[label])), 0
        for changes in stream:
            count += len(changes.records)
            if changes.caught_up:
                stream.cancel()
                return count
        raise AssertionError("the feed ended")

    def ingest(self, path, name, format, options):
        head = v1.IngestRequest(source_name=name, format=format, options_json=encoded(options))
        job_id = self.app.Ingest(iter(telha.uploads.Upload(head, Path(path)))).job_id
        job = wait(lambda: self.app.GetJob(v1.GetJobRequest(job_id=job_id)).job)
        return rows_loaded(json.loads(job.stats_json))

    def provenance(self, id):
        page = self.app.Query(v1.QueryRequest(query_json=encoded({"ids": [id]})))
        return self.source_text(page.records[0].provenance[0])


class Python(Stubs):
    """The SDK, with every row's properties decoded."""

    name = "Python"

    def __init__(self, server, tenant):
        super().__init__(server, tenant)
        self.client = telha.Client(server.socket, key=server.key, tenant=tenant)
        self.app, self.records = self.client.app, self.client.records
        self.schema = self.client.with_options(audience="admin").schema
        self.admin = self.client.with_options(audience="operator").admin

    def batch(self, batch):
        self.client.batch(**messages(batch))
        return sum(map(len, batch.values()))

    def create(self, record):
        return int(bool(self.records.create(**record).id))

    def patch(self, id, properties):
        return decoded([self.records.patch(id, properties)])

    def delete(self, id):
        return int(bool(self.records.delete(id)))

    def get(self, id):
        return decoded([self.records.get(id)])

    def history(self, id):
        return decoded(self.records.history(id))

    def query(self, body):
        if "aggregate" in body:
            return sum(1 for _ in self.client.aggregate(body))
        return decoded((self.client.relationships if "of" in body else self.client.query)(body))

    def compare(self, body):
        return decoded(difference.after for difference in self.client.compare(body))

    def watch(self, label):
        count = 0
        for changes in self.client.watch(label):
            count += decoded(changes.records)
            if changes.caught_up:
                break
        return count

    def ingest(self, path, name, format, options):
        job = self.client.wait(self.client.ingest(path, name=name, format=format, options=options).job_id)
        return rows_loaded(json.loads(job.stats_json))

    def provenance(self, id):
        return self.source_text(self.records.get(id).provenance[0])


def decoded(rows):
    return sum(row.properties is not None for row in rows)


class Rest(Driver):
    """One kept connection, with every reply parsed."""

    name = "REST"

    def __init__(self, server, tenant):
        super().__init__(server, tenant)
        self.connection = http.client.HTTPConnection(server.http_address)
        self.headers = {"Authorization": f"Bearer {self.token('app')}"}

    def prepare(self, calls):
        # The server closes a connection that has been idle for long.
        self.connection.close()
        return super().prepare(calls)

    def call(self, method, path, body=None, **parameters):
        body = encoded(body) if isinstance(body, dict) else body
        self.connection.request(method, f"/v1/{path}?{urlencode(parameters)}", body, self.headers)
        response = self.connection.getresponse()
        reply = json.loads(response.read())
        assert response.status == 200, reply
        return reply

    def count(self, read_page, *lists):
        cursor, count = {}, 0
        while True:
            page = read_page(cursor)
            count += sum(len(page.get(name, ())) for name in lists)
            if not page.get("nextCursor"):
                return count
            cursor = {"cursor": page["nextCursor"]}

    def batch(self, batch):
        self.call("POST", "batch", batch)
        return sum(map(len, batch.values()))

    def create(self, record):
        return len(self.call("POST", "records", {"records": [record]})["ids"])

    def patch(self, id, properties):
        return len(self.call("PATCH", f"records/{id}", {"properties": properties}))

    def delete(self, id):
        return len(self.call("DELETE", f"records/{id}"))

    def get(self, id):
        return int("properties" in self.call("GET", f"records/{id}"))

    def history(self, id):
        path = f"records/{id}/history"
        return self.count(lambda cursor: self.call("GET", path, limit=PAGE_ROWS, **cursor), "versions")

    def query(self, body, path="query", lists=("records", "relationships", "aggregates")):
        return self.count(
            lambda cursor: self.call("POST", path, {"limit": PAGE_ROWS, **body, **cursor}), *lists
        )

    def compare(self, body):
        return self.query(body, "compare", DIFFERENCES)

    def labels(self):
        return len(self.call("GET", "labels")["labels"])

    def jobs(self, kind):
        return self.count(lambda cursor: self.call("GET", "jobs", kind=kind, **cursor), "jobs")

    def ingest(self, path, name, format, options):
        parameters = {"sourceName": name, "format": format, "options": json.dumps(options)}
        job_id = self.call("POST", "sources", Path(path).read_bytes(), **parameters)["jobId"]
        while (job := self.call("GET", f"jobs/{job_id}")["job"])["state"] != "succeeded":
            assert job["state"] in ("queued", "leased"), job
            time.sleep(POLL_SECONDS)
        return rows_loaded(job["stats"])

    def provenance(self, id):
        span = self.call("GET", f"records/{id}")["provenance"][0]
        parameters = {key: span[key] for key in ("sourceVersion", "start", "end")}
        return len(self.call("GET", f"sources/{span['sourceId']}/text", **parameters)["text"])


class CommandLine(Driver):
    """A process for each call, printing JSON."""

    name = "CLI"
    flags = ("--json",)

    def prepare(self, calls):
        if calls[0][0] != "batch":
            return super().prepare(calls)
        if "updates" in calls[0][1]:
            return None
        entries = [entry for _, batch in calls for entries in batch.values() for entry in entries]
        lines = b"\n".join(
            encoded({key: entry[key] for key in entry if key != "upsert"}) for entry in entries
        )
        return lambda: self.run("put", input=lines) and len(entries)

    def run(self, *words, input=b""):
        command = [self.server.binary, *words, "--tenant", self.tenant, *self.flags]
        done = subprocess.run(command, env=self.server.environment, input=input, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def lines(self, *words, input=b""):
        return self.run(*words, input=input).count(b"\n")

    def create(self, record):
        return self.lines("put", input=encoded(record))

    def patch(self, id, properties):
        return self.lines("patch", id, encoded(properties))

    def delete(self, id):
        return self.lines("delete", id)

    def get(self, id):
        return self.lines("get", id)

    def history(self, id):
        return self.lines("history", id)

    def query(self, body):
        return self.lines("query", encoded(body))

    def compare(self, body):
        return self.lines("compare", encoded(body))

    def labels(self):
        return len(json.loads(self.run("schema", "labels"))["labels"])

    def jobs(self, kind):
        return self.lines("jobs", "--kind", kind, "--limit", "1000000")

    def watch(self, label):
        return self.run("watch", label, "--no-follow").count(b'"properties":')

    def ingest(self, path, name, format, options):
        flags = [f"--{key}={value if isinstance(value, str) else value[0]}" for key, value in options.items()]
        return rows_loaded(json.loads(self.run("ingest", path, "--name", name, *flags))["job"]["stats"])

    def provenance(self, id):
        return len(json.loads(self.run("sources", "of", id))["text"])

    def manage(self, _method, _request, command):
        self.run(*shlex.split(command))
        return 1

    def backup(self):
        return self.lines("backup", self.server.home / "whole.backup")

    def restore(self):
        store = ("--data-dir", self.server.home / "restored")
        self.run("restore", self.server.home / "whole.backup", *store)
        return self.lines("verify", *store)


class Tables(CommandLine):
    """The commands that print many rows, as they print them for people."""

    name = "CLI tables"
    flags = ()

    def prepare(self, calls):
        return super().prepare(calls) if calls[0][0] in ("history", "query", "compare", "watch") else None

    def watch(self, label):
        return self.lines("watch", label, "--no-follow")


class TypeScript(Driver):
    """The SDK over gRPC, in `driver.mjs`."""

    name = "TypeScript"

    def __init__(self, server, tenant):
        super().__init__(server, tenant)
        command = ["node", Path(__file__).with_name("driver.mjs"), tenant]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, env=server.environment, text=True, **pipes)

    def ask(self, message):
        print(json.dumps(message), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def prepare(self, calls):
        return partial(self.ask, "go") if self.ask(calls) else None

    def close(self):
        self.process.communicate()


DRIVERS = [Grpc, Rest, CommandLine, Tables, Python, TypeScript]
