"""The model card that people read, written from the one that programs read."""

from typing import Any

DESCRIPTIONS = {
    "fast": "Estimates optical depth and airlight, inverts them, and gives the odds of haze. The default.",
    "dunet": "DUNet: gUNet with MixConv blocks and a dehazing feature extraction unit.",
    "uavd-net": "UAVD-Net: global and local branches, fused across channels.",
    "spectral": "Any bands from 400 to 2,500 nm: one map of the haze, and each band's depth and veil.",
}
_COLUMNS = {"psnr": ("PSNR, dB", 2), "ssim": ("SSIM", 3), "angle": ("Angle, °", 2), "ndvi": ("NDVI error", 3)}


def _stages(record: dict[str, Any] | None) -> list[dict[str, Any]]:
    return [*_stages(record["started_from"]), record] if record else []


def render(card: dict[str, Any], notes: str) -> str:
    size, stages = card["size"], _stages(card["training"])
    lines = [
        f"# {card['name']}, version {card['version']}",
        "",
        f"{card['description']} {card['parameters']:,} parameters; works on a {size}×{size} thumbnail.",
        "",
        "## Training",
        "",
        "| Stage | Data | Loss | Size | Steps | Samples | Minutes | Hardware |",
        "|---|---|---|---|---|---|---|---|",
    ]
    for number, stage in enumerate(stages, 1):
        data, recipe = stage["data"], stage["recipe"]
        source = f"{data['pictures']:,} {data['kind']} from {data['sites']} sites"
        source += "" if data["kind"] == "pairs" else f", `{recipe['synthesis']}` haze"
        source += f"; distilled from {data['teacher']}" if data.get("teacher") else ""
        lines.append(
            f"| {number} | {source} | {recipe['loss']} | {recipe['size']} | {stage['steps']:,}"
            f" | {stage['samples']:,} | {stage['seconds'] / 60:.1f} | {stage['hardware']} |"
        )
    lines += [
        "",
        f"Held out for validation: {', '.join(f'`{site}`' for site in stages[-1]['data']['held_out'])}.",
    ]
    if card.get("scores"):
        lines += ["", "## Scores", "", "As `unhaze evaluate` gives them.", ""]
        columns = {
            key: each for key, each in _COLUMNS.items() if all(key in s for s in card["scores"].values())
        }
        lines += [
            f"| Pairs | {' | '.join(title for title, _ in columns.values())} |",
            "|---" * (1 + len(columns)) + "|",
        ]
        for name, scores in card["scores"].items():
            cells = (f"{scores[key]:.{digits}f}" for key, (_, digits) in columns.items())
            lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join([*lines, "", notes]).rstrip() + "\n"
