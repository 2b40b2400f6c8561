"""What the name of a band, or of a file that holds one band, says about it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

THERMAL = 11_000.0
NO_LIGHT = 0.0
"""In place of a wavelength, for a band of quality flags, classes, heights or the like."""


@dataclass(frozen=True, eq=False)
class Sensor:
    """`bands` are nominal centres in nm, by number. Its 16-bit samples stand for sample · scale + offset."""

    bands: Mapping[str, float]
    scale: float = 1
    offset: float = 0
    is_reflectance: bool = False


def _numbered(*centres: float) -> dict[str, float]:
    return {str(number): centre for number, centre in enumerate(centres, 1)}


_MSI = _numbered(443, 492, 560, 665, 704, 740, 783, 833, 945, 1374, 1614, 2202) | {"8a": 865}
_OLI = _numbered(443, 482, 561, 655, 865, 1609, 2201, 590, 1373, THERMAL, THERMAL)
_TM = _numbered(485, 560, 660, 835, 1650, THERMAL, 2220, 710)
SENTINEL_2 = Sensor(_MSI, 1e-4, 0, True)
_OLI_SURFACE, _TM_SURFACE = (Sensor(bands, 2.75e-5, -0.2, True) for bands in (_OLI, _TM))
# Landsat's first level is reflectance only once it is divided by the sine of the sun's height.
_BY_FILE_NAME = {
    r"hls\.l30": Sensor(_OLI, 1e-4, 0, True),
    r"hls\.s30": Sensor(_MSI, 1e-4, 0, True),
    r"l[co]0[89]_l2": _OLI_SURFACE,
    r"l[te]0[457]_l2": _TM_SURFACE,
    r"l[co]0?[89][_\d]": Sensor(_OLI, 2e-5, -0.1),
    r"l[te]0?[457][_\d]": Sensor(_TM),
    r"s2[a-d]_|t\d\d[a-z]{3}_|.*sentinel.?2": SENTINEL_2,
}
# The first that matches counts. Sequoia's files end in GRE, RED, REG and NIR, and DJI's in MS_G or MS_RE.
_WORDS = {
    r"thermal( ir)?|lwir|mwir|tirs? ?\d?|st b\d+": THERMAL,
    r"(sr |st )?qa\d*( \w+)?|quality|scl|aot|wvp|f?mask|msk \w+|udm2?|ndvi|ndre|d[est]m|alpha": NO_LIGHT,
    r"coastal( blue| aerosol)?|aerosol": 443,
    r"red ?edge|reg|re": 717,
    r"nir|near ?infra ?red|near ir|infra ?red": 842,
    r"swir ?(1|16)": 1610,
    r"swir ?(2|22)": 2200,
    r"cirrus": 1375,
    r"blue|b": 475,
    r"green( i+)?|gre|g": 560,
    r"yellow": 610,
    r"red|r": 660,
    r"pan(chro(matic)?)?": 630,
}
_ANY_WORD = "|".join(_WORDS)
_NUMBER = re.compile(r"(?:sr )?b(?:and)? ?0?(\d\d?a?)(?: \d\dm| vcid \d)?")
_WITH_UNIT = re.compile(r"(?<![\d.])(\d{1,5}(?:\.\d{1,20})?) ?(nm|nanomet|[uµ]m\b|micro)")
_WORD_AND_NUMBER = re.compile(rf"(?:{_ANY_WORD}) (?P<centre>\d{{3,4}})")
_ENDING = re.compile(
    rf"(?:^|(?<=[ .]))(?:(?:{_ANY_WORD})(?: \d{{3,4}}| \d\dm)?|{_NUMBER.pattern}|\d{{3,4}} ?nm|\d\d?)$"
)


def _plain(name: str) -> str:
    return re.sub(r"[_\s-]", " ", name[-256:].lower()).strip()


def split_file_name(stem: str) -> tuple[str, str]:
    """What the files of one capture have in common, and the band's name. That is empty if there is none."""
    plain = _plain(stem)
    found = _ENDING.search(plain)
    if not found or (re.fullmatch("[rgb]|re", found[0]) and not plain[: found.start()].endswith(" ms ")):
        return plain, ""
    return plain[: found.start()], found[0]


def holds_flags(stem: str) -> bool:
    """Whether a file is named as a product's masks are. Sentinel-2 has one for each band, named after it."""
    return _plain(stem).startswith("msk ") or bool(re.fullmatch(r"udm2?|qa.*", split_file_name(stem)[1]))


def number_of(name: str) -> str | None:
    """4 for B04, SR_B4 or a plain 4."""
    found = _NUMBER.fullmatch(_plain(name)) or re.fullmatch(r"0?(\d\d?)", name)
    return found[1] if found else None


def find_sensor(stem: str, names: Sequence[str]) -> Sensor | None:
    """From the file's name, or else its bands'. A plain B1, B2, B3 may only count the file's own bands."""
    numbered = [found for name in names if (found := _NUMBER.fullmatch(_plain(name)))]
    numbers = {found[1] for found in numbered}
    if not numbered or any(found[0].startswith("band") for found in numbered if len(names) > 1):
        return None
    for pattern, sensor in _BY_FILE_NAME.items():
        if re.match(pattern, stem.lower()):
            return sensor
    if numbered[0][0].startswith("sr "):
        is_oli = "6" in numbers or ("5" in numbers and not numbers & {"1", "7"})
        return _OLI_SURFACE if is_oli else _TM_SURFACE if "7" in numbers and "5" in numbers else None
    if len(names) == 1:
        return SENTINEL_2 if re.fullmatch(r"b(0\d|8a|1[0-2])( \d\dm)?", numbered[0][0]) else None
    only_count = numbers == {str(n + 1) for n in range(len(numbers))}
    is_padded = any(found[0].startswith("b0") for found in numbered)
    is_msi = not only_count and (is_padded or bool(numbers & {"8a", "12"}) or {"4", "8"} <= numbers - {"10"})
    return SENTINEL_2 if is_msi and numbers <= set(_MSI) else None


def wavelength_in(name: str) -> float | None:
    """One that a name such as `400.02 nm`, `Band 1 (0.475 Micrometers)` or `Red edge-705` spells out."""
    plain = _plain(name)
    if found := _WITH_UNIT.search(plain):
        return float(found[1]) * (1 if found[2].startswith("n") else 1000)
    found = _WORD_AND_NUMBER.fullmatch(plain)
    return float(found["centre"]) if found and 350 <= float(found["centre"]) <= 2600 else None


def wavelength_of(name: str, sensor: Sensor | None) -> float | None:
    """The usual one for a band of this name, or THERMAL or NO_LIGHT."""
    plain = re.sub(r" \d\dm$", "", _plain(name))
    if sensor and (number := number_of(name)):
        return sensor.bands.get(number)
    return next((centre for words, centre in _WORDS.items() if re.fullmatch(words, plain)), None)
