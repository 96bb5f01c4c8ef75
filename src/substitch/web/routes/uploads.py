"""Receiving, editing and removing uploads."""

import shutil
from typing import Annotated

import anyio
from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from substitch.lab import uploads
from substitch.lab.upload_details import DetailsResolver, SimilarNameError, UploadDetails
from substitch.video.container import VIDEO_SUFFIXES
from substitch.web.context import Context, templates
from substitch.web.security import UPLOAD_PATH

MAX_UPLOAD_BYTES = 20 * 10**9
_RESERVED_DISK_BYTES = 200 * 10**6

templates.globals["video_suffixes"] = " ".join(sorted(VIDEO_SUFFIXES))
router = APIRouter(prefix=UPLOAD_PATH)


@router.post("")
async def receive_upload(
    context: Context, upload: Annotated[uploads.NewUpload, Query()]
) -> Response:
    """Store the request body as a video, and queue its assessment."""
    try:
        with context.lab.repository.uploads.stage_upload() as path:
            free_bytes = shutil.disk_usage(path.parent).free - _RESERVED_DISK_BYTES
            _check_size(int(context.request.headers.get("content-length", 0)), free_bytes)
            DetailsResolver(context.lab.repository, context.snapshot, upload)
            size_bytes = 0
            async with await anyio.open_file(path, "wb") as file:
                async for chunk in context.request.stream():
                    _check_size(size_bytes := size_bytes + len(chunk), free_bytes)
                    await file.write(chunk)
            digest = await run_in_threadpool(uploads.admit_upload, context.lab, path, upload)
    except SimilarNameError as error:
        return _build_question(error)
    except uploads.DuplicateVideoError as error:
        content = {"message": str(error), "id": error.existing.id, "can_update": error.can_update}
        return JSONResponse(content, 409)
    return JSONResponse({"url": f"attempts/{digest}"})


def _check_size(size_bytes: int, free_bytes: int) -> None:
    if size_bytes > MAX_UPLOAD_BYTES:
        limit = f"{MAX_UPLOAD_BYTES / 10**9:g} GB"
        raise HTTPException(413, f"The video is over the limit of {limit}. Cut it into attempts.")
    if size_bytes > free_bytes:
        raise HTTPException(413, "The study's disk has no room for this video. Free some space.")


def _build_question(error: SimilarNameError) -> Response:
    return JSONResponse({"name": error.name, "candidates": error.candidates}, 409)


@router.post("/check")
def check_details(context: Context, details: UploadDetails) -> Response:
    """Validate a batch's details, since a browser sends a whole video before reading a reply."""
    try:
        DetailsResolver(context.lab.repository, context.snapshot, details)
    except SimilarNameError as error:
        return _build_question(error)
    return JSONResponse({})


@router.api_route("/{attempt_id}", methods=["PUT", "PATCH"])
def update_upload(context: Context, attempt_id: str, details: UploadDetails) -> Response:
    """Edit an upload's details. PATCH keeps its level and rating."""
    upload = context.get_attempt(attempt_id)
    if context.request.method == "PATCH":
        details = details.model_copy(update={"level": upload.level, "rating": upload.rating})
    try:
        uploads.update_upload(context.lab, upload, details)
    except SimilarNameError as error:
        return _build_question(error)
    return JSONResponse({})


@router.delete("/{attempt_id}")
def remove_upload(context: Context, attempt_id: str) -> dict[str, str]:
    """Delete an upload."""
    uploads.remove_upload(context.lab, context.get_attempt(attempt_id))
    return {"url": "./"}
