import math

import pytest

from tests.support.pictures import hazy_picture
from unhaze.batch.budget import PixelBudget
from unhaze.core.options import Options
from unhaze.core.report import Reason
from unhaze_workers.backends import LocalBackend


@pytest.mark.parametrize(("strength", "reason"), [(1, None), (0, Reason.ZERO_STRENGTH)])
def test_an_array_has_the_pipelines_own_report(fixed_dehazer, strength, reason):
    backend = LocalBackend(fixed_dehazer, PixelBudget())
    _, report = backend.dehaze(hazy_picture(96, 64), "a", Options(strength=strength), 96 * 64, math.inf)
    assert (report.reason, report.width, report.height) == (reason, 96, 64)
    assert reason or report.haze_level > 0
