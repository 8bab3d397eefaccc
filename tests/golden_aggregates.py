"""The reference's aggregates, with the sectors and keys that they were made of."""

from functools import cache
from pathlib import Path

from cuzk.filecoin.chain.aggregate_claim import AggregateClaim
from cuzk.filecoin.chain.sectors_json import read_sectors
from cuzk.groth16.keyfile import read_verifying_key
from cuzk.groth16.verify import decode_key
from cuzk.snarkpack.srs import SRS_NAME, open_srs
from cuzk.snarkpack.verify import find_fault

AGGREGATES = Path(__file__).parent / "golden/aggregation"
AGGREGATE_NAMES = sorted(path.name for path in AGGREGATES.glob("porep-*"))
KEYS = AGGREGATES / "params"


@cache
def golden_sectors(name):
    return tuple(read_sectors(AGGREGATES / name / "sectors.json"))


def golden_aggregate(name):
    return (AGGREGATES / name / "aggregate.bin").read_bytes()


@cache
def golden_srs():
    return open_srs(KEYS / SRS_NAME)


def golden_key(spec):
    return decode_key(read_verifying_key(KEYS / f"{spec.cache_name}.vk"))


def fault_of(data, sectors, head=None):
    claim = AggregateClaim.of(sectors)
    key = golden_key(claim.spec)
    return find_fault(head or golden_srs().head, key, data, claim.inputs, claim.binding)
