"""The public surface as lines of text. `python -m tests.release.surface` prints today's."""

import dataclasses
import inspect
import re
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import sqlalchemy
from prometheus_client.parser import text_string_to_metric_families

import cuzk
from cuzk import cli
from cuzk.cli.cuzk_bench import main as bench
from cuzk.engine.status import DeviceStatus, EngineStatus, KeyStatus
from cuzk.incidents import Trouble
from cuzk.service.grpc.schema import SERVICE
from cuzk.settings import load_settings
from cuzk.settings.file import UPSTREAM_KEYS
from cuzk.settings.schema import RULES
from cuzk.storage.ledger.database import Database
from tests.rpc.rig import Rig, StandInEngine, sample


def programs():
    return {"cuzk": cli.root_command(), "cuzk-bench": bench.root_command()}


def _command(name, command):
    yield name
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for position, argument in enumerate(arguments):
        yield f"{name} <argument {position}{'...' * (argument.nargs < 0)}>"
    for each in command.params:
        if each.required:
            yield f"{name} requires {each.name}"
        if each not in arguments:
            yield from (f"{name} {flag}{' VALUE' * (not each.is_flag)}" for flag in each.opts)
    for word, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", inner)


def _callable(name, function):
    yield f"{name}()"
    parameters = inspect.signature(function).parameters.values()
    for position, each in enumerate(each for each in parameters if each.name != "self"):
        place = "keyword" if each.kind is each.KEYWORD_ONLY else position
        if each.default is each.empty and each.kind is not each.VAR_POSITIONAL:
            yield f"{name}() requires {each.name}"
        default = "" if each.default is each.empty else f"={each.default!r}"
        yield f"{name}({place}: {each.name}{default})"


def _export(name, value):
    if not inspect.isclass(value):
        yield from _callable(name, value)
    elif issubclass(value, Exception):
        yield f"{name} is a {value.__base__.__name__}"
        yield from (f"{name}.{each}" for each in inspect.get_annotations(value))
    elif value is cuzk.JobHandle:  # Only a client makes one.
        yield f"{name}.job_id"
        yield from _methods(name, value)
    elif value is cuzk.Proof:  # Only the prover makes one.
        yield from (f"{name}.{each.name}" for each in dataclasses.fields(value))
    else:
        yield from _callable(name, value)
        if value in (cuzk.Prover, cuzk.Client):
            yield from _methods(name, value)


def _methods(name, kind):
    for method, value in vars(kind).items():
        if callable(value) and not method.startswith("_"):
            yield from _callable(f"{name}.{method}", value)


def _grpc():
    for method in SERVICE.methods:
        yield f"grpc {method.full_name}({method.input_type.name}) {method.output_type.name}"
    enums = [*SERVICE.file.enum_types_by_name.values()]
    for message in SERVICE.file.message_types_by_name.values():
        enums += message.enum_types
        for field in message.fields:
            yield f"grpc {message.name}.{field.name} = {field.number}, of type {field.type}"
    yield from (f"grpc {e.name}.{value.name} = {value.number}" for e in enums for value in e.values)


class _EngineWithACard(StandInEngine):
    def provenance(self):
        return {"backend": "cuda"}

    def status(self):
        card, key = DeviceStatus(0, "card", 2, 1, None, None), KeyStatus("wpost-2k", 1, 0, 0)
        return EngineStatus((card,), (key,), 0, 0)


def _http(home):
    """The routes and the metrics of a running service."""
    settings = load_settings(
        {"home": home, "listen": "127.0.0.1:0", "metrics_listen": "127.0.0.1:0"}
    )
    with closing(Rig(settings, _EngineWithACard(settings.engine))) as rig:
        rig.prove(sample("wpost"))
        yield from (f"http GET {page.path}" for page in rig.server.pages)
        text = rig.client.GetMetrics().prometheus_text
    yield from (f"metric {line}" for line in re.findall(r"^# TYPE (cuzk_.*)", text, re.MULTILINE))
    for family in text_string_to_metric_families(text):
        for each in family.samples if family.name.startswith("cuzk_") else ():
            yield from (f"metric {each.name} {{{label}}}" for label in each.labels)


def _views(home):
    with closing(Database(home)) as database:
        ledger = sqlalchemy.inspect(database.engine)
        for view in ledger.get_view_names():
            yield from (f"sql {view}.{column['name']}" for column in ledger.get_columns(view))


def _flows():
    from cuzk.flows.regressions import EVENT
    from cuzk.flows.runtime.deployments import FLOWS

    yield f"event {EVENT}"
    yield from (f"incident {kind}" for kind in Trouble)
    for name, flow in FLOWS.items():
        yield from _callable(f"flow {name}", flow.fn)


@cache
def surface():
    lines = [line for name in dir(cuzk) for line in _export(f"cuzk.{name}", getattr(cuzk, name))]
    lines += [f"from cuzk import * gives {name}" for name in cuzk.__all__]
    lines += [line for name, program in programs().items() for line in _command(name, program)]
    lines += [f"setting {name}" for name in (*RULES, *UPSTREAM_KEYS)]
    with tempfile.TemporaryDirectory() as home:
        return sorted({*lines, *_grpc(), *_http(Path(home)), *_views(Path(home)), *_flows()})


if __name__ == "__main__":
    print(*surface(), sep="\n")
