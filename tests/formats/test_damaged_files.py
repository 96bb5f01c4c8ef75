"""Any input file gives either a valid timeline or an `InputError`."""

import copy
import io
import json
import math

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from substitch import InputError, labels
from substitch.formats import documents
from substitch.workflows.labels import format_label_rows
from tests import label_examples as ex
from tests.label_examples import build_zip, write_example

SAMPLES = {
    name: content
    if isinstance(content, bytes)
    else (content if isinstance(content, str) else json.dumps(content)).encode()
    for name, content in {
        **ex.EXPORTS,
        "tags.xml": ex.build_cvat(tags=True),
        "trial.txt": "1 20 G1 \n21 40 G2 \n",
        "sheet.xlsx": ex.build_workbook(
            [line.split(",") for line in ex.build_table().splitlines()]
        ),
    }.items()
}
SPLICES = st.binary(max_size=4) | st.sampled_from(
    [b"-", b"9" * 30, b"1e999", b'"', b",", b"\n", b"<", b"null", b"NaN", b"0", b"\\ud800", b";"]
)
EDGE_CASE_VALUES = [
    None,
    True,
    -1,
    0,
    1.5,
    10**30,
    math.inf,
    "",
    "x",
    "\ud800",
    [],
    {},
    [[]],
    [None],
    {"a": 1},
]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("damaged")
    ex.write_video(directory / ex.VIDEO)
    return directory


def assert_rows_or_input_error(path, with_video):
    try:
        rows = labels(path, fps=10, video=path.with_name(ex.VIDEO) if with_video else None)
    except InputError as error:
        assert all(problem.message and path.name in str(problem.file) for problem in error.problems)
        assert str(error).encode()
    else:
        assert all(0 <= row.start_s < row.end_s < math.inf and row.phase for row in rows)
        assert format_label_rows(rows).encode()


@pytest.mark.parametrize("name", SAMPLES)
@given(random=st.randoms(use_true_random=True), splices=st.lists(SPLICES, max_size=3))
def test_corrupted_bytes_give_rows_or_input_error(directory, name, random, splices):
    data = SAMPLES[name]
    for splice in splices:
        offset = random.randrange(len(data))
        data = data[:offset] + splice + data[offset + random.choice([0, len(splice), 20]) :] or b" "
    data = data if splices else data[: random.randrange(len(data))]
    assert_rows_or_input_error(write_example(directory / name, data), random.random() < 0.5)


def iterate_entries(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iterate_entries(node[key])


@pytest.mark.parametrize("name", [n for n, c in ex.EXPORTS.items() if isinstance(c, dict | list)])
@given(random=st.randoms(use_true_random=True))
def test_corrupted_json_values_give_rows_or_input_error(directory, name, random):
    document = json.loads(SAMPLES[name])
    for parent, key in random.sample(list(iterate_entries(document)), random.choice([1, 2])):
        parent[key] = copy.deepcopy(random.choice(EDGE_CASE_VALUES))
    assert_rows_or_input_error(write_example(directory / name, document), random.random() < 0.5)


def build_sparse_workbook():
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    workbook.active["A1"] = workbook.active["XFD1048576"] = "x"
    workbook.save(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "build_content", "message"),
    [
        ("x.json", lambda: "[" * 100_000, "nests over the limit"),
        ("x.xml", lambda: "<annotations>" + "<a>" * 100_000, "nests over the limit"),
        ("x.zip", lambda: build_zip({"x.json": bytes(20_000_000)}), "archive is over the limit"),
        (
            "x.zip",
            lambda: build_zip({"y.zip": ex.EXPORTS["download.zip"]}),
            "archive in an archive",
        ),
        ("x.xlsx", build_sparse_workbook, "over the limit of 10,000,000 cells"),
    ],
    ids=range(5),
)
def test_input_over_a_limit_is_rejected(tmp_path, name, build_content, message):
    with pytest.raises(InputError, match=message):
        labels(write_example(tmp_path / name, build_content()))


def test_a_file_over_the_size_limit_is_not_read(tmp_path):
    with pytest.raises(InputError, match="over the limit"):
        documents.read_bytes(write_example(tmp_path / "x.json", "[1, 2]"), max_bytes=5)


def test_xml_external_entity_is_rejected(tmp_path):
    other = write_example(tmp_path / "other.txt", "driving")
    doctype = f'<!DOCTYPE x [<!ENTITY e SYSTEM "{other.as_uri()}">]>\n<ANNOTATION_DOCUMENT>'
    document = (
        ex.build_elan().replace("<ANNOTATION_DOCUMENT>", doctype).replace("withdrawal", "&e;")
    )
    with pytest.raises(InputError, match="declares entities"):
        labels(write_example(tmp_path / "x.eaf", document))


def test_archive_member_with_parent_path_is_not_extracted(tmp_path):
    archive = write_example(
        tmp_path / "in" / "x.zip", build_zip({"../out.json": ex.build_encord()})
    )
    assert ex.simplify_rows(labels(archive)) == ex.EXPECTED
    assert sorted(tmp_path.rglob("*")) == [archive.parent, archive]
