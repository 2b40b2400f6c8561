"""What the agent does on board, beside serving. Its server takes the gateway's own settings."""

from dataclasses import dataclass, field
from pathlib import Path

from unhaze.core.options import Options


@dataclass(frozen=True)
class AgentSettings:
    """docs/edge.md says what each one means."""

    options: Options = field(default_factory=Options)
    watch: Path | None = None
    settle_seconds: float = 1.0
    stream: str | None = None
    stream_options: dict[str, str] = field(default_factory=dict)
    record: bool = True
    segment_seconds: float = 60.0
    upload: str | None = None
    reserve_mb: int = 1000
