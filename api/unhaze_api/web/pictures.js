// Pictures for the viewer, as {width, height, tile(level, column, row, signal)}, and thumbnails.

import { call, jobPath } from "./api.js";
import { pause } from "./page.js";

export const TILE = 512;
const THUMBNAIL_WIDTH = 256;
// A browser has six connections to a server, and the page needs some for other things.
const THUMBNAILS_AT_ONCE = 3;

export const sizeIn = ({ headers }) => ({
  width: Number(headers.get("Unhaze-Width")),
  height: Number(headers.get("Unhaze-Height")),
});

/** Rejects if the browser cannot decode it. `size` is the whole picture's, if the blob is a smaller copy. */
export async function decodedPicture(blob, size) {
  const bitmap = await createImageBitmap(blob);
  const { width, height } = size ?? bitmap;
  const share = bitmap.width / width;
  function tile(level, column, row) {
    const side = TILE * 2 ** level;
    const [left, top] = [column * side, row * side];
    const [across, down] = [Math.min(side, width - left), Math.min(side, height - top)];
    const part = [left, top, across, down].map((length) => Math.ceil(length * share));
    const [resizeWidth, resizeHeight] = [across, down].map((length) => Math.ceil(length / 2 ** level));
    return createImageBitmap(bitmap, ...part, { resizeWidth, resizeHeight, resizeQuality: "high" });
  }
  return { width, height, tile, isReduced: share < 1 };
}

const callThumbnail = (id, name, side, signal) =>
  call("GET", jobPath(id, "previews", name), { query: { side, width: THUMBNAIL_WIDTH }, signal });

export async function jobPicture(id, name, side, signal) {
  async function tile(level, x, y, signal) {
    const response = await call("GET", jobPath(id, "tiles", name), { query: { side, level, x, y }, signal });
    return createImageBitmap(await response.blob());
  }
  return { ...sizeIn(await callThumbnail(id, name, side, signal)), tile };
}

const waiting = [];
let loading = 0;

/** Fills an <img>, which stays hidden if there is no thumbnail. */
export async function showThumbnail(image, id, name, side, signal) {
  await pause(0.05); // What is only scrolled past is never asked for.
  if (loading < THUMBNAILS_AT_ONCE) loading++;
  else await new Promise((resolve) => waiting.push(resolve));
  try {
    const url = URL.createObjectURL(await (await callThumbnail(id, name, side, signal)).blob());
    image.onload = () => URL.revokeObjectURL(url);
    Object.assign(image, { src: url, hidden: false });
  } catch {
    // Opening the picture says why.
  } finally {
    if (waiting.length) waiting.shift()();
    else loading--;
  }
}
