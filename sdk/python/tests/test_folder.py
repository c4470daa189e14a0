import os
from dataclasses import replace

import pytest

import telha
from telha import v1
from telha_workers.folder import Folder
from workers_common import connector

from support import PATIENCE_SECONDS, eventually


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root/team").mkdir(parents=True)
    return tmp_path / "root"


@pytest.fixture
def folder(root):
    return Folder(root, root.parent / "ledger", [("*.csv", {"label": "Person"})], settle_seconds=0)


def names(client):
    return sorted(person.properties["name"] for person in client.query({"find": "Person"}))


def one_pass(client, folder, payload=None):
    """Its figures and what it hands on, once all that it pushed is published."""
    handed_on = []

    @connector("files")
    def once(job):
        handed_on.append(folder.sync(job).payload)

    request = v1.RunConnectorRequest(name="files", payload_json=telha.to_json(payload or {}))
    with once.start(client):
        job = client.wait(client.app.RunConnector(request).job_id, timeout=PATIENCE_SECONDS)
    unfinished = (v1.JOB_STATE_QUEUED, v1.JOB_STATE_LEASED)
    eventually(
        lambda: not any(job.state in unfinished for job in client.app.ListJobs(v1.ListJobsRequest()).jobs)
    )
    return telha.from_json(job.stats_json), handed_on[-1]


def test_adds_changes_and_removals(client, root, folder):
    (root / "a.csv").write_text("name\nAna\n")
    (root / "team/b.csv").write_text("name\nRui\n")
    stats, payload = one_pass(client, folder)
    assert (stats, names(client)) == ({"pushed": 2}, ["Ana", "Rui"])

    before = (root / "a.csv").stat()
    (root / "team/b.csv").rename(root / "team/c.csv")
    (root / "a.csv").write_text("name\nEva\n")
    os.utime(root / "a.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    stats, payload = one_pass(client, folder, payload)
    assert (stats, names(client)) == ({"pushed": 2, "removed": 1}, ["Eva", "Rui"])
    assert one_pass(client, folder, payload)[0] == {"unchanged": 2}

    (root / "a.csv").unlink()
    assert (one_pass(client, folder)[0], names(client)) == ({"unchanged": 1, "removed": 1}, ["Rui"])


def test_a_server_that_lost_its_data_gets_every_file_again(server, client, root, folder):
    (root / "a.csv").write_text("name\nAna\n")
    one_pass(client, folder)
    with server.client() as empty:
        assert (one_pass(empty, folder)[0], names(empty)) == ({"pushed": 1}, ["Ana"])


def test_what_is_left_alone(client, root, folder):
    for path in (root.parent / "outside.csv", root / ".hidden.csv", root / "~$lock.csv", root / "photo.jpg"):
        path.write_text("name\nUnwanted\n")
    (root / os.fsdecode(b"\xff.csv")).write_text("name\nUnwanted\n")
    (root / "link.csv").symlink_to(root.parent / "outside.csv")
    (root / "up").symlink_to(root.parent)
    os.mkfifo(root / "pipe.csv")
    (root / "bad.json").write_text("{}")
    (root / "good.csv").write_text("name\nAna\n")
    folder = replace(folder, options=[*folder.options, ("bad.*", {"nonsense": 1})])
    assert one_pass(client, folder)[0] == {"skipped": 2, "refused": 1, "pushed": 1}

    (root / "good.csv").write_text("name\nHalf wri")
    (root / "bad.json").unlink()
    assert one_pass(client, replace(folder, settle_seconds=600))[0]["waiting"] == 1
    assert names(client) == ["Ana"]


def test_a_folder_that_cannot_be_read_is_not_taken_for_empty(client, root, folder, monkeypatch):
    (root / "team/b.csv").write_text("name\nRui\n")
    one_pass(client, folder)
    scandir = os.scandir

    def forbidding(path):
        if path == root / "team":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", forbidding)
        assert one_pass(client, folder)[0] == {"unreadable": 1}
    root.rename(root.with_name("unmounted"))
    with pytest.raises(telha.JobError, match="No such file"):
        one_pass(client, folder)
    assert names(client) == ["Rui"]


@pytest.mark.parametrize(("count", "left", "why"), [(2, 0, "is empty"), (21, 10, "has 10 files, and had 21")])
def test_a_loss_that_looks_like_an_accident_waits_to_be_confirmed(client, root, folder, count, left, why):
    for number in range(count):
        (root / f"team/{number}.csv").write_text(f"name\nP{number}\n")
    payload = one_pass(client, folder)[1]
    for number in range(left, count):
        (root / f"team/{number}.csv").unlink()
    for _ in range(2):
        stats, payload = one_pass(client, folder, payload)
        assert (stats["missing"], len(names(client))) == (count - left, count)
        assert why in stats["notes"][0]
        assert "--confirm" in stats["notes"][0]
    folder.confirmed.set()
    assert (one_pass(client, folder, payload)[0]["removed"], len(names(client))) == (count - left, left)
    assert not folder.confirmed.is_set()


def test_files_that_moved_are_no_loss(client, root, folder):
    for number in range(12):
        (root / f"team/{number}.csv").write_text(f"name\nP{number}\n")
    payload = one_pass(client, folder)[1]
    (root / "team").rename(root / "crew")
    assert one_pass(client, folder, payload)[0] == {"pushed": 12, "removed": 12}


def test_a_connector_started_without_its_options_keeps_them(client, root, folder):
    (root / "a.csv").write_text("name\nAna\n")
    one_pass(client, folder)
    (root / "a.csv").write_text("name\nEva\n")
    one_pass(client, replace(folder, options=()))
    assert names(client) == ["Eva"]


def test_the_command_keeps_going(server, client, root):
    (root / "a.csv").write_text("name\nAna\n")
    flags = [
        "--tenant",
        client.identity.tenant,
        "--interval",
        1,
        "--settle",
        0,
        "--options",
        '*={"label": "Person"}',
    ]
    with server.command("telha-folder-connector", root, *flags):
        client.app.RunConnector(v1.RunConnectorRequest(name="folder"))
        eventually(lambda: names(client) == ["Ana"])
        (root / "a.csv").rename(root / "team/.trash")
        (root / "team/b.csv").write_text("name\nRui\n")
        eventually(lambda: names(client) == ["Rui"])
