import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from substitch import InputError, check, init, labels
from substitch.formats.text import TextDecoder
from tests import label_examples as ex
from tests.label_examples import VIDEO, write_example

FILE = Path("labels.csv")


def build_table(rater, row_count=1):
    rows = (f"{VIDEO},{i / 4},{(i + 1) / 4},driving,ideal,{rater}\r\n" for i in range(row_count))
    return "video,start_s,end_s,phase,score,rater\r\n" + "".join(rows)


@given(
    name=st.sampled_from(["髙橋", "Ã©", "+AGE-"]) | st.text(st.characters(categories="LNPS")),
    row_count=st.sampled_from([1, 50]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    stated=st.sampled_from([None, "windows-1250", "cp932"]),
)
def test_unicode_is_always_read_as_unicode(name, row_count, encoding, stated):
    text, decoder = build_table(name, row_count), TextDecoder(stated)
    assert decoder.decode(text.encode(encoding), FILE) == text
    assert not decoder.warnings


def test_utf8_that_resembles_a_code_page(tmp_path):
    content = build_table("髙橋", 50) + f"{VIDEO},15,16,driving,ideal,R2\n"
    assert labels(write_example(tmp_path / "x.csv", content))[0].rater == "髙橋"


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Łukasz", "windows-1250"), ("Иванов", "cp1251"), ("髙橋", "cp932"), ("José", "mac-roman")],
)
def test_a_stated_encoding_applies_to_every_file_of_a_study(tmp_path, name, encoding):
    files = {
        "recordings.csv": f"video,surgeon\n{VIDEO},{name}\n",
        "labels.csv": build_table(name),
        "study.toml": f'encoding = "{encoding}"\n[advice]\ndriving = "{name}"\n',
    }
    study = check(ex.create_study(tmp_path, {k: v.encode(encoding) for k, v in files.items()}))
    (recording,) = study.recordings
    assert (recording.surgeon, *recording.raters, study.advice["driving"]) == (name,) * 3
    assert "Unicode" not in str(study.warnings)
    assert labels(tmp_path / "labels.csv", encoding=encoding)[0].rater == name


def test_an_assumed_encoding_is_reported_until_init_states_one(tmp_path):
    ex.write_video(tmp_path / VIDEO)
    write_example(tmp_path / "roster.csv", f"video,surgeon\n{VIDEO},Łukasz\n".encode("cp1250"))
    result = init(tmp_path)
    assert 'windows-1252. Check that "£ukasz"' in str(result.notes)
    for path in result.written:
        path.unlink()
    init(tmp_path, encoding="cp1250")
    assert check(tmp_path).recordings[0].surgeon == "Łukasz"
    assert '\nencoding = "cp1250"' in (tmp_path / "study.toml").read_text()


def test_json_and_xml_are_decoded_like_tables(tmp_path):
    document = ex.build_elan({("Steps", "Łukasz"): ex.SUBSTITCHES})
    contents = [
        document.encode("utf-16"),
        document.replace("UTF-8", "ISO-8859-2").encode("iso-8859-2"),
        json.dumps(ex.build_encord(branch="Łukasz"), ensure_ascii=False).encode("cp1250"),
    ]
    for content in contents:
        assert (
            labels(write_example(tmp_path / "x", content), encoding="cp1250")[0].rater == "Łukasz"
        )


def test_an_unknown_encoding_is_an_error(tmp_path):
    with pytest.raises(InputError, match="--encoding ansi is unknown"):
        labels(write_example(tmp_path / "x.csv", build_table("R1")), encoding="ansi")
    with pytest.raises(InputError, match=r'encoding: "ansi".*such as "windows-1250"'):
        check(ex.create_study(tmp_path, {"study.toml": 'encoding = "ansi"'}))
