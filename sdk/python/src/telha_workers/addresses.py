"""Which addresses a tenant's URL may lead to. Nothing here touches the network.

A worker sits inside its operator's network, so a URL is a way to ask it for what the tenant cannot
reach. The judgement is on addresses, never on how a host is spelt.
"""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

Address = IPv4Address | IPv6Address

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# What `is_global` lets through in one release of Python or another.
_ALSO_PRIVATE = (
    IPv4Network("192.0.0.0/24"),  # protocol assignments
    IPv4Network("192.88.99.0/24"),  # 6to4 relays
    IPv4Network("168.63.129.16/32"),  # a cloud's host agent
    IPv6Network("2001::/23"),  # protocol assignments, Teredo among them
    IPv6Network("2002::/16"),  # 6to4, which tunnels to any IPv4 address
    IPv6Network("3fff::/20"),  # documentation
)


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_UNICAST:
            return False
    is_special = address.is_multicast or any(address in network for network in _ALSO_PRIVATE)
    return address.is_global and not is_special


class Guard:
    """Permits public addresses, and the networks and host names that the operator allows besides."""

    def __init__(self, allowed: Iterable[str] = ()) -> None:
        self._networks: list[IPv4Network | IPv6Network] = []
        self._hosts: set[str] = set()
        for entry in allowed:
            if re.fullmatch(r"([a-z0-9_-]+\.)*[a-z][a-z0-9_-]*\.?", entry, re.IGNORECASE):
                self._hosts.add(_canonical(entry))
            else:
                self._networks.append(ip_network(entry))

    def permits(self, host: str, address: Address) -> bool:
        """Whether `host`, having resolved to `address`, may be contacted there."""
        is_allowed = _canonical(host) in self._hosts or any(address in network for network in self._networks)
        return is_allowed or is_public(address)


def _canonical(host: str) -> str:
    return host.lower().removesuffix(".")
