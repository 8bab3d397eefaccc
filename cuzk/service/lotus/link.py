"""The links to the miners of `lotus_miner`, which all call one port."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from starlette.applications import Starlette

from cuzk.errors import InputError
from cuzk.jobs.worker import Worker
from cuzk.proxies import is_loopback
from cuzk.service.http_server import HttpServer
from cuzk.service.lotus.credentials import api_infos
from cuzk.service.lotus.json_rpc import PATH, JsonRpc
from cuzk.service.lotus.membership import Membership
from cuzk.service.lotus.miner import Miner, MinerError, NoMinerError, TokenError
from cuzk.settings import Settings

_FIRST_ANSWER_SECONDS = 3.0
"""No PoSt is served until the settings are checked, so a silent miner is not waited for."""


class LotusLink:
    """It binds and tries its tokens when it is made, so that a wrong setting is refused early."""

    def __init__(self, settings: Settings) -> None:
        assert settings.lotus_miner
        self._settings = settings
        self._miners: list[Miner] = []
        self._memberships: list[Membership] = []
        with ExitStack() as closing:
            for api_info in api_infos(settings.lotus_miner):
                miner = Miner(api_info)
                closing.callback(miner.close)
                if any(other.url == miner.url for other in self._miners):
                    raise InputError(f"lotus_miner names {miner.url} twice")
                self._miners.append(miner)
            self._server = HttpServer("lotus_listen", settings.lotus_listen)
            closing.callback(self._server.close)
            self.address = self._server.address
            for miner in self._miners:
                self._check_settings(miner)
            self._closing = closing.pop_all()

    @property
    def states(self) -> list[dict[str, Any]]:
        return [each.state for each in self._memberships]

    def start(self, worker: Worker, on_change: Callable[[], None]) -> None:
        """`on_change` is called whenever `states` has changed."""
        routes, address = [], self._settings.lotus_address or self.address
        for miner in self._miners:
            path = self._path_of(miner)
            membership = Membership(worker, miner, address, path, on_change)
            self._closing.callback(membership.close)
            self._memberships.append(membership)
            routes.append(JsonRpc(membership.api, miner.require_admin).route(path))
        self._server.start(Starlette(routes=routes))
        for membership in self._memberships:
            membership.start()

    def drain(self) -> None:
        for membership in self._memberships:
            membership.api.draining = True

    def close(self) -> None:
        self.drain()
        self._closing.close()

    def _path_of(self, miner: Miner) -> str:
        """Each of several miners calls its own path, so that no other is shown its token."""
        if len(self._miners) == 1:
            return PATH
        return f"/{hashlib.sha256(str(miner.url).encode()).hexdigest()[:12]}{PATH}"

    def _check_settings(self, miner: Miner) -> None:
        host = self.address.rpartition(":")[0].strip("[]")
        patience, miner.patience = miner.patience, _FIRST_ANSWER_SECONDS
        try:
            miner.require_admin(miner.token)
            miner.require_miner()
        except TokenError as error:
            raise InputError(
                f"{error}. Make one with `lotus-miner auth api-info --perm admin`, and see that "
                "the address is the miner's and not the chain daemon's"
            ) from None
        except NoMinerError as error:
            raise InputError(f"lotus_miner: {error}") from None
        except MinerError:
            return  # The miner may just be restarting.
        finally:
            miner.patience = patience
        elsewhere = not miner.is_local and not self._settings.lotus_address
        if elsewhere and is_loopback(host) and miner.our_host().strip("[]") != miner.url.host:
            raise InputError(
                f"the miner at {miner.url.host} cannot call back to {self.address}: "
                "set lotus_listen to an address that it reaches, such as 0.0.0.0:3457"
            )
