"""The public surface as lines of text. `python -m tests.release.surface` prints today's."""

import dataclasses
import inspect
from importlib import import_module

import typer

import cuzk
from flows import cli
from flows.rpc import bench
from flows.settings.schema import RULES


def programs():
    for module in cli._MODULES:
        import_module(f"flows.cli.{module}")
    return {
        "cuzk": typer.main.get_command(cli.app),
        "cuzk-bench": typer.main.get_command(bench.app),
    }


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
    elif value is cuzk.Proof:  # Only the prover makes one.
        yield from (f"{name}.{each.name}" for each in dataclasses.fields(value))
    else:
        yield from _callable(name, value)
        for method in vars(value) if value is cuzk.Prover else ():
            if not method.startswith("_"):
                yield from _callable(f"{name}.{method}", getattr(value, method))


def surface():
    lines = [line for name in cuzk.__all__ for line in _export(f"cuzk.{name}", getattr(cuzk, name))]
    lines += [line for name, program in programs().items() for line in _command(name, program)]
    return sorted({*lines, *(f"setting {name}" for name in RULES)})


if __name__ == "__main__":
    print(*surface(), sep="\n")
