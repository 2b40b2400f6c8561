"""What the device holds and is doing, read from its data folder. It changes nothing, and needs no agent."""

import shutil
from contextlib import closing
from typing import Any

from unhaze.errors import UnhazeError
from unhaze.models.releases.local import LocalCopy, Release
from unhaze.models.repository import ModelRepository
from unhaze_edge.data_folder import DataFolder
from unhaze_edge.ledger import Ledger
from unhaze_edge.outbox import count_waiting, refusals
from unhaze_edge.rolls import failures

MAX_FAILURES = 20


def read_status(data: DataFolder) -> dict[str, Any]:
    """Plain JSON values. What cannot be read is None, and is named in `faults`."""
    status: dict[str, Any] = dict.fromkeys(
        ("release", "previous", "outbox", "failed", "refused", "free_bytes")
    )
    faults = []
    try:
        copy = LocalCopy(data.models)
        for key, release in zip(("release", "previous"), copy.releases(), strict=False):
            status[key] = _describe(copy, release)
    except UnhazeError as error:
        faults.append(str(error))
    if status["release"] and not status["release"]["whole"]:
        faults.append("a model's files are damaged: restart the agent, or sync, to mend them")
    try:
        with closing(Ledger(data.ledger)) as ledger:
            status["outbox"] = dict(zip(("files", "bytes"), count_waiting(ledger), strict=True))
            for key, causes in ("failed", failures(ledger)), ("refused", refusals(ledger)):
                status[key] = {"files": len(causes), "first": dict(list(causes.items())[:MAX_FAILURES])}
    except UnhazeError as error:
        faults.append(str(error))
    if data.root.is_dir():
        status["free_bytes"] = shutil.disk_usage(data.root).free
    running = data.has_agent()
    agent = data.read_note("agent") if running else None
    return status | {
        "running": running,
        "agent": agent,
        "last_sync": data.read_note("sync"),
        "faults": faults,
    }


def packaged_models() -> dict[str, int]:
    return {model.name: model.version for model in ModelRepository().models()}


def device_report(data: DataFolder) -> dict[str, Any]:
    """For the gateway: the release that the device holds, or an older one that its agent has to stay on."""
    status = read_status(data)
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
