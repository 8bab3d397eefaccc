"""Proving with a derived key, and without one that is faulty."""

import json
import os
from dataclasses import replace

import pytest

from cuzk.engine import Engine, EngineSettings, shares
from cuzk.engine import derived as choosing
from cuzk.engine.memory.plan import Needs
from cuzk.errors import CancelledError, InputError
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.circuits import build_circuit, synthesize
from cuzk.filecoin.registry import Kind, make_spec, spec_named
from cuzk.groth16.derived.file import (
    HEAD_BYTES,
    DerivedKeyError,
    open_derived,
    read_reference,
    reference_checksum,
    seal,
    work_folder,
)
from cuzk.groth16.qap import Form, qap_of
from cuzk.keys.derived import FORMS
from cuzk.keys.scrub import Scrubber
from cuzk.keys.store import KeyStore
from cuzk.trace import Trace
from tests.engine.conftest import GOLDEN, golden_setup
from tests.engine.rig import TINY, MiB, sample, verifies
from tests.engine.test_golden import fixed_proof, sha256
from tests.groth16.version_1 import version_1_file

WPOST = spec_named("wpost-2k")
slow = pytest.mark.slow


def folders(root):
    return {"params": root, "derived_params": root / "derived"}


def uses_derived_key(engine):
    return [bool(each.key.derived) for each in engine._runners[0].loaded_keys()] == [True]


@pytest.fixture(scope="session")
def golden_derived(backend, made_once):
    def fill(root):
        with Engine(EngineSettings(**folders(root), backend=backend)) as engine:
            engine.generate_key(WPOST, trapdoor=golden_setup("wpost-2k")[0], derived=True)

    return made_once(f"wpost-derived-{backend}", fill) / "derived"


def give_posts_a_reference(patch):
    """The smallest seal is far larger than the smallest PoSt."""
    patch.setitem(FORMS, Kind.WPOST, Form(referenced=True, folded=True))
    patch.setattr("cuzk.engine.engine.reference_for", lambda spec, *_: synthesize(sample(spec), 0))


def write_version_1(engine, spec, shift):
    key, path = engine.find_key(spec).digest, engine.keys.derivation_target(spec, official=False)
    secret = golden_setup("wpost-2k")[0]
    path.write_bytes(version_1_file(key, spec.name, build_circuit(spec), secret, shift))
    return path


@pytest.mark.parametrize(
    "settings",
    [
        {"vram": 16 * MiB, "pinned_budget": 4 * MiB, "page_cache": False},
        *(
            pytest.param(settings, marks=slow)
            for settings in (
                {},
                {"threads": 1, "batch_partitions": 1, "arena_reuse": False, "overlap": False},
                {"window_bits": 9, "affine_rounds": 5, "adder_waves": 2, "b_g2": "cpu"},
                {"vram": 13 * MiB},
                {"vram": 20 * MiB, "pinning": "none", "devices": (0, 0)},
            )
        ),
    ],
    ids=str,
)
def test_fixed_blinding_gives_the_reference_s_proof(
    open_engine, golden_derived, monkeypatch, settings
):
    monkeypatch.setattr(shares, "_CONTEXT_BYTES", 0)
    monkeypatch.setattr(shares, "_CARD_MARGIN", 0)
    engine = open_engine(derived_params=golden_derived, **settings)
    expected = (GOLDEN / "cases/wpost-2k/proof-fixed-rs.bin").read_bytes()
    assert fixed_proof(engine, "wpost-2k") == expected
    assert uses_derived_key(engine)


@slow
def test_the_released_bytes_of_version_1_give_the_reference_s_proof(open_engine, tmp_path):
    """With PoRep's pair, under which the rows that fill the domain up have terms too."""
    engine = open_engine(derived_params=tmp_path)
    assert sha256(write_version_1(engine, WPOST, (0, 1))) == (
        "d6c28e060b6a565cddb424b1e6a86e5f016c2132c71802fc9603498e2c7f94ad"
    )
    expected = (GOLDEN / "cases/wpost-2k/proof-fixed-rs.bin").read_bytes()
    assert fixed_proof(engine, "wpost-2k") == expected and uses_derived_key(engine)


def test_version_2_of_the_format_stays_as_it_is(golden_derived):
    """A change here means that the files that operators have derived need a new version."""
    assert sha256(golden_derived / "wpost-2k-test.derived") == (
        "78addbf6a1cbde16e3b42d86b587812e00a5fd48883875a00baf13d4af8754b3"
    )


@slow
@pytest.mark.parametrize(
    ("name", "checksum"),
    [
        ("porep-2k", "5418a9f1dfc5215b213ce06c58f7f7ca"),
        ("snap-2k", "1295ae7700229b346debbefd3826217f"),
    ],
)
def test_every_host_takes_the_same_reference_witness(tmp_path, name, checksum):
    """A change here spoils no file, but two releases would derive different ones."""
    assert reference_checksum(choosing.reference_for(spec_named(name), 1, tmp_path)) == checksum


def test_a_reference_witness_leaves_the_sums_as_they_are(tiny_engine, root):
    def sums(**settings):
        job = tiny_engine(**folders(root), **settings).job(statement)
        z = job.synthesize(0, Trace())
        return job.derived_key, job.sum_g1(0, z, Trace()), job.sum_b_g2(0, z, Trace())

    statement = sample()
    assert sums() == (True, *sums(plain_key=True)[1:])


@pytest.mark.long
def test_a_seal_s_derived_key_gives_the_plain_key_s_sums(open_engine, tmp_path):
    spec = make_spec(Kind.SNAP, 2 << 10, challenges=1)
    engine = open_engine(**folders(tmp_path))
    engine.generate_key(spec, derived=True)
    for empty in False, True:
        statement, found = load_statement(make_sample(spec, 1, empty=empty), spec=spec), {}
        for plain_key in False, True:
            engine.reconfigure(replace(engine.settings, plain_key=plain_key))
            job = engine.job(statement)
            found[job.derived_key] = job.sum_g1(0, job.synthesize(0, Trace()), Trace())
        assert found[True] == found[False]


def test_a_derived_post_needs_no_more_of_a_card_than_a_plain_one():
    circuit = build_circuit(replace(TINY, sectors=40))
    plain, derived = (
        Needs(qap_of(circuit, form), ["h"], True) for form in (None, FORMS[Kind.WPOST])
    )
    assert (derived.tables, derived.least_arena) == (plain.tables, plain.least_arena)


@slow
def test_deriving_gives_the_bytes_that_the_trapdoor_gives(open_engine, golden_derived, tmp_path):
    path, _ = open_engine(derived_params=tmp_path).derive_key(WPOST)
    assert path.read_bytes() == (golden_derived / path.name).read_bytes()


@pytest.fixture
def root(backend, made_once):
    """A folder with the tiny key, and a derived key that is folded and has a reference witness."""

    def fill(root):
        settings = EngineSettings(**folders(root), backend=backend)
        with Engine(settings) as engine, pytest.MonkeyPatch.context() as patch:
            give_posts_a_reference(patch)
            engine.generate_key(TINY, trapdoor=golden_setup("wpost-2k")[0], derived=True)

    return made_once(f"tiny-derived-{backend}", fill)


@pytest.fixture
def path(root):
    return root / "derived" / "wpost-2k-test.derived"


def proved(engine, partitions=1):
    job = engine.job(sample(TINY, partitions))
    assert verifies(job, job.prove(Trace()))
    return job


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def repeat_a_point(path):
    overwrite(path, HEAD_BYTES, path.read_bytes()[HEAD_BYTES + 96 :][:96])


def spoil_the_end_of(name):
    return lambda path: overwrite(path, open_derived(path).origin.sections[name].end - 9, b"damage")


def relabel(path, **changes):
    file = open_derived(path)
    seal(path, replace(file.origin, **changes), read_reference(file))


def move_a_point(path):
    points = open_derived(path).origin.points
    relabel(path, points=points | {"l": points["l"] - 1, "a": points["a"] + 1})


def warnings(caplog):
    return [each.message for each in caplog.records if "set aside" in each.message]


def test_it_is_used_from_when_it_appears_unless_the_plain_key_is_asked_for(tiny_engine, root, path):
    engine, hidden = tiny_engine(**folders(root)), path.rename(root / "hidden")
    plain = proved(engine)
    hidden.rename(path)
    derived = proved(engine)
    assert derived.derived_key and not plain.derived_key and not derived.redone
    assert derived.key == plain.key  # And so a job's id is the same.
    engine.reconfigure(replace(engine.settings, plain_key=True))
    assert not engine.job(sample()).derived_key


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (repeat_a_point, "is damaged: its list h has the checksum"),
        (lambda path: overwrite(path, path.stat().st_size - 1, b"??"), "is damaged: it has"),
        (lambda path: overwrite(path, 50, b"?"), "its head has the wrong checksum"),
        (lambda path: overwrite(path, 26, b"3"), "of version 3, and this cuzk reads 1 to 2"),
        (spoil_the_end_of("a"), "is damaged: its list a has the checksum"),
        (spoil_the_end_of("reference"), "is damaged: its reference witness has the checksum"),
        (lambda path: relabel(path, fold="0" * 32), "is stale: its head's fold is 000"),
        (move_a_point, "is stale: its head's points is"),
        (lambda path: os.truncate(path, 100_000), "is truncated"),
        (lambda path: os.truncate(path, 100), "is truncated"),
        (lambda path: os.truncate(path, 0), "not a derived key"),
        (lambda path: path.unlink() or os.mkfifo(path), "not a plain file"),
        (lambda path: path.unlink() or path.symlink_to("nowhere"), "cannot read"),
        (lambda path: relabel(path, key="0" * 32), "is stale: it is derived from the key 000"),
        (lambda path: relabel(path, constraints=7), "is stale: it is derived for a circuit of 7"),
        (lambda path: relabel(path, circuit="snap-2k"), "is derived for snap-2k"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_file_is_named_once_and_not_used(root, path, caplog, spoil, named):
    store, key = KeyStore(root, root, True), open_derived(path).origin.key
    sound = path.read_bytes()
    spoil(path)
    for _ in range(2):
        assert store.derived.find(TINY, path, key, build_circuit(TINY)) is None
    [warning] = warnings(caplog)
    assert named in warning and str(path) in warning
    path.unlink()
    path.write_bytes(sound)
    assert store.derived.find(TINY, path, key, build_circuit(TINY))


@pytest.mark.parametrize("on_the_curve", [False, True])
def test_damage_that_shows_only_in_proving_costs_no_proof(
    tiny_engine, root, path, caplog, on_the_curve
):
    """As when the disk changes a file that has been checked."""
    engine = tiny_engine(**folders(root))
    repeat_a_point(path) if on_the_curve else spoil_the_end_of("l")(path)
    engine.keys.derived.trust(path)
    waiting = engine.job(sample())
    job = proved(engine, partitions=2)
    assert not job.derived_key and job.redone == 4 * on_the_curve
    assert verifies(waiting, waiting.prove(Trace())) and not waiting.redone
    assert not engine.job(sample()).derived_key
    [warning] = warnings(caplog)
    assert path.name in warning
    with pytest.raises(DerivedKeyError, match="checksum"):  # As the next process finds it.
        KeyStore.of(engine.settings).derived.check(open_derived(path))


def test_a_reference_witness_that_changes_after_its_check_is_not_used(
    tiny_engine, root, path, caplog
):
    engine = tiny_engine(**folders(root))
    spoil_the_end_of("reference")(path)
    engine.keys.derived.trust(path)
    job = proved(engine)
    assert not job.derived_key and not job.redone
    [warning] = warnings(caplog)
    assert "its reference witness has changed" in warning


@slow
def test_a_file_of_version_1_serves_until_its_successor_is_there(tiny_engine, root, caplog):
    engine = tiny_engine(**folders(root))
    path = write_version_1(engine, TINY, (0, 1))
    (work := work_folder(path)).mkdir()
    (work / "place.json").write_text(json.dumps(["1 Origin(key='…')", 2, 0]))
    (work / "scratch").touch()
    key, unfinished = engine.keys.list_derived()
    assert key.outdated and not key.problem and "another release's" in unfinished.problem

    def stop(done, total):
        raise CancelledError("stopped")

    with pytest.raises(CancelledError):
        engine.derive_key(TINY, progress=stop)
    assert "is of version 1" in caplog.text and "by another release. Starting again" in caplog.text
    assert not (work / "scratch").exists()
    for version in 1, 2:
        job = proved(engine)
        assert job.derived_key and not job.redone and open_derived(path).origin.version == version
        engine.derive_key(TINY)
    [key] = engine.keys.list_derived()
    assert not key.outdated


def test_a_scrub_finds_such_damage_before_a_job_does(tiny_engine, root, path):
    engine = tiny_engine(**folders(root))
    repeat_a_point(path)
    engine.keys.derived.trust(path)
    assert engine.job(sample()).derived_key
    Scrubber(engine.keys).scrub(max_age=0)
    assert not engine.job(sample()).derived_key


def test_preloading_falls_back_too(tiny_engine, root, path):
    engine = tiny_engine(**folders(root))
    overwrite(path, HEAD_BYTES + 9, b"damage")
    engine.keys.derived.trust(path)
    assert not engine.preload(TINY) and engine.preload(TINY) and not uses_derived_key(engine)


def test_a_job_that_has_changed_keys_can_be_cancelled(tiny_engine, root):
    engine = tiny_engine(**folders(root))
    job = engine.job(sample())
    z = job.synthesize(0, Trace())
    job.reload_key()
    job.sum_b_g2(0, z, Trace())
    job.cancel()
    with pytest.raises(CancelledError):
        job.sum_g1(0, z, Trace())


def test_none_is_written_beside_the_official_keys(tiny_engine, root, tmp_path, monkeypatch):
    monkeypatch.setenv("FIL_PROOFS_PARAMETER_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="a derived key cannot go there"):
        tiny_engine(params=root, derived_params=tmp_path).derive_key(TINY)
    assert not list(tmp_path.iterdir())


def test_a_later_release_s_file_is_left_untouched(tiny_engine, root, path):
    overwrite(path, 26, b"3")
    before = path.read_bytes()
    with pytest.raises(InputError, match="of version 3"):
        tiny_engine(**folders(root)).derive_key(TINY)
    assert path.read_bytes() == before


def test_a_sound_one_is_not_derived_again_and_leaves_no_work_unfinished(tiny_engine, root, path):
    work_folder(path).mkdir()
    (work_folder(path) / "draft").touch()
    assert tiny_engine(**folders(root)).derive_key(TINY) == (path, {})
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("prove", ["ledger"], indirect=True)
@pytest.mark.parametrize("damaged", [False, True])
def test_a_job_s_json_says_which_key_made_its_proof(tiny_engine, root, path, prove, damaged):
    engine = tiny_engine(**folders(root))
    if damaged:
        overwrite(path, HEAD_BYTES + 9, b"damage")
        engine.keys.derived.trust(path)
    proving = prove(engine)
    assert proving.succeeds()
    assert proving.state.to_json()["derived_key"] is not damaged
