"""What Lotus and Curio call each field of the chain data. To read a new output, add its names."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from cuzk.errors import InputError
from cuzk.filecoin.formats.node_output import objects_in
from cuzk.filecoin.registry import Kind

SEAL_TYPE = "seal_type"
"""A sector's seal type, from which the type of its Snap proof follows."""
_SEAL_TYPES = ("sealproof", "reg_seal_proof", "sectortype")
_OWNER = {
    "miner_id": ("prover", "sp_id", "spid", "miner"),
    "sector_number": ("sectorid", "number", "sector_number", "sector_num", "sectornumber"),
}
_POST = {
    "miner_id": _OWNER["miner_id"],
    "registered_proof": ("postproof",),
    "randomness": ("randomness",),
    "sectors": ("challengedsectors",),
}
_SEALED = ("cidcommr", "commr", "sectorkeycid", "orig_sealed_cid", "tree_r_cid", "treer", "sealed")
"""These name the first seal's CID even after a Snap, as SealedCID does not."""
_UNSEALED = ("cidcommd", "commd", "orig_unsealed_cid", "tree_d_cid", "treed", "unsealed")
NAMES: dict[Kind, dict[str, tuple[str, ...]]] = {
    Kind.POREP: _OWNER
    | {
        "registered_proof": _SEAL_TYPES,
        "comm_r": (*_SEALED, "sealedcid"),
        "comm_d": (*_UNSEALED, "unsealedcid"),
        "ticket": ("ticket", "ticket_value", "ticketvalue", "randomness"),
        "seed": ("seed", "seed_value", "seedvalue", "interactiverandomness"),
    },
    Kind.SNAP: _OWNER
    | {
        "registered_proof": ("updateprooftype", "updateproofstype", "upgrade_proof"),
        SEAL_TYPE: _SEAL_TYPES,
        "comm_r_old": ("oldsealedsectorcid", *_SEALED),
        "comm_r_new": (
            *("newsealedsectorcid", "newsealed"),
            *("update_sealed_cid", "updatesealedcid", "updatesealed"),
        ),
        "comm_d_new": (
            *("newunsealedsectorcid", "newunsealed"),
            *("update_unsealed_cid", "updateunsealedcid", "updateunsealed"),
        ),
    },
    Kind.WPOST: _POST,
    Kind.WINNING: _POST,
}
"""The names are in lower case. Where an output has several of a field's, the first one counts."""
_TELLING = (
    (Kind.POREP, {"cidcommr", "commr"}),  # A sector's status, even if the sector was snapped.
    (Kind.SNAP, {*NAMES[Kind.SNAP]["registered_proof"], *NAMES[Kind.SNAP]["comm_r_new"]}),
    (Kind.WPOST, {"challengedsectors", "postproof"}),
    (Kind.POREP, {*NAMES[Kind.POREP]["seed"], *NAMES[Kind.POREP]["comm_r"]}),
    (Kind.POREP, {"sectoractivations", "infos"}),
)


class NodeFields:
    """The values in a node's output, by the names that it gives them."""

    def __init__(self, document: Any) -> None:
        self._values: dict[str, list[Any]] = defaultdict(list)
        for fields in objects_in(document):
            if fields.get("activation") == 0:  # The seal type of a sector not on chain reads 0.
                fields = fields | {"sealproof": None}
            for name, value in fields.items():
                if isinstance(value, dict):  # A CID, or a ticket or a seed with its epoch.
                    value = value.get("/", value.get("Value"))
                if value not in (None, "", b"", []):
                    self._values[name].append(value)

    @property
    def kind(self) -> Kind | None:
        """The kind of proof that the output is about, if any. Both PoSts count as WindowPoSt."""
        return next((kind for kind, names in _TELLING if names & self._values.keys()), None)

    def value(self, names: Collection[str]) -> Any:
        name = next((name for name in names if name in self._values), None)
        values = self._values[name] if name else [None]
        if any(str(each) != str(values[0]) for each in values[1:]):
            raise InputError(f"it has different values of {name}: keep the lines of one proof")
        return values[0]
