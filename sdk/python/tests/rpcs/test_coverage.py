import runpy
from pathlib import Path

import telha
from telha import v1

SERVICES = v1.Job.DESCRIPTOR.file.services_by_name.values()


def test_every_rpc_of_the_contract_has_a_test():
    named = {
        name
        for path in Path(__file__).parent.glob("test_*.py")
        for test_name, test in runpy.run_path(str(path)).items()
        if test_name.startswith("test_")
        for mark in getattr(test, "pytestmark", ())
        if mark.name == "rpcs" and "client" in test.__code__.co_varnames[: test.__code__.co_argcount]
        for name in mark.args
    }
    assert named == {method.name for service in SERVICES for method in service.methods}


def test_every_service_is_a_typed_attribute_of_both_clients():
    for client, suffix in ((telha.Client, "Stub"), (telha.AsyncClient, "AsyncStub")):
        assert set(client.__annotations__.values()) == {
            f"stubs.{service.name}{suffix}" for service in SERVICES
        }
