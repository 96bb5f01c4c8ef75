"""Builders of small synthetic exports, one for each format, that encode the same timeline."""

import io
import json
import zipfile
import zlib
from fractions import Fraction

import av
import numpy as np
import openpyxl

VIDEO = "S01_backhand_1.mp4"
# (start frame, exclusive end frame, phase, score) at 10 fps.
SUBSTITCHES = [
    (10, 15, "Needle Positioning", "Ideal"),
    (15, 20, "needle_targeting", "Ideal"),
    (20, 30, "Needle driving", "Non Ideal"),
    (35, 40, "withdrawal", None),
]
EXPECTED = [
    (1.0, 1.5, "positioning", "ideal"),
    (1.5, 2.0, "targeting", "ideal"),
    (2.0, 3.0, "driving", "non-ideal"),
    (3.5, 4.0, "withdrawal", None),
]


def simplify_rows(rows):
    """Return segments or rows as tuples, without any background or unlabelled time."""
    actions = (r for r in rows if r.phase not in ("background", "unlabelled"))
    return [(round(r.start_s, 3), round(r.end_s, 3), r.phase, r.score) for r in actions]


def write_example(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def build_workbook(*sheets, merge=None):
    workbook = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = workbook.create_sheet() if number else workbook.active
        for row in rows:
            sheet.append(row)
    if merge:
        workbook.active.merge_cells(merge)
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def write_video(path, *, fps=10, duration_s=5, size=(32, 32), times_ms=None):
    """Write a small noise video, seeded by `path` so that its digest is unique."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-2:]).encode()))
    image = rng.integers(0, 255, (size[1], size[0], 3), np.uint8)
    time_base = Fraction(1, 1000) if times_ms else 1 / Fraction(fps)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", Fraction(fps))
        stream.cctx.width, stream.cctx.height = size
        stream.cctx.time_base = time_base
        for pts in times_ms or range(round(fps * duration_s)):
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts, frame.time_base = pts, time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def _build_attribute(question, answer):
    return {"name": question, "value": question.lower(), "answers": [{"name": answer}]}


def build_encord(
    layout="ranges", substitches=SUBSTITCHES, *, video=VIDEO, branch="main", fps=10, duration_s=5
):
    """Return one label row. `layout` is ranges, frames, separate, dynamic or questions."""
    answers, frames, actions = {}, {}, []
    for index, (start, end, phase, score) in enumerate(substitches):
        attributes = [_build_attribute("Technical score", score)] * bool(score) + [
            _build_attribute("Step", phase)
        ]
        span = {"range": [[start, end - 1]], "createdBy": "someone@example.org"}
        if layout == "ranges":
            answers[f"c{index}"] = {"classifications": attributes, **span}
        elif layout == "questions":
            answers[f"c{index}"] = {
                "classifications": [_build_attribute(phase, score or "Yes")],
                **span,
            }
        elif layout == "separate":
            answers |= {
                f"c{index}{i}": {"classifications": [a], **span} for i, a in enumerate(attributes)
            }
        elif layout == "dynamic":
            actions += [{**attribute, **span} for attribute in attributes]
        else:
            answers[f"c{index}"] = {"classifications": attributes}
            entry = {
                "classificationHash": f"c{index}",
                "featureHash": "f0",
                "name": "Step",
                "value": "step",
                "createdBy": "someone@example.org",
                "createdAt": "Mon, 01 Jan 2024 00:00:00 UTC",
                "confidence": 1.0,
                "manualAnnotation": True,
            }
            for frame in range(start, end):
                frames[str(frame)] = {"objects": [], "classifications": [entry]}
    unit = {"data_fps": fps, "data_duration": duration_s, "labels": frames}
    return {
        "branch_name": branch,
        "data_title": video,
        "data_type": "video",
        "data_units": {"u": {**unit, "data_link": "s3://private-bucket/v.mp4"}},
        "classification_answers": answers,
        "object_actions": {"o": {"actions": actions}} if actions else {},
    }


def build_label_studio(substitches=SUBSTITCHES, *, link=f"/data/upload/1/3d3ad63e-{VIDEO}", fps=10):
    results = []
    for index, (start, end, phase, score) in enumerate(substitches):
        ranges = [{"start": start + 1, "end": end}]
        for control, text in (("steps", phase), ("grades", score)):
            value = {"ranges": ranges, "timelinelabels": [text]}
            result = {"id": f"{control}{index}", "type": "timelinelabels", "from_name": control}
            results += [{**result, "value": value}] * bool(text)
    annotation = {"completed_by": 3, "was_cancelled": False, "result": results[::-1]}
    return {"id": 1, "data": {"video": link, "fps": fps}, "annotations": [annotation]}


def build_cvat(substitches=SUBSTITCHES, *, tags=False, frame_count=50, meta=""):
    parts = []
    for index, (start, end, phase, score) in enumerate(substitches):
        attribute = f'<attribute name="score">{score or "__undefined__"}</attribute>'
        if tags:
            image = '<image id="{0}" name="frame_{0:06}"><tag label="{1}">{2}</tag></image>'
            parts += [image.format(frame, phase, attribute) for frame in range(start, end)]
        else:
            shape = '<box frame="{}" outside="{:d}">{}</box>'
            shapes = (
                shape.format(frame, frame == end, attribute) for frame in range(start, end + 1)
            )
            parts.append(f'<track id="{index}" label="{phase}">{"".join(shapes)}</track>')
    task = f"<start_frame>0</start_frame><stop_frame>{frame_count - 1}</stop_frame>{meta}"
    head = f"<meta><task>{task}<source>{VIDEO}</source></task></meta>"
    body = "\n".join([head, *parts])
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n{body}\n</annotations>\n'


def build_elan(tiers=None, *, origin_ms=0):
    """Return a document. `tiers` maps each tier's (name, annotator) to its substitches."""
    slots, body = [], []
    tiers = tiers or {("Steps", ""): SUBSTITCHES}
    for tier_index, ((tier, annotator), substitches) in enumerate(tiers.items()):
        phases, scores = [], []
        for index, (start, end, phase, score) in enumerate(substitches):
            key = f"{tier_index}x{index}"
            for side, frame in (("s", start), ("e", end)):
                time = f'TIME_VALUE="{frame * 100 - origin_ms}"'
                slots.append(f'<TIME_SLOT TIME_SLOT_ID="{side}{key}" {time}/>')
            refs = f'TIME_SLOT_REF1="s{key}" TIME_SLOT_REF2="e{key}"'
            phases.append(_build_annotation("ALIGNABLE", f'ANNOTATION_ID="a{key}" {refs}', phase))
            reference = f'ANNOTATION_ID="r{key}" ANNOTATION_REF="a{key}"'
            scores.append(_build_annotation("REF", reference, score or ""))
        body.append(f'<TIER TIER_ID="{tier}" ANNOTATOR="{annotator}">{"".join(phases)}</TIER>')
        body.append(f'<TIER TIER_ID="{tier} grades" PARENT_REF="{tier}">{"".join(scores)}</TIER>')
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<ANNOTATION_DOCUMENT>\n'
        '<HEADER TIME_UNITS="milliseconds">'
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/lab/sound.wav" MIME_TYPE="audio/x-wav"/>'
        f'<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/dry%20lab/{VIDEO}" MIME_TYPE="video/mp4" '
        f'TIME_ORIGIN="{origin_ms}"/></HEADER>\n<TIME_ORDER>{"".join(slots)}</TIME_ORDER>\n'
        + "\n".join(body)
        + "\n</ANNOTATION_DOCUMENT>\n"
    )


def _build_annotation(kind, attributes, text):
    value = f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>"
    return f"<ANNOTATION><{kind}_ANNOTATION {attributes}>{value}</{kind}_ANNOTATION></ANNOTATION>\n"


def build_boris_table(substitches=SUBSTITCHES, *, tabular=False, preceding_s=0, offset_s=0):
    """Return an export of version 8. `preceding_s` is the duration of a preceding video."""
    source = f"player #1:{'first.mp4;' * bool(preceding_s)}D:\\lab\\{VIDEO}"
    durations = f"{preceding_s};5.000" if preceding_s else "5.000"
    times = "Time" if tabular else "Start (s),Stop (s)"
    lines = [
        "Observation id,Source,Time offset (s),Media duration (s),Subject,Behavior,Modifier #1,"
        f"Behavior type,{times},Media file name"
    ]
    for start, end, phase, score in substitches:
        start_s, end_s = (frame / 10 + preceding_s + offset_s for frame in (start, end))
        kinds = [f"START,{start_s}", f"STOP,{end_s}"] if tabular else [f"STATE,{start_s},{end_s}"]
        head = f"one,{source},{offset_s},{durations},No focal subject,{phase},{score or 'None'}"
        lines += [f"{head},{kind},{VIDEO}" for kind in kinds]
    return "\n".join(lines) + "\n"


def build_boris_project(substitches=SUBSTITCHES):
    events = [
        [t / 10, "", phase, score or "None", ""]
        for *frames, phase, score in substitches
        for t in frames
    ]
    observation = {
        "type": "MEDIA",
        "file": {"1": [VIDEO], "2": []},
        "time offset": 0.0,
        "events": events,
        "media_info": {"length": {VIDEO: 5.0}},
    }
    behaviors = {
        str(index): {"code": m[2], "type": "State event"} for index, m in enumerate(substitches)
    }
    return {"observations": {"one": observation}, "behaviors_conf": behaviors}


def build_table(substitches=SUBSTITCHES, *, video=VIDEO, header=True):
    rows = [
        f"{video},{start / 10},{end / 10},{phase},{score or ''}\n"
        for start, end, phase, score in substitches
    ]
    return "video,start_s,end_s,phase,score\n" * header + "".join(rows)


EXPORTS = {
    **{
        f"{name}.json": [build_encord(name)] for name in ("ranges", "frames", "separate", "dynamic")
    },
    "questions.json": build_encord("questions"),
    "download.zip": build_zip({"x/labels.json": [build_encord()], "__MACOSX/x/._labels.json": "?"}),
    "studio.json": [build_label_studio()],
    "tracks.xml": build_cvat(),
    "tags.zip": build_zip({"annotations.xml": build_cvat(tags=True)}),
    "steps.eaf": build_elan(origin_ms=500),
    "aggregated.csv": build_boris_table(preceding_s=12.5, offset_s=3),
    "tabular.csv": build_boris_table(tabular=True),
    "project.boris": build_boris_project(),
    "table.csv": build_table(),
}


def create_study(directory, files=None, *, roster=None):
    """Write a study with a small video for each row of its roster."""
    roster = roster or f"video,surgeon\n{VIDEO},S01\n"
    write_example(directory / "recordings.csv", roster)
    for line in roster.splitlines()[1:]:
        write_video(directory / line.split(",")[0])
    for name, content in (files or {}).items():
        write_example(directory / name, content)
    return directory
