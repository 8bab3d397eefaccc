"""The command that checks a proof, against a prover's input or against chain data alone."""

from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cuzk.cli import options
from cuzk.cli.app import Invocation, command
from cuzk.cli.outcome import TEST_KEY
from cuzk.errors import InputError

if TYPE_CHECKING:
    from cuzk.verdict import Claim

_INPUTS = "A C1, vanilla proofs, or what Lotus or Curio printed. Flags can give chain data instead."
_DOUBT = "That is also the verdict on a sound proof if any of its public data is wrong: {}."
_UNDER_A_TEST_KEY = (
    "The key is a test key: a proof that was made for the network cannot verify under it."
)
_OF_A_SEAL = {"comm_d", "ticket", "seed", "unsealedcid", "interactiverandomness", "seed_value"}


def _chain_option(text: str, metavar: str = "BYTES") -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Chain data")


@command(options.REQUEST, options.PLAIN_KEYS, options.THREADS)
def verify(
    cli: Invocation,
    inputs: Annotated[list[Path] | None, typer.Argument(metavar="[INPUT]...", help=_INPUTS)] = None,
    proof: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The proof, or an output that holds it.")
    ] = None,
    comm_r: Annotated[str | None, _chain_option("PoRep's sealed CID, or its 32 bytes.")] = None,
    comm_d: Annotated[str | None, _chain_option("PoRep's unsealed CID, or its 32 bytes.")] = None,
    ticket: Annotated[str | None, _chain_option("PoRep's sealing randomness.")] = None,
    seed: Annotated[str | None, _chain_option("PoRep's interactive randomness.")] = None,
    sectors: Annotated[
        Path | None, _chain_option("A JSON list: an aggregate's sectors, or a PoSt's.", "FILE")
    ] = None,
) -> None:
    """Check a proof against its input, or against chain data. This needs only the verifying key."""
    from cuzk.filecoin.chain.data import NEEDED
    from cuzk.filecoin.formats.proof_files import Wanted, read_proof, require_whole
    from cuzk.keys.store import KeyStore
    from cuzk.verdict import (
        find_fault,
        is_aggregate,
        is_of_the_test_key,
        proof_bytes,
        uses_test_key,
    )

    flags = {"comm_r": comm_r, "comm_d": comm_d, "ticket": ticket, "seed": seed, "sectors": sectors}
    flags = {name: value for name, value in flags.items() if value is not None}
    claim, held = _read_claim(cli, inputs or [], flags, with_proof=proof is None)
    size = proof_bytes(claim) if is_aggregate(claim) else None
    if proof:
        wanted = Wanted(claim.spec.kind, getattr(claim, "sector_number", None))
        data = read_proof(proof, size, wanted)
    elif held:
        data = require_whole(held, "the input's proof", size)
    else:
        raise InputError("name the proof's file with --proof")
    engine, spec = cli.settings.engine, claim.spec
    keys = KeyStore(engine.home, engine.params, engine.test_params)
    problem = find_fault(keys, claim, data)
    test_key = uses_test_key(keys, claim)
    facts = {"valid": not problem, "circuit": spec.name, "test_key": test_key, "error": problem}
    if not problem:
        cli.emit(facts, "The proof is valid.", *([TEST_KEY] if test_key else []))
        return
    doubts = [_DOUBT.format(", ".join(("the registered proof", *NEEDED[spec.kind])))]
    if test_key:
        doubts.append(_UNDER_A_TEST_KEY)
    elif is_of_the_test_key(engine.home, claim, data):
        doubts = ["It was made with this home's test key, which the network does not accept."]
    error = " ".join((f"{problem}.", *doubts))
    cli.emit(facts | {"error": error}, f"The proof is not valid: {problem}.", *doubts)
    raise typer.Exit(1)


def _read_claim(
    cli: Invocation, inputs: list[Path], chain_flags: dict[str, Any], with_proof: bool
) -> "tuple[Claim, bytes | None]":
    """Return what the proof claims, and the proof if that came with it."""
    from cuzk.filecoin.by_kind import load_statement
    from cuzk.filecoin.chain.chain_json import chain_document, read_document
    from cuzk.filecoin.formats.files import read_files
    from cuzk.filecoin.request import request_of_files

    flags = cli.request_flags | chain_flags
    if not inputs and not flags:
        raise InputError("give an input, what Lotus or Curio printed, or the chain data as flags")
    files = read_files(inputs)
    first = list(islice(files, 2))  # Standard input can be read only once.
    if not first:
        source, document = read_document(flags.pop("sectors")) if "sectors" in flags else ("", {})
        return _claim_in(document, source, flags, with_proof)
    if len(first) == 1 and (document := chain_document(*first[0])):
        return _claim_in(document, first[0][0], flags, with_proof)
    request = request_of_files(chain(first, files), **cli.request_flags)
    statement = load_statement(request, cli.settings.engine.threads)
    if chain_flags:
        named = ", ".join("--" + name.replace("_", "-") for name in chain_flags)
        raise InputError(f"the input states its own chain data: leave out the input, or {named}")
    return statement, None


def _claim_in(
    document: Any, source: str, flags: dict[str, Any], with_proof: bool
) -> "tuple[Claim, bytes | None]":
    """Sectors with a seal's fields are an aggregate's, and others a PoSt's."""
    from cuzk.filecoin.chain.aggregate_claim import AggregateClaim
    from cuzk.filecoin.chain.chain_json import parse_chain_data, read_document
    from cuzk.filecoin.chain.node_names import NodeFields
    from cuzk.filecoin.chain.sectors_json import aggregate_entries, parse_sectors
    from cuzk.filecoin.formats.proof_files import Wanted, find_proof
    from cuzk.filecoin.registry import Kind

    whole = document if isinstance(document, dict) else {"sectors": document}
    listing = source, document
    if "sectors" in flags and NodeFields(whole).kind is Kind.POREP:  # A commit message's sectors.
        listing = read_document(flags.pop("sectors"))
    name, listed = listing
    listed = aggregate_entries(listed) or listed
    entries = listed.get("sectors") if isinstance(listed, dict) else listed
    entries = entries if isinstance(entries, list) else []
    keys = {key.lower() for each in entries if isinstance(each, dict) for key in each}
    if keys & _OF_A_SEAL and "randomness" not in {*flags, *map(str.lower, whole)}:
        claim = AggregateClaim.of(parse_sectors(listed, name, with_proof=False, **flags))
        holds_proof = with_proof and isinstance(document, dict)
        return claim, find_proof(document, source, Wanted(Kind.POREP)) if holds_proof else None
    data = parse_chain_data(whole, source, with_proof=with_proof, **flags)
    return data, data.proof
