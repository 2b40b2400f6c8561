import numpy as np

from tests.support.browser import locate, make_job
from tests.support.firefox import Firefox
from tests.support.flights import terrain
from tests.support.mosaics import write_tiff
from tests.support.pictures import add_haze, decode, encode
from tests.support.servers import wait_for


def test_previews_zooming_and_saving_work_in_firefox(gateway, dehazer, tmp_path):
    pixels = add_haze(terrain(2000, 1500))
    jpeg, tiff = tmp_path / "a.jpg", write_tiff(tmp_path / "b.tif", pixels)
    jpeg.write_bytes(encode(pixels))
    job = make_job(gateway, {"c.tif": tiff.read_bytes()})

    def zoom_and_save(stage, source, name):
        viewer = f"{stage} .viewer[data-shows=both][aria-busy=false]"
        firefox.find(viewer)
        fitted = firefox.text(f"{stage} output")
        firefox.scroll(f"{stage} .tag.before", -120)
        wait_for(lambda: firefox.text(f"{stage} output") != fitted)
        firefox.click(f"{stage} [data-zoom=full]")
        wait_for(lambda: firefox.text(f"{stage} output") == "100%")
        result = dehazer.process(source.read_bytes(), source.name).data

        def shows_both():
            halves = np.array_split(firefox.screenshot(viewer), 2, axis=1)
            return max(locate(*pair)[1] for pair in zip(halves, (pixels, decode(result)), strict=True)) < 6

        wait_for(shows_both)
        firefox.click(f"{stage} .save:not([hidden])")
        saved = firefox.downloads / name
        wait_for(lambda: saved.exists() and saved.read_bytes() == result)

    with Firefox() as firefox:
        for source in (jpeg, tiff):
            firefox.goto(gateway.url)
            firefox.find("#settings select")
            firefox.choose("#files", source)
            zoom_and_save("#stage", source, f"{source.stem}-dehazed{source.suffix}")
        firefox.goto(f"{gateway.url}/#/jobs/{job}")
        firefox.click(".file img:not([hidden])")
        zoom_and_save("#frame", tiff, "c-dehazed.tif")
        firefox.click("#frame .close")
        firefox.click("#review [data-action=download]")
        wait_for(lambda: [path for path in firefox.downloads.glob("*-dehazed.zip") if path.stat().st_size])
