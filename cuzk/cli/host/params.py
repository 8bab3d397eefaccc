"""Commands for key files: generate, derive, list, check and fetch."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cuzk.cli import options
from cuzk.cli.app import Invocation, app, command
from cuzk.cli.help import CommandList
from cuzk.errors import KeyFileError

if TYPE_CHECKING:
    from collections import deque
    from pathlib import Path

    import httpx

    from cuzk.filecoin.registry import CircuitSpec
    from cuzk.groth16.derived.derive import Outlook
    from cuzk.keys.store import KeyStore, ListedKey

params = typer.Typer(cls=CommandList, help="Make, derive, list, check and download keys.")
app.add_typer(params, name="params")

Names = Annotated[
    list[str] | None,
    typer.Argument(metavar="[NAME]...", help="Circuits, such as porep-32g, or srs."),
]
GATEWAY = (
    options.flag(
        "gateway",
        list[str],
        "Keys",
        "Where to download from. Several are tried in turn.",
        metavar="URL",
    ),
)


def gateways_of(cli: Invocation) -> "deque[httpx.URL]":
    """Call this before the settings are read, since it turns a repeated flag into two of them."""
    from cuzk.keys.fetch import parse_gateways

    if given := cli.flags.pop("gateway", None):
        cli.flags |= {"gateway": given[0], "gateways": given if given[1:] else None}
    return parse_gateways([cli.settings.gateway, *cli.settings.gateways])


def _store(cli: Invocation) -> "KeyStore":
    from cuzk.keys.store import KeyStore

    return KeyStore.of(cli.settings.engine)


def _specs(names: list[str] | None) -> "list[CircuitSpec]":
    from cuzk.filecoin.registry import all_specs, spec_named

    circuits = (name for name in names or () if not _is_srs(name))
    return list(dict.fromkeys(map(spec_named, circuits)) if names else all_specs())


def _is_srs(name: str) -> bool:
    return name.strip().lower() == "srs"


def _has_srs(names: list[str] | None) -> bool:
    return not names or any(map(_is_srs, names))


def _nothing_in(store: "KeyStore") -> str:
    return f"no keys in {' or '.join(map(str, store.folders()))}{store.older_keys()}"


@command(options.KEYS, options.DEVICES, options.BATCHING, group=params)
def generate(
    cli: Invocation,
    name: options.CircuitName,
    derived: Annotated[bool, typer.Option("--derived", help="Make its derived key too.")] = False,
) -> None:
    """Make a test key. The network does not accept its proofs."""
    from cuzk.engine import Engine

    if _is_srs(name):
        return _generate_srs(cli)
    [spec] = _specs([name])
    _store(cli).generation_target(spec)  # A wrong folder is refused before a device is opened.
    with Engine(cli.settings.engine) as engine, cli.progress(f"Making a {spec.name} key") as bar:
        path = engine.generate_key(spec, bar, derived=derived)
    derived_path = str(engine.keys.derived.path(spec, official=False)) if derived else None
    cli.emit(
        {
            "circuit": spec.name,
            "path": str(path),
            "vk": str(path.with_suffix(".vk")),
            "size": path.stat().st_size,
            "official": False,
            "derived": derived_path,
        },
        f"Wrote the test key {path}" + (f" and its derived key {derived_path}" if derived else ""),
        "Pass --test-params to use it. The network will not accept its proofs.",
    )


def _generate_srs(cli: Invocation) -> None:
    from cuzk.engine import Engine

    _store(cli).srs_target()
    with Engine(cli.settings.engine) as engine, cli.progress("Making an SRS"):
        path = engine.generate_srs()
    cli.emit(
        {"circuit": "srs", "path": str(path), "size": path.stat().st_size, "official": False},
        f"Wrote the test SRS {path}",
        "Pass --test-params to use it. The network will not accept its aggregates.",
    )


@command(options.KEYS, options.DEVICES, group=params)
def derive(cli: Invocation, name: options.CircuitName) -> None:
    """Derive a key that makes the same proofs faster. If it is interrupted, run it again."""
    from cuzk.engine import Engine
    from cuzk.filecoin.registry import spec_named
    from cuzk.settings.values import show_size

    spec, store = spec_named(name), _store(cli)
    store.locate(spec, ".params")  # A missing key or a wrong folder is refused at once.
    target = store.derivation_target(spec, store.find_verifying_key(spec).official)
    stated: dict[str, Any] = dict.fromkeys(("estimated_seconds", "peak_disk_bytes", "resumed_at"))

    def announce(outlook: "Outlook") -> None:
        stated.update(
            estimated_seconds=outlook.seconds,
            peak_disk_bytes=outlook.peak_disk_bytes,
            resumed_at=outlook.share_done,
        )
        start = f"Resuming at {outlook.share_done:.0%}" if outlook.share_done else "Deriving"
        cli.note(
            f"{start}: about {roughly(outlook.seconds)}, and at most "
            f"{show_size(outlook.peak_disk_bytes)} in {target.parent}."
        )

    with Engine(cli.settings.engine) as engine, cli.progress(f"Deriving {spec.name}'s key") as bar:
        path, steps = engine.derive_key(spec, announce, bar)
    size, seconds = path.stat().st_size, sum(steps.values())
    facts = {"circuit": spec.name, "path": str(path), "size": size, "derived": bool(steps)}
    cli.emit(
        facts | stated | {"seconds": seconds, "steps": steps},
        f"Wrote {path} ({show_size(size)}) in {roughly(seconds)}. It agrees with the plain key."
        if steps
        else f"{path} is there already, and sound.",
    )


def roughly(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@command(options.KEYS, group=params, name="list")
def list_keys(cli: Invocation, names: Names = None) -> None:
    """List the key files that are in place. Only their headers are read."""
    from cuzk.settings.values import show_size

    store, wanted = _store(cli), {spec.name for spec in _specs(names)}
    wanted |= {"srs"} if _has_srs(names) else set()
    keys = [key for key in (*store.list(), *store.list_derived()) if key.circuit in wanted]
    lines = []
    for key in keys:
        kind = "derived" if key.derived else "official" if key.official else "test"
        state = "problem" if key.problem else kind
        size = show_size(key.size)
        lines.append(f"{key.circuit:<13}{state:<9}{size:>10}  {key.problem or key.path}")
        if key.outdated:
            lines[-1] += (
                f" (of an earlier version: `cuzk params derive {key.circuit}` makes a quicker one)"
            )
    if not keys and cli.json and store.older_keys():
        cli.note(_nothing_in(store))
    cli.emit(
        [asdict(key) | {"path": str(key.path)} for key in keys], *lines or [_nothing_in(store)]
    )


@command(options.KEYS, options.THREADS, group=params)
def check(
    cli: Invocation,
    names: Names = None,
    rehash: Annotated[
        bool, typer.Option("--rehash", help="Also read files that were checked before.")
    ] = False,
) -> None:
    """Check every byte of the keys. A file is read again only if it has changed."""
    from cuzk.filecoin.circuits import build_circuit
    from cuzk.filecoin.registry import spec_named
    from cuzk.groth16.keyfile import list_lengths
    from cuzk.keys.check import KeyChecker

    store, engine = _store(cli), cli.settings.engine
    checker = KeyChecker(
        store.digests,
        lambda spec: list_lengths(build_circuit(spec, engine.cache)),
        rehash,
        engine.threads,
    )
    results: list[dict[str, Any]] = []
    lines = []
    files = _files_to_check(store, names)
    srs_files = [key.path for key in store.list() if key.circuit == "srs" and _has_srs(names)]
    if not files and not srs_files:
        raise KeyFileError(_nothing_in(store))
    for spec, path in files:
        result: dict[str, Any] = {"circuit": spec.name, "path": str(path), "derived": False}
        try:
            with cli.progress(f"Checking {spec.name}{path.suffix}") as bar:
                checked = checker.check(spec, path, bar)
        except KeyFileError as error:
            results.append(result | {"ok": False, "problem": str(error)})
            lines.append(f"{spec.name:<13}FAILED    {error}")
        else:
            results.append(result | {"ok": True, "problem": None} | asdict(checked))
            lines.append(f"{spec.name:<13}{'official' if checked.official else 'test':<10}{path}")
    for key in store.list_derived():
        spec = spec_named(key.circuit)
        if spec in _specs(names) and key.path == store.derived.path(spec, key.official):
            results.append(result := _check_derived(cli, store, spec, key, rehash))
            state = "derived" if result["ok"] else "FAILED"
            lines.append(f"{spec.name:<13}{state:<10}{result['problem'] or key.path}")
    for path in srs_files:
        results.append(result := _check_srs(cli, store, path, rehash))
        state = "FAILED" if not result["ok"] else "official" if result["official"] else "test"
        lines.append(f"{'srs':<13}{state:<10}{result['problem'] or path}")
    sound = all(result["ok"] for result in results)
    if sound and any(names or path.parent != store.test_folder for path in srs_files):
        store.find_srs()
    for spec, path in files:
        # A sound key may still be one that proving would refuse.
        if sound and (names or path.parent != store.test_folder):
            store.find_verifying_key(spec)
    cli.emit(results, *lines)
    if not sound:
        raise typer.Exit(1)


def _check_srs(cli: Invocation, store: "KeyStore", path: "Path", rehash: bool) -> dict[str, Any]:
    from cuzk.keys.srs import check_srs

    result = {"circuit": "srs", "path": str(path), "derived": False}
    try:
        with cli.progress("Checking the SRS"):
            checked = check_srs(path, store.digests, rehash, cli.settings.engine.threads)
    except KeyFileError as error:
        return result | {"ok": False, "problem": str(error)}
    return result | {"ok": True, "problem": None} | asdict(checked)


def _check_derived(
    cli: Invocation, store: "KeyStore", spec: "CircuitSpec", key: "ListedKey", rehash: bool
) -> dict[str, Any]:
    from cuzk.filecoin.circuits import build_circuit

    result = {"circuit": spec.name, "path": str(key.path), "derived": True}
    try:
        circuit = build_circuit(spec, cli.settings.engine.cache)
        file = store.open_derived(spec, key.official, circuit)
        with cli.progress(f"Checking {key.path.name}") as bar:
            remembered = store.derived.check(file, rehash, bar)
    except KeyFileError as error:
        return result | {"ok": False, "problem": str(error)}
    facts = {"official": key.official, "digest": file.checksums["h"], "remembered": remembered}
    return result | {"ok": True, "problem": None} | facts


def _files_to_check(store: "KeyStore", names: list[str] | None) -> "list[tuple[CircuitSpec, Path]]":
    specs = {spec.name: spec for spec in _specs(names)}
    for spec in specs.values() if names else ():
        store.locate(spec, ".params")  # Lotus's folder has the .vk of every size.
    if names and _has_srs(names):
        store.locate_srs()
    return [(specs[key.circuit], key.path) for key in store.list() if key.circuit in specs]


@command(options.PLAIN_KEYS, GATEWAY, group=params)
def fetch(
    cli: Invocation,
    names: Names = None,
    vk_only: Annotated[
        bool, typer.Option("--vk-only", help="Download only the verifying keys.")
    ] = False,
) -> None:
    """Download official keys. Without a name, this fetches only the verifying keys."""
    from cuzk.keys.fetch import fetch, locked
    from cuzk.keys.manifest import official_files
    from cuzk.snarkpack.srs import SRS_NAME

    gateways, store, specs = gateways_of(cli), _store(cli), _specs(names)
    folder = store.fetch_target()
    suffixes = (".vk", ".params") if names and not vk_only else (".vk",)
    wanted = [(spec.name, spec.cache_name + suffix) for suffix in suffixes for spec in specs]
    wanted += [("srs", SRS_NAME)] if names and _has_srs(names) else []
    results, lines = [], []
    with locked(folder):
        for name, file in wanted:
            entry = official_files()[file]
            with cli.progress(f"Fetching {name}.{file.rpartition('.')[2]}") as bar:
                fetched = fetch(entry, folder, gateways, store.digests, bar)
            path = folder / entry.name
            results.append({"circuit": name, "path": str(path), "downloaded": fetched})
            lines.append(f"{name:<13}{'fetched' if fetched else 'present':<9}{path}")
    cli.emit(results, *lines)
