// Before and after on the two sides of a divider. They lie in one OpenSeadragon world, so they zoom as one.

import { $ } from "./page.js";
import { TILE } from "./pictures.js";
import { percent } from "./words.js";

const MOST_ZOOM = 8;
const ZOOM_STEP = 1.5;
const ZOOM_KEYS = { "+": "in", "=": "in", "-": "out", 0: "fit", 1: "full" };
const DIVIDER_KEYS = { ArrowLeft: -0.05, ArrowRight: 0.05, Home: -1, End: 1 };
let sources = 0;

function tileSourceOf({ width, height, tile }) {
  const maxLevel = Math.max(Math.ceil(Math.log2(Math.max(width, height) / TILE)), 0);
  const number = ++sources;
  return {
    ...{ width, height, maxLevel, minLevel: 0, tileSize: TILE },
    getTileUrl: (level, x, y) => `${number}/${maxLevel - level}/${x}/${y}`,
    hasTransparency: () => false, // or each tile would cut a seam into its neighbours
    downloadTileStart(job) {
      job.userData.stop = new AbortController();
      tile(...job.src.split("/").slice(1).map(Number), job.userData.stop.signal).then(
        (bitmap) => job.finish(bitmap, null, "imageBitmap"),
        (error) => error.name === "AbortError" || job.fail(error.message, null),
      );
    },
    downloadTileAbort: (job) => job.userData.stop.abort(),
  };
}

export class Viewer {
  #root;
  #dragon;
  #sides = {};
  #turns = {};
  #split = 0.5;

  /** `onFailure` is told when a tile cannot be had. */
  constructor(root, onFailure) {
    this.#root = root;
    this.#dragon = OpenSeadragon({
      element: $(".canvas", root),
      drawer: "canvas",
      showNavigationControl: false,
      keyboardNavEnabled: true,
      maxZoomPixelRatio: MOST_ZOOM,
      minZoomImageRatio: 1,
      visibilityRatio: 1,
      animationTime: 0.3,
      zoomPerScroll: 1.3,
      immediateRender: true,
      imageLoaderLimit: 4,
      timeout: 30 * 60_000, // the first tile of a mosaic without overviews waits until all of it is read
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
    });
    Object.assign(this.#dragon.canvas, { role: "img", ariaLabel: "The picture. Arrows move it, and + and − zoom." });
    this.#dragon.addHandler("viewport-change", () => this.#arrange());
    this.#dragon.addHandler("tile-load-failed", ({ tiledImage, message }) => {
      if (Object.values(this.#sides).includes(tiledImage)) onFailure(message);
    });
    this.#dragon.addHandler("canvas-key", (event) => {
      const { key, ctrlKey, metaKey } = event.originalEvent;
      event.preventDefaultAction = !key.startsWith("Arrow"); // its letters would turn and mirror the picture
      if (ZOOM_KEYS[key] && !ctrlKey && !metaKey) this.#zoom(ZOOM_KEYS[key]);
    });
    for (const button of root.querySelectorAll("[data-zoom]")) button.onclick = () => this.#zoom(button.dataset.zoom);
    this.#connect($(".divider", root));
    this.#arrange();
  }

  /** Puts a picture on the "before" or "after" side, or with none takes it away. */
  show(side, picture) {
    const turn = (this.#turns[side] = Symbol());
    const place = (item) => {
      const earlier = this.#sides[side];
      this.#sides[side] = item;
      if (earlier) this.#dragon.world.removeItem(earlier);
      this.#arrange();
    };
    if (!picture) return place(null);
    this.#dragon.addTiledImage({
      tileSource: tileSourceOf(picture),
      success: ({ item }) => {
        if (turn !== this.#turns[side]) return this.#dragon.world.removeItem(item);
        const isFirst = !this.#sides.before && !this.#sides.after;
        item.addHandler("fully-loaded-change", () => this.#markLoaded());
        place(item);
        if (isFirst) {
          this.#dragon.forceResize();
          this.#dragon.viewport.goHome(true);
        }
      },
    });
  }

  clear() {
    for (const side of ["before", "after"]) this.show(side, null);
  }

  focus = () => this.#dragon.canvas.focus();

  #connect(divider) {
    const move = (split) => {
      this.#split = Math.min(Math.max(split, 0), 1);
      this.#arrange();
    };
    divider.onpointerdown = (event) => divider.setPointerCapture(event.pointerId);
    divider.onpointermove = (event) => {
      const { left, width } = this.#root.getBoundingClientRect();
      if (divider.hasPointerCapture(event.pointerId)) move((event.clientX - left) / width);
    };
    divider.onkeydown = (event) => {
      if (!DIVIDER_KEYS[event.key]) return;
      event.preventDefault();
      move(this.#split + DIVIDER_KEYS[event.key]);
    };
  }

  #zoom(how) {
    const { viewport } = this.#dragon;
    if (!this.#sides.before) return;
    if (how === "fit") viewport.goHome();
    else if (how === "full") viewport.zoomTo(this.#sides.before.imageToViewportZoom(1));
    else viewport.zoomBy(how === "in" ? ZOOM_STEP : 1 / ZOOM_STEP);
    viewport.applyConstraints();
  }

  #arrange() {
    const { before, after } = this.#sides;
    const { viewport } = this.#dragon;
    this.#root.dataset.shows = before ? (after ? "both" : "before") : "nothing";
    this.#root.style.setProperty("--split", this.#split);
    $(".divider", this.#root).ariaValueNow = Math.round(100 * this.#split);
    this.#markLoaded();
    if (!before) return;
    const { x: width, y: height } = before.getContentSize();
    const bounds = viewport.getBounds(true);
    const cut = Math.min(Math.max((bounds.x + this.#split * bounds.width) * width, 0), width);
    before.setClip(after ? new OpenSeadragon.Rect(0, 0, cut, height) : null);
    after?.setClip(new OpenSeadragon.Rect(cut, 0, width - cut, height));
    const zoom = before.viewportToImageZoom(viewport.getZoom(true));
    $("output", this.#root).value = zoom < 0.01 ? "<1%" : percent(zoom);
    // Smoothing would hide the noise and the blocks that one zooms in to look for.
    this.#dragon.drawer.setImageSmoothingEnabled(zoom < 2 && percent(zoom) !== "100%");
    // A picture that is smaller than the viewer can still be seen at 100%.
    viewport.minZoomLevel = Math.min(viewport.getHomeZoom(), before.imageToViewportZoom(1));
  }

  #markLoaded() {
    const isAwaited = (item) => item && item.getClip()?.width !== 0 && !item.getFullyLoaded();
    this.#root.ariaBusy = Object.values(this.#sides).some(isAwaited);
  }
}
