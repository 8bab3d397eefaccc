"""A list of sectors as JSON: each one's chain data, and the name of its proof's file."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cuzk.errors import InputError
from cuzk.filecoin.chain import ChainData
from cuzk.filecoin.chain_json import Location, parse_chain_data, read_json
from cuzk.filecoin.proof_files import read_proof

_NUMBERS = ("kind", "registered_proof", "miner_id", "sector_number")
_BYTE_STRINGS = ("comm_r", "comm_d", "ticket", "seed")


def read_sectors(path: Location) -> list[ChainData]:
    """Names of proofs are relative to the list's folder. Lotus's entries hold their proofs."""
    source, entries = read_json(path)
    sectors = parse_sectors(entries, source)
    return [_with_proof(*each, Path(path).parent) for each in zip(sectors, entries, strict=True)]


def parse_sectors(entries: Any, source: str, /, **flags: Any) -> list[ChainData]:
    """Without reading any proof's file. The flags override every entry."""
    if not isinstance(entries, list):
        raise InputError(f"{source} is not a JSON list of sectors")
    return [parse_chain_data(each, f"{source}[{i}]", **flags) for i, each in enumerate(entries)]


def sectors_json(sectors: Sequence[ChainData]) -> bytes:
    """The chain data alone, which is what verifying their aggregate takes."""
    entries = [
        {name: getattr(each, name) for name in _NUMBERS}
        | {name: getattr(each, name).hex() for name in _BYTE_STRINGS}
        for each in sectors
    ]
    return json.dumps(entries, indent=1).encode() + b"\n"


def _with_proof(sector: ChainData, entry: dict[str, Any], folder: Path) -> ChainData:
    name = next((value for key, value in entry.items() if key.lower() == "proof"), None)
    if sector.proof is not None or not name:
        return sector
    if not isinstance(name, str):
        raise InputError(f"sector {sector.sector_number}'s proof must be the name of a file")
    try:
        return replace(sector, proof=read_proof(folder / name))
    except InputError as error:
        raise InputError(f"sector {sector.sector_number}: {error}") from None
