"""Options that several commands share. None of them has a default: settings supply those."""

from contextlib import suppress
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

import typer

from cuzk.errors import InputError

Flags = tuple[Parameter, ...]


def flag(
    name: str, kind: Any, panel: str, text: str, *aliases: str, metavar: str = ""
) -> Parameter:
    """Make the option `--name`, whose value becomes the setting or request field `name`."""
    option = typer.Option(
        "--" + name.replace("_", "-"),
        *aliases,
        help=text,
        metavar=metavar or None,
        rich_help_panel=panel,
        show_default=False,
    )
    annotation = Annotated[kind | None, option]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


COMMON: Flags = (
    flag("json", bool, "General", "Print one JSON value on standard output."),
    flag("config", Path, "General", "A TOML file of settings.", "-c", metavar="FILE"),
    flag("home", Path, "General", "The folder of cuzk's state.", metavar="DIR"),
)

PLAIN_KEYS: Flags = (
    flag("params", Path, "Keys", "The folder of keys.", metavar="DIR"),
    flag("test_params", bool, "Keys", "Accept test keys, whose proofs the network refuses."),
)
KEYS: Flags = (
    *PLAIN_KEYS,
    flag("derived_params", Path, "Keys", "The folder of derived keys.", metavar="DIR"),
)

THREADS: Flags = (flag("threads", int, "Engine", "How many CPU threads to use.", metavar="N"),)

DEVICES: Flags = (
    flag("backend", str, "Engine", "Where the arithmetic runs.", metavar="auto|cuda|cpu"),
    *THREADS,
    flag(
        "devices",
        str,
        "Engine",
        "The cards to use, by CUDA's numbers, such as 0,2.",
        metavar="LIST",
    ),
    flag("vram", str, "Engine", "The most memory to use on each card.", metavar="SIZE"),
)
BATCHING: Flags = (
    flag(
        "batch_partitions",
        int,
        "Engine",
        "How many partitions share one pass over the key.",
        metavar="N",
    ),
)
ENGINE: Flags = (
    *DEVICES,
    *BATCHING,
    flag("plain_key", bool, "Engine", "Prove without the derived key."),
)

REQUEST: Flags = (
    flag(
        "type", str, "Request", "porep (the default), snap, wpost or winning.", "-t", metavar="KIND"
    ),
    flag("registered_proof", str, "Request", "The proof type's number or name.", metavar="TYPE"),
    flag("miner_id", str, "Request", "The miner, such as 1000 or f01000.", metavar="ID"),
    flag("sector_num", str, "Request", "The sector's number.", metavar="N"),
    flag("randomness", str, "Request", "A PoSt's challenge: 32 bytes, in hex.", metavar="BYTES"),
    flag("comm_r_old", str, "Request", "Snap's commitment to the old replica.", metavar="BYTES"),
    flag("comm_r_new", str, "Request", "Snap's commitment to the new replica.", metavar="BYTES"),
    flag("comm_d_new", str, "Request", "Snap's commitment to the new data.", metavar="BYTES"),
)

FILTERS: Flags = (
    flag(
        "since",
        str,
        "Filters",
        "Start at this date, time, or age such as 12h.",
        metavar="WHEN",
    ),
    flag("until", str, "Filters", "End at this date, time or age.", metavar="WHEN"),
    flag(
        "kind",
        str,
        "Filters",
        "porep, snap, wpost, winning or aggregate.",
        "--type",
        metavar="KIND",
    ),
    flag("circuit", str, "Filters", "A circuit, such as porep-32g.", metavar="NAME"),
    flag("miner", str, "Filters", "A miner, such as 1000 or f01000.", "--miner-id", metavar="ID"),
    flag("sector", str, "Filters", "A sector's number.", "--sector-num", metavar="N"),
    flag("label", str, "Filters", "The label that runs were given.", metavar="LABEL"),
    flag(
        "status",
        str,
        "Filters",
        "queued, running, completed, failed, cancelled or crashed.",
        metavar="STATUS",
    ),
    flag("host", str, "Filters", "The name of the host that proved.", metavar="NAME"),
)

Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="INPUT...", help="A sector's C1, or vanilla proofs; - is standard input."
    ),
]
CircuitName = Annotated[str, typer.Argument(metavar="NAME", help="A circuit, such as porep-32g.")]
JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id, or the start of one.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Write the raw proof to this file.")
]
PartitionProofs = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A file for the 192-byte proofs in a non-interactive PoRep."),
]
Label = Annotated[str | None, typer.Option(help="A name for the batch, and for its timings.")]
Empty = Annotated[
    bool, typer.Option("--empty", help="Use a committed-capacity sector, whose data is zeros.")
]
Direct = Annotated[
    bool, typer.Option("--direct", help="Skip Prefect and checkpoints; a crash loses the work.")
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Prove again, even if a proof is stored.")]
Threshold = Annotated[
    str, typer.Option(metavar="PERCENT", help="Smaller changes than this are ignored.")
]


def fraction(threshold: str) -> float:
    with suppress(ValueError):
        if 0 <= (percent := float(threshold.removesuffix("%"))) <= 1e6:
            return percent / 100
    raise InputError(f"--threshold takes a percentage such as 10 or 2.5%, not {threshold!r}")
