"""The page at /report. A child draws it, since that takes seconds of Python that proofs need."""

import asyncio
import math
import os
import sys
import tempfile
import time
from http import HTTPStatus
from pathlib import Path
from subprocess import DEVNULL, PIPE

from starlette.responses import HTMLResponse, PlainTextResponse, Response

from cuzk.settings import Settings

KEPT_SECONDS = 60.0
_LONGEST_SECONDS = 300.0


class Report:
    """However many ask, one report is drawn at a time, and at most one a minute."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._turn = asyncio.Lock()
        self._page: Response = PlainTextResponse()
        self._drawn_at = -math.inf

    async def page(self) -> Response:
        async with self._turn:
            if time.monotonic() - self._drawn_at > KEPT_SECONDS:
                self._page, self._drawn_at = await self._draw(), time.monotonic()
            return self._page

    async def _draw(self) -> Response:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        environment["CUZK_HOME"] = str(self._settings.engine.home)
        if url := self._settings.database_url:
            environment["CUZK_DATABASE_URL"] = url
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "report.html"
            command = sys.executable, "-P", "-m", "cuzk", "report", "--output", str(file)
            child = await asyncio.create_subprocess_exec(
                *command, env=environment, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE
            )
            try:
                _, said = await asyncio.wait_for(child.communicate(), _LONGEST_SECONDS)
            except TimeoutError:
                child.kill()
                said = b"it took too long"
            if await child.wait() == 0:
                return HTMLResponse(file.read_bytes())
        failure = b"The report could not be drawn: " + said
        return PlainTextResponse(failure, HTTPStatus.SERVICE_UNAVAILABLE)
