"""What the device holds and is doing, read from its data folder. It changes nothing, and needs no agent."""

import shutil
from contextlib import closing
from typing import Any

from unhaze.errors import UnhazeError
from unhaze.models.releases.local import LocalCopy, Release
from unhaze.models.repository import ModelRepository
from unhaze_edge.home import Home
from unhaze_edge.ledger import Ledger
from unhaze_edge.outbox import count_waiting
from unhaze_edge.rolls import failures

MAX_FAILURES = 20


def read_status(home: Home) -> dict[str, Any]:
    """Plain JSON values. What cannot be read is None, and is named in `faults`."""
    status: dict[str, Any] = dict.fromkeys(("release", "previous", "outbox", "failed", "free_bytes"))
    faults = []
    try:
        copy = LocalCopy(home.models)
        for key, release in zip(("release", "previous"), copy.releases(), strict=False):
            status[key] = _describe(copy, release)
    except UnhazeError as error:
        faults.append(str(error))
    if status["release"] and not status["release"]["whole"]:
        faults.append("a model's files are damaged: restart the agent, or sync, to mend them")
    try:
        with closing(Ledger(home.ledger)) as ledger:
            status["outbox"] = dict(zip(("files", "bytes"), count_waiting(ledger), strict=True))
            failed = failures(ledger)
        status["failed"] = {"files": len(failed), "first": dict(list(failed.items())[:MAX_FAILURES])}
    except UnhazeError as error:
        faults.append(str(error))
    if home.root.is_dir():
        status["free_bytes"] = shutil.disk_usage(home.root).free
    running = home.has_agent()
    agent = home.read_note("agent") if running else None
    return status | {
        "running": running,
        "agent": agent,
        "last_sync": home.read_note("sync"),
        "faults": faults,
    }


def packaged_models() -> dict[str, int]:
    return {model.name: model.version for model in ModelRepository().models()}


def device_report(home: Home) -> dict[str, Any]:
    """For the gateway: the release that the device holds, or an older one that its agent has to stay on."""
    status = read_status(home)
    agent, release = status["agent"], status["release"]
    facts = agent if agent and agent["faults"].get("models") else release
    facts = facts or {"sequence": 0, "models": packaged_models()}
    waiting = status["outbox"]["files"] if status["outbox"] else 0
    return {"sequence": facts["sequence"], "models": facts["models"], "outbox_files": waiting}


def _describe(copy: LocalCopy, release: Release) -> dict[str, Any]:
    return {
        "sequence": release.manifest.sequence,
        "models": release.defaults,
        "whole": copy.is_whole(release),
    }
