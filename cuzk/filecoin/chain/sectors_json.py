"""A list of sectors as JSON: each one's chain data, and the name of its proof's file."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cuzk.errors import InputError
from cuzk.filecoin.chain.aggregate_claim import MOST_SECTORS, bad_sectors, require_porep
from cuzk.filecoin.chain.chain_json import Location, naming, parse_chain_data, read_document
from cuzk.filecoin.chain.data import ChainData
from cuzk.filecoin.formats.node_output import lowered, objects_in
from cuzk.filecoin.formats.proof_files import Wanted, read_proof
from cuzk.filecoin.formats.spelling import parse_kind
from cuzk.snarkpack.aggregate import aggregate_bytes

_NUMBERS = ("kind", "registered_proof", "miner_id", "sector_number")
_BYTE_STRINGS = ("comm_r", "comm_d", "ticket", "seed")


def read_sectors(path: Location) -> list[ChainData]:
    return read_listing(path)[0]


def read_listing(path: Location) -> tuple[list[ChainData], list[Path]]:
    """The sectors with their proofs, and the files that those came from.

    Names are relative to the list's folder. Lotus's entries hold their proofs.
    """
    source, entries = read_document(path)
    entries = aggregate_entries(entries) or entries
    sectors, files, faults = parse_sectors(entries, source), [], {}
    for i, (sector, entry) in enumerate(zip(sectors, entries, strict=True)):
        name = next((value for key, value in entry.items() if key.lower() == "proof"), None)
        if sector.proof is None and name:
            files.append(Path(path).parent / str(name))
            try:
                sectors[i] = replace(sector, proof=_read_proof_of(sector, files[-1]))
            except InputError as error:
                faults[i] = str(error)
    if faults:
        raise bad_sectors([each.sector_number for each in sectors], faults)
    return sectors, files


def _read_proof_of(sector: ChainData, file: Path) -> bytes:
    # A sector's own aggregate is read too, so that it can be refused as what it is.
    known = sector.proof_type
    size = aggregate_bytes(known.partitions) if known.is_aggregated else None
    try:
        return read_proof(file, size, Wanted(sector.kind, sector.sector_number))
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"its proof must name a file that can be read: {cause}") from None


def aggregate_entries(document: Any) -> list[Any] | None:
    """Return the sectors of Lotus's AggregateSealVerifyProofAndInfos, if the document has one."""
    found = [] if isinstance(document, list) else list(objects_in(document))
    aggregates = [each for each in found if isinstance(each.get("infos"), list)]
    if not aggregates:
        return None
    if any(each != aggregates[0] for each in aggregates):
        raise InputError("the file holds several aggregates: keep one")
    shared = {name: aggregates[0].get(name) for name in ("miner", "sealproof")}
    infos = aggregates[0]["infos"]
    return [shared | lowered(each) if isinstance(each, dict) else each for each in infos]


def parse_sectors(entries: Any, source: str, /, **flags: Any) -> list[ChainData]:
    """Without reading any proof's file. The flags override every entry."""
    if not isinstance(entries, list):
        raise InputError(f"{source} is not a JSON list of sectors")
    if len(entries) > MOST_SECTORS:
        raise InputError(
            f"the chain takes at most {MOST_SECTORS} sectors in one aggregate, "
            f"and {source} lists {len(entries):,}"
        )
    for i, each in enumerate(entries):  # Before it is asked for the fields of its kind.
        if isinstance(each, dict) and each.get("kind"):
            with naming(f"{source}[{i}]"):
                require_porep(parse_kind(str(each["kind"])))
    return [parse_chain_data(each, f"{source}[{i}]", **flags) for i, each in enumerate(entries)]


def sectors_json(sectors: Sequence[ChainData]) -> bytes:
    """The chain data alone, which is what verifying their aggregate takes."""
    entries = [
        {name: getattr(each, name) for name in _NUMBERS}
        | {name: getattr(each, name).hex() for name in _BYTE_STRINGS}
        for each in sectors
    ]
    return json.dumps(entries, indent=1).encode() + b"\n"
