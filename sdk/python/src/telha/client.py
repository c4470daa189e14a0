"""The two clients. They list the same operations, and differ only in how they wait."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from telha import _operations as operations
from telha import changes, v1
from telha._drivers import async_iterable, awaitable, blocking, iterable
from telha._interceptor import AsyncInterceptor, Interceptor
from telha._policy import DEFAULT_TIMEOUT_SECONDS, Connection
from telha._target import StrPath, Target, find_key, find_target
from telha.errors import invalid_input
from telha.tokens import Audience, FixedToken, Identity, Key, Signer, TokenSource
from telha.v1 import telha_pb2_grpc as stubs

_TOKEN_SAYS_WHO = "a token already says who is calling, so give no key, audience, tenant, worker or subject"


class _Service:
    """A generated stub behind the client's interceptor. Few clients use them all, so it is made late."""

    def __init__(self, stub: type) -> None:
        self._stub = stub

    def __get__(self, client: Any, owner: type) -> Any:
        if client is None:
            return self
        if self not in client._stubs:
            client._stubs[self] = self._stub(client._interceptor)
        return client._stubs[self]


class _Client(ABC):
    if not TYPE_CHECKING:
        app = _Service(stubs.AppLayerServiceStub)
        schema = _Service(stubs.SchemaServiceStub)
        worker = _Service(stubs.WorkerServiceStub)
        admin = _Service(stubs.AdminServiceStub)
        info = _Service(stubs.InfoServiceStub)

    def __init__(
        self,
        address: str | None = None,
        *,
        key: Key | str | None = None,
        key_file: StrPath | None = None,
        token: str | None = None,
        ca_file: StrPath | None = None,
        audience: Audience = "app",
        tenant: str = "default",
        organization: str = "default",
        worker_id: str = "telha",
        subject: str | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        """With no arguments, it finds this user's own server and key.

        `address`, `key_file` and `ca_file` default to TELHA_ADDRESS, TELHA_KEY_FILE and TELHA_CA_FILE.
        `token` is an access key, or a token that was signed elsewhere, in place of a key and an identity.
        `subject` is the actor of all that it commits.
        `timeout` is the seconds that a call may take, retries included.
        """
        self.identity = Identity(audience, tenant, organization, worker_id, subject)
        target = find_target(address, ca_file)
        if token is not None and (key, key_file) != (None, None):
            raise invalid_input(_TOKEN_SAYS_WHO)
        self._key = find_key(key, key_file) if token is None else FixedToken(token)
        self._timeout = timeout
        self._connection: Connection[Any] = Connection(target, self._open(target))
        self._sign_in()

    @property
    def address(self) -> str:
        return self._connection.address

    def with_options(
        self,
        *,
        audience: Audience | None = None,
        tenant: str | None = None,
        organization: str | None = None,
        worker_id: str | None = None,
        subject: str | None = None,
        timeout: float | None = None,
    ) -> Self:
        """A client on the same connection and key, with another identity or timeout."""
        changes = {
            "audience": audience,
            "tenant": tenant,
            "organization": organization,
            "worker_id": worker_id,
            "subject": subject,
        }
        given: dict[str, Any] = {name: value for name, value in changes.items() if value is not None}
        client = copy.copy(self)
        client.identity = replace(self.identity, **given)
        client._timeout = self._timeout if timeout is None else timeout
        client._sign_in()
        return client

    def _sign_in(self) -> None:
        self._stubs: dict[_Service, object] = {}
        if isinstance(self._key, Key):
            self._intercept(Signer(self._key, self.identity))
        elif self.identity == Identity():
            self._intercept(self._key)
        else:
            # Otherwise `with_options(tenant=…)` would go on reading the token's tenant.
            raise invalid_input(_TOKEN_SAYS_WHO)

    @abstractmethod
    def _open(self, target: Target) -> object: ...

    @abstractmethod
    def _intercept(self, signer: TokenSource) -> None: ...


class Records:
    """One record at a time."""

    def __init__(self, interceptor: Interceptor) -> None:
        self._interceptor = interceptor

    create = blocking(operations.create)
    patch = blocking(operations.patch)
    update = blocking(operations.update)
    delete = blocking(operations.delete)
    get = blocking(operations.get)
    history = iterable(operations.history)


class Client(_Client):
    """The blocking client. Threads may share one."""

    app: stubs.AppLayerServiceStub
    schema: stubs.SchemaServiceStub
    worker: stubs.WorkerServiceStub
    admin: stubs.AdminServiceStub
    info: stubs.InfoServiceStub

    query = iterable(operations.query)
    query_pages = iterable(operations.query_pages)
    relationships = iterable(operations.relationships)
    aggregate = iterable(operations.aggregate)
    snapshot = iterable(operations.snapshot)
    compare = iterable(operations.compare)
    log = iterable(operations.log)
    batch = blocking(operations.batch)
    revert = blocking(operations.revert)
    ingest = blocking(operations.ingest)
    wait = blocking(operations.wait)
    watch = changes.watch

    def server_info(self) -> v1.ServerInfo:
        """Connects, and checks the server's version. Otherwise the first call does."""
        return self._interceptor.server_info()

    def close(self) -> None:
        """Closes the connection, for the clients made by `with_options` too."""
        self._connection.channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, target: Target) -> object:
        return target.open()

    def _intercept(self, signer: TokenSource) -> None:
        self._interceptor = Interceptor(self._connection, signer, self._timeout)
        self.records = Records(self._interceptor)


class AsyncRecords:
    """One record at a time."""

    def __init__(self, interceptor: AsyncInterceptor) -> None:
        self._interceptor = interceptor

    create = awaitable(operations.create)
    patch = awaitable(operations.patch)
    update = awaitable(operations.update)
    delete = awaitable(operations.delete)
    get = awaitable(operations.get)
    history = async_iterable(operations.history)


class AsyncClient(_Client):
    """The asyncio client. Make it inside the event loop that will use it."""

    app: stubs.AppLayerServiceAsyncStub
    schema: stubs.SchemaServiceAsyncStub
    worker: stubs.WorkerServiceAsyncStub
    admin: stubs.AdminServiceAsyncStub
    info: stubs.InfoServiceAsyncStub

    query = async_iterable(operations.query)
    query_pages = async_iterable(operations.query_pages)
    relationships = async_iterable(operations.relationships)
    aggregate = async_iterable(operations.aggregate)
    snapshot = async_iterable(operations.snapshot)
    compare = async_iterable(operations.compare)
    log = async_iterable(operations.log)
    batch = awaitable(operations.batch)
    revert = awaitable(operations.revert)
    ingest = awaitable(operations.ingest)
    wait = awaitable(operations.wait)
    watch = changes.async_watch

    async def server_info(self) -> v1.ServerInfo:
        """Connects, and checks the server's version. Otherwise the first call does."""
        return await self._interceptor.server_info()

    async def close(self) -> None:
        """Closes the connection, for the clients made by `with_options` too."""
        self._connection.upload_channel.close()
        await self._connection.channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _open(self, target: Target) -> object:
        return target.open_async()

    def _intercept(self, signer: TokenSource) -> None:
        self._interceptor = AsyncInterceptor(self._connection, signer, self._timeout)
        self.records = AsyncRecords(self._interceptor)
