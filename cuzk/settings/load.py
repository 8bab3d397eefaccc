"""Merging the sources of settings."""

import logging
import os
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cuzk.errors import InputError
from cuzk.host import total_memory
from cuzk.settings.file import ConfigFile, Given, read_config
from cuzk.settings.schema import ENGINE_RULES, GIB, RULES, EngineSettings, Settings, default_home
from cuzk.settings.show import shown
from cuzk.settings.values import show_size

_FOREIGN_VARIABLES = {"gateway": "IPFS_GATEWAY"}
"""What Lotus and Curio read, honoured after our own variable."""

log = logging.getLogger(__name__)


def load_settings(flags: Mapping[str, Any] | None = None, config: Path | None = None) -> Settings:
    """Flags are keyed by setting. Each is text or a value, or None where it was not given."""
    given = _from_environment() | _from_flags(flags or {})
    path = config or _default_config(given)
    file = read_config(path) if path else ConfigFile()
    if file.ignored:
        log.warning("%s: these keys mean nothing here: %s", path, ", ".join(file.ignored))
    # A bad value is an error even where another source overrides it.
    values = {name: _parse(name, item) for name, item in (*file.given.items(), *given.items())}
    sources = {name: item.source for name, item in (file.given | given).items()}
    _share_total_budget(values, sources)
    _keep_to_named_gateways(values, sources)
    engine = {name: values.pop(name) for name in ENGINE_RULES if name in values}
    return Settings(
        engine=EngineSettings(**engine), sources=sources, ignored=tuple(file.ignored), **values
    )


def config_path(flags: Mapping[str, Any], config: Path | None) -> Path:
    """Return the config file that is in effect, or else where one would be looked for."""
    given = _from_environment() | _from_flags(flags)
    return config or _default_config(given) or _home(given) / "config.toml"


def _from_flags(flags: Mapping[str, Any]) -> dict[str, Given]:
    if unknown := sorted(set(flags) - set(RULES)):
        raise InputError(f"there is no setting called {unknown[0]}; `cuzk config` lists them")
    return {
        name: Given(value, f"--{name.replace('_', '-')}")
        for name, value in flags.items()
        if value is not None
    }


def _from_environment() -> dict[str, Given]:
    variables = [*_FOREIGN_VARIABLES.items(), *((name, f"CUZK_{name.upper()}") for name in RULES)]
    return {
        name: Given(os.environ[variable], variable)
        for name, variable in variables
        if os.environ.get(variable)
    }


def _default_config(given: dict[str, Given]) -> Path | None:
    if named := os.environ.get("CUZK_CONFIG"):
        return Path(named)
    path = _home(given) / "config.toml"
    return path if os.path.lexists(path) else None


def _home(given: dict[str, Given]) -> Path:
    home: Path = _parse("home", given["home"]) if "home" in given else default_home()
    return home


def _parse(name: str, given: Given) -> Any:
    try:
        return RULES[name].parse(given.value)
    except ValueError as error:
        value = "its value" if RULES[name].secret else reprlib.repr(shown(name, given.value))
        raise InputError(f"{given.source}: {value} is not valid: {error}") from None


def _keep_to_named_gateways(values: dict[str, Any], sources: dict[str, str]) -> None:
    """The public gateways are for those who name none."""
    if "gateway" in values and "gateways" not in values:
        values["gateways"], sources["gateways"] = (), f"none, given {sources['gateway']}"
    elif values.get("gateways") and "gateway" not in values:
        values["gateway"], sources["gateway"] = values["gateways"][0], sources["gateways"]


def _share_total_budget(values: dict[str, Any], sources: dict[str, str]) -> None:
    """Lower the engine's two budgets until together they keep within the total."""
    total, source = values.get("total_budget"), "total_budget"
    if total is None:
        if (margin := values.get("safety_margin")) is None:
            return
        memory = total_memory()
        total, source = memory - margin, "safety_margin"
        if total <= 0:
            raise InputError(
                f"{sources[source]}: {show_size(margin)} leaves nothing of the "
                f"{show_size(memory)} of memory that this process may use"
            )
    working, pinned = values.get("working_memory_budget"), values.get("pinned_budget")
    if working is None:
        # Assignments are small beside keys: the largest, WindowPoSt's, takes 4 GiB.
        spare = 0 if pinned is None else total - pinned
        working = max(spare, min(max(total // 8, 5 * GIB), total // 2, 9 * GIB))
    if pinned is None:
        pinned = max(total - working, 0)
    wanted = max(pinned + working, total, 1)
    for name, budget in (("pinned_budget", pinned), ("working_memory_budget", working)):
        if values.get(name) != (share := budget * total // wanted):
            values[name], sources[name] = share, f"a share, given {sources[source]}"
