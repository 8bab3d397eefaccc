"""Filecoin's list of official key files."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cuzk.groth16.keyfile import VerifyingKey


@dataclass(frozen=True)
class Entry:
    name: str
    cid: str
    digest: str
    sector_size: int


@cache
def official_files() -> dict[str, Entry]:
    """By file name."""
    listed = json.loads(Path(__file__).with_name("manifest.json").read_bytes())
    return {name: Entry(name, **facts) for name, facts in listed.items()}


def manifest_digest(hasher: hashlib.blake2b) -> str:
    """The manifest cuts BLAKE2b-512 short, which is not the same as BLAKE2b-128."""
    return hasher.hexdigest()[:32]


def vk_digest(vk: VerifyingKey) -> str:
    """The digest that this key's .vk file has."""
    return manifest_digest(hashlib.blake2b(vk.to_bytes()))


def official_stem(digest: str) -> str | None:
    """The name, without a suffix, of the official key whose .vk file has this digest."""
    for entry in official_files().values():
        if entry.digest == digest and entry.name.endswith(".vk"):
            return entry.name.removesuffix(".vk")
    return None
