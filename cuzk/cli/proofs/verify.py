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

_INPUTS = "A C1, vanilla proofs, or Lotus's VerifyInfo as JSON. Flags can give chain data instead."
_DOUBT = "That is also the verdict on a sound proof if any of its public data is wrong: {}."
_OF_A_SEAL = {"comm_d", "ticket", "seed", "unsealedcid", "interactiverandomness"}


def _chain_option(text: str, metavar: str = "BYTES") -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Chain data")


@command(options.REQUEST, options.PLAIN_KEYS, options.THREADS)
def verify(
    cli: Invocation,
    inputs: Annotated[list[Path] | None, typer.Argument(metavar="[INPUT]...", help=_INPUTS)] = None,
    proof: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The proof: raw, in hex or in base64.")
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
    from cuzk.filecoin.formats.proof_files import read_proof
    from cuzk.keys.store import KeyStore
    from cuzk.verdict import find_fault, is_aggregate, proof_bytes, uses_test_key

    flags = {"comm_r": comm_r, "comm_d": comm_d, "ticket": ticket, "seed": seed, "sectors": sectors}
    claim = _read_claim(cli, inputs or [], {k: v for k, v in flags.items() if v is not None})
    size = proof_bytes(claim) if is_aggregate(claim) else None
    data = read_proof(proof, size) if proof else getattr(claim, "proof", None)
    if data is None:
        raise InputError("name the proof's file with --proof")
    engine, spec = cli.settings.engine, claim.spec
    keys = KeyStore(engine.home, engine.params, engine.test_params)
    problem = find_fault(keys, claim, data)
    test_key = uses_test_key(keys, claim)
    facts = {"valid": not problem, "circuit": spec.name, "test_key": test_key, "error": problem}
    if not problem:
        cli.emit(facts, "The proof is valid.", *([TEST_KEY] if test_key else []))
        return
    doubt = _DOUBT.format(", ".join(("the registered proof", *NEEDED[spec.kind])))
    cli.emit(facts | {"error": f"{problem}. {doubt}"}, f"The proof is not valid: {problem}.", doubt)
    raise typer.Exit(1)


def _read_claim(cli: Invocation, inputs: list[Path], chain_flags: dict[str, Any]) -> "Claim":
    from cuzk.filecoin.by_kind import load_statement
    from cuzk.filecoin.chain.chain_json import chain_document, parse_chain_data
    from cuzk.filecoin.formats.files import read_files
    from cuzk.filecoin.request import request_of_files

    flags = cli.request_flags | chain_flags
    if not inputs and not flags:
        raise InputError("give an input, Lotus's VerifyInfo as JSON, or the chain data as flags")
    files = read_files(inputs)
    first = list(islice(files, 2))  # Standard input can be read only once.
    if not first and "sectors" in flags:
        return _read_listed(**flags)
    if not first:
        return parse_chain_data({}, **flags)
    if len(first) == 1 and (document := chain_document(*first[0])):
        return parse_chain_data(document, first[0][0], **flags)
    request = request_of_files(chain(first, files), **cli.request_flags)
    statement = load_statement(request, cli.settings.engine.threads)
    if chain_flags:
        named = ", ".join("--" + name.replace("_", "-") for name in chain_flags)
        raise InputError(f"the input states its own chain data: leave out the input, or {named}")
    return statement


def _read_listed(sectors: Path, **flags: Any) -> "Claim":
    """Read --sectors. Sectors with a seal's fields are an aggregate's, and others a PoSt's."""
    from cuzk.filecoin.chain.aggregate_claim import AggregateClaim
    from cuzk.filecoin.chain.chain_json import parse_chain_data, read_json
    from cuzk.filecoin.chain.sectors_json import parse_sectors

    source, listed = read_json(sectors)
    document = listed if isinstance(listed, dict) else {"sectors": listed}
    entries = document["sectors"] if isinstance(document.get("sectors"), list) else []
    keys = {key.lower() for each in entries if isinstance(each, dict) for key in each}
    if keys & _OF_A_SEAL and "randomness" not in {*flags, *map(str.lower, document)}:
        return AggregateClaim.of(parse_sectors(listed, source, **flags))
    return parse_chain_data(document, source, **flags)
