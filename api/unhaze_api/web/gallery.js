// A job's files as a grid. Only the rows near the window exist, so its length costs nothing.

import { $, fromTemplate } from "./page.js";
import { showThumbnail } from "./pictures.js";
import { baseName, briefOutcome } from "./words.js";

const SPARE_ROWS = 2;
const gallery = $("#gallery");
let shown = { items: [] };
let cards = new Map();

const { compare } = new Intl.Collator(undefined, { numeric: true });
const ORDERS = {
  name: () => 0,
  haze: (item) => -(item.haze_level ?? -1),
  doubt: (item) => item.confidence ?? 2,
  failure: (item) => [item.status === "failed", item.may_be_hazy, item.warnings.length > 0, true].indexOf(true),
};

/** Ties go by name, with pictures first. */
export function sorted(items, order) {
  const key = Object.hasOwn(ORDERS, order) ? ORDERS[order] : ORDERS.name;
  return items.toSorted((a, b) => key(a) - key(b) || b.has_preview - a.has_preview || compare(a.name, b.name));
}

const sideOf = (item) => (item.status === "dehazed" ? shown.side : "before");
const keyOf = (item) => `${shown.id} ${shown.hasFiles} ${sideOf(item)} ${item.size} ${item.name}`;

function createCard(item) {
  const card = fromTemplate("file").firstElementChild;
  card.stop = new AbortController();
  $(".name", card).textContent = baseName(item.name);
  $(".picture", card).dataset.kind = item.name.match(/\.([^./]{1,5})$/)?.[1] ?? "";
  if (item.has_preview && shown.hasFiles)
    showThumbnail($("img", card), shown.id, item.name, sideOf(item), card.stop.signal);
  return card;
}

function draw() {
  if (!gallery.offsetParent) return;
  const style = getComputedStyle(gallery);
  const columns = style.gridTemplateColumns.split(" ").length;
  const height = parseFloat(style.gridAutoRows);
  const { top } = gallery.getBoundingClientRect();
  const rows = Math.ceil(shown.items.length / columns);
  const first = Math.min(Math.max(Math.floor(-top / height) - SPARE_ROWS, 0), rows);
  const end = Math.ceil((innerHeight - top) / height) + SPARE_ROWS;
  Object.assign(gallery.style, { height: `${rows * height}px`, paddingTop: `${first * height}px` });

  const [items, earlier] = [shown.items.slice(first * columns, Math.max(end, 1) * columns), cards];
  cards = new Map(items.map((item) => [keyOf(item), earlier.get(keyOf(item)) ?? createCard(item)]));
  for (const [key, card] of earlier) {
    if (cards.has(key)) continue;
    card.stop.abort();
    card.remove();
  }
  items.forEach((item, place) => {
    const card = cards.get(keyOf(item));
    if (gallery.children[place] !== card) gallery.insertBefore(card, gallery.children[place] ?? null);
    if (card.item === item) return;
    card.item = item;
    card.dataset.state = item.status === "failed" ? "failed" : item.doubtful || item.may_be_hazy ? "doubtful" : "";
    $(".outcome", card).textContent = briefOutcome(item);
    Object.assign($("a", card), { href: shown.linkTo(item), title: `${item.name}\n${briefOutcome(item)}` });
  });
}

/** Takes {id, items, side, hasFiles, linkTo(item)}. */
export function showGallery(contents) {
  shown = contents;
  for (const card of cards.values()) card.item = null;
  draw();
}

addEventListener("scroll", draw, { passive: true });
addEventListener("resize", draw);
