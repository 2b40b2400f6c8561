// Keeps the view that is open up to date: often while a job runs, seldom otherwise.

import { $ } from "./page.js";

const OFTEN = 1000;
const SELDOM = 10_000;
let view = null;
let timer;
let latest = 0;

/** `load()` fetches what the view needs, and `show(loaded)` says whether it is about to change. */
export function keepFresh(load, show) {
  view = { load, show };
  return refresh();
}

export async function refresh() {
  if (!view) return;
  const [turn, began] = [++latest, performance.now()];
  clearTimeout(timer);
  const loaded = await view.load().catch(() => null);
  if (turn !== latest) return;
  $("#stale").hidden = Boolean(loaded);
  const isChanging = !loaded || view.show(loaded);
  // A job of very many files must not keep the server busy with listing them.
  timer = setTimeout(refresh, isChanging ? Math.max(OFTEN, loaded ? 3 * (performance.now() - began) : 0) : SELDOM);
}
