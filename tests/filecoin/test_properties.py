"""The native text passes against Python's own decoders, and JSON of any shape."""

import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuzk.errors import InputError
from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.formats.wrapping import LongString, decode_base64, unwrap
from cuzk.filecoin.registry import Kind
from cuzk.filecoin.request import Request
from tests.golden_cases import CASES

seeded = settings(max_examples=200, derandomize=True, database=None, deadline=None)

NEARLY_NODES = st.lists(st.integers(0, 256), min_size=31, max_size=33)
NODES = st.binary(min_size=32, max_size=32).map(list)
SHORT_TEXT = st.text('a"\\[]-1,:é\n', max_size=6)
TEXT = SHORT_TEXT | st.builds("{}{}{}".format, SHORT_TEXT, st.just("x" * 4093), SHORT_TEXT)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2**70) | st.just(1e-7) | TEXT | NODES | NEARLY_NODES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@seeded
@given(st.binary(max_size=200), st.integers(1, 80), st.booleans())
def test_base64_is_decoded_however_it_is_wrapped(data, width, url_safe):
    text = base64.urlsafe_b64encode(data).rstrip(b"=") if url_safe else base64.b64encode(data)
    lines = [text[at : at + width].decode() for at in range(0, len(text), width)]
    assert decode_base64("\r\n".join(lines), "text").tobytes() == data


@seeded
@given(JSON, st.sampled_from([None, 0, 3, "\t"]), st.booleans())
def test_folding_loses_nothing(value, indent, escaped):
    text = json.dumps({"value": value}, indent=indent, ensure_ascii=escaped)
    document = unwrap(text.encode(), "text")

    def unfolded(part):
        if isinstance(part, dict):
            return {key: unfolded(item) for key, item in part.items()}
        if isinstance(part, list):
            return list(map(unfolded, part))
        if isinstance(part, LongString):
            return str(part)
        is_node = isinstance(part, int) and part < 0
        return list(document.nodes[~part].tobytes()) if is_node else part

    assert unfolded(document.value) == {"value": value}


def test_a_long_string_is_not_copied_and_no_number_passes_for_one():
    long, node = "QUJD" * 2000, [7] * 32
    [string] = unwrap(json.dumps([long]).encode(), "text").value
    assert decode_base64(string, "text").tobytes() == b"ABC" * 2000
    assert isinstance(string, LongString) and repr(string) == repr(long)
    assert unwrap(json.dumps([long, -1.5, -1]).encode(), "text").value == [long, -1.5, -1]
    assert unwrap(json.dumps([long, -1.5, node]).encode(), "text").value[1:] == [{}, -1]


@pytest.mark.parametrize("text", ['["L', '["L\\"', '[1"L"]', '["L"1]', '["L\n"]', '{"L":"L""L"}'])
def test_folding_a_long_string_mends_no_json(text):
    with pytest.raises(InputError, match="JSON"):
        unwrap(text.replace("L", "x" * 5000).encode(), "text")


@seeded
@given(st.lists(st.integers(0, 99), min_size=1, max_size=14), JSON)
def test_a_c1_with_any_part_replaced_is_refused(way, replacement):
    c1 = json.loads((CASES / "porep-2k-a/c1.json").read_bytes())
    value = c1
    for step in [1, *way] if way[0] % 4 else way:
        if not isinstance(value, dict | list):
            break
        keys = (
            [key for key in value if key != "_h"] if isinstance(value, dict) else range(len(value))
        )
        parent, key = value, keys[step % len(keys)]
        value = parent[key]
    same_meaning = [value, None, 5] if key == "registered_proof" else [value]
    if replacement not in same_meaning:
        parent[key] = replacement
        with pytest.raises(InputError):
            load_statement(Request(Kind.POREP, (json.dumps(c1).encode(),), None, 2117968, 2728))
