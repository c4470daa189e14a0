import pytest

from telha import v1


@pytest.mark.rpcs("GetServerInfo", "GetCapabilities", "GetAuthScheme")
def test_the_server_describes_itself(client):
    assert client.server_info().protocol_major == 1
    capabilities = client.info.GetCapabilities(v1.GetCapabilitiesRequest()).capabilities
    assert capabilities
    assert all(capability.id and capability.name for capability in capabilities)
    scheme = client.info.GetAuthScheme(v1.GetAuthSchemeRequest())
    assert (scheme.header, scheme.scheme) == ("authorization", "Bearer")
