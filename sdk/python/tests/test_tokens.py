import json
import subprocess
import time

import pytest

import telha
from telha import Identity, Key
from telha.tokens import Signer

from support import BINARY, ROOT

VECTORS = json.loads((ROOT / "contracts/tests/token_vectors.json").read_text())
ROOT_KEY = Key(VECTORS["rootKey"])


@pytest.mark.parametrize("case", VECTORS["signed"], ids=lambda case: case["aud"])
def test_the_shared_vectors_match_byte_for_byte(case):
    identity = Identity(case["aud"], *(case.get(name, "unused") for name in ("tid", "oid", "wid")))
    audience_key, narrowest_key = ROOT_KEY.for_audience(identity.audience), ROOT_KEY.for_identity(identity)
    assert (audience_key.hex(), narrowest_key.hex()) == (case["audienceKey"], case["narrowestKey"])
    for key, name in (
        (ROOT_KEY, "byRoot"),
        (audience_key, "byAudienceKey"),
        (narrowest_key, "byNarrowestKey"),
    ):
        assert key.sign(identity, VECTORS["iat"]) == case[name]


@pytest.mark.parametrize("case", VECTORS["generations"])
def test_later_generations_match_the_shared_vectors(case):
    identity = Identity(case["aud"], case["tid"], case["oid"], case.get("wid", "unused"))
    assert ROOT_KEY.for_identity(identity, case["generation"]).hex() == case["key"]
    with pytest.raises(telha.InvalidArgumentError, match="generation"):
        ROOT_KEY.for_identity(identity, -1)


def test_a_token_is_renewed_whichever_way_the_clock_moves(monkeypatch):
    signer = Signer(ROOT_KEY, Identity())
    for now, issued in ((1000.5, 1000), (1003, 1000), (1400, 1400), (900, 900)):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        assert signer.metadata() == (("x-telha-token", ROOT_KEY.sign(Identity(), issued)),)


@pytest.mark.parametrize("tenant", ["", "a/b", "é", "a\n", "x" * 65])
def test_a_bad_id_is_refused(tenant):
    with pytest.raises(telha.InvalidArgumentError, match="tenant"):
        Identity(tenant=tenant)


def test_a_key_file_gives_its_first_key_and_never_shows_it(tmp_path):
    file = tmp_path / "key"
    file.write_bytes(f"\ufeff\r\n{ROOT_KEY.hex().upper()}\r\n{'0' * 64}\r\n".encode())
    assert Key.read(file).hex() == ROOT_KEY.hex()
    assert ROOT_KEY.hex()[:8] not in repr(ROOT_KEY)
    file.write_text(ROOT_KEY.hex()[:-1])
    with pytest.raises(telha.InvalidArgumentError, match="64 hexadecimal") as caught:
        Key.read(file)
    assert ROOT_KEY.hex()[:8] not in str(caught.value)


def test_a_narrow_key_from_the_command_line_opens_its_own_tenant_only(server):
    command = [BINARY, "key", "--audience", "app", "--tenant", "narrow"]
    key = Key(subprocess.check_output(command, env=server.environment, text=True))
    with server.client(key=key, tenant="narrow") as client:
        assert client.records.get("Person/nobody") is None
        with pytest.raises(telha.UnauthenticatedError) as caught:
            client.with_options(tenant="other").records.get("Person/nobody")
    assert caught.value.reason == telha.Reason.TOKEN_INVALID
