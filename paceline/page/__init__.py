"""The run page: static files, and the routes through which they read a run's folder. Nothing here imports torch."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import FileResponse

from paceline.config.reading import read_yaml
from paceline.page.reading import groups, new_rows, outline
from paceline.run_folder import RunFolder
from paceline.service import NEEDS_TOKEN

_STATIC = Path(__file__).with_name("static")
_FILES = {path.relative_to(_STATIC).as_posix(): path for path in _STATIC.rglob("*.*")}
_HEADERS = {
    # Trusted types make the browser refuse any string as markup, should the page's own code ever offer one.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

Step = Annotated[int, Query(ge=0, lt=10**12)]
EvalSet = Annotated[str, Query(alias="set", pattern=r"^[\w.-]{0,200}$")]


def router(folder: RunFolder) -> APIRouter:
    """No route is `async`, so files are read on a thread and not on the learner's event loop."""
    page, data = APIRouter(include_in_schema=False), APIRouter(prefix="/data", dependencies=NEEDS_TOKEN)

    @page.get("/")
    def index() -> Response:
        return static("index.html")

    @page.get("/static/{name:path}")
    def static(name: str) -> Response:
        if name not in _FILES:
            raise HTTPException(404)
        return FileResponse(_FILES[name], headers=_HEADERS)

    @data.get("/run")
    def run() -> Response:
        # A learner started by itself may be asked before it has written its settings.
        settings = read_yaml(folder.config) if folder.config.exists() else {}
        return _json({"name": folder.path.name, "settings": settings})

    @data.get("/rows/{kind}")
    def rows(kind: Literal["metrics", "eval"], cursor: str = "") -> Response:
        new = new_rows(folder.metrics if kind == "metrics" else folder.evals, cursor)
        position = {
            "Paceline-Cursor": new.cursor,
            "Paceline-Start": str(new.start),
            "Paceline-More": str(int(new.more)),
        }
        return Response(new.lines, media_type="application/jsonl", headers=_HEADERS | position)

    @data.get("/groups")
    def listing(step: Step, eval_set: EvalSet = "") -> Response:
        return _json([outline(group) for group in groups(folder.episodes_of(step, eval_set))])

    @data.get("/group")
    def group(step: Step, index: Annotated[int, Query(ge=0, lt=10**9)], eval_set: EvalSet = "") -> Response:
        return _json(next(groups(folder.episodes_of(step, eval_set), index), None))

    page.include_router(data)
    return page


def _json(value: Any) -> Response:
    """Escaped to ASCII, since a row may hold half of a surrogate pair."""
    return Response(json.dumps(value, default=str), media_type="application/json", headers=_HEADERS)
