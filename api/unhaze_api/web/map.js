// Where a job's frames were taken, north up, coloured as in the flight report.

import { $ } from "./page.js";
import { briefOutcome, count, joined, percent } from "./words.js";

const RAMP = [
  [38, 54, 130],
  [32, 130, 150],
  [110, 190, 110],
  [250, 215, 60],
];
const [WIDTH, HEIGHT, MARGIN] = [320, 300, 34];
const METRES_PER_DEGREE = 111_195;
// Of more than this, an even sample is drawn, with every frame that needs a look.
const MOST_DOTS = 4000;

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function colour(share) {
  const place = share * (RAMP.length - 1);
  const [low, high] = [RAMP[Math.floor(place)], RAMP[Math.ceil(place)]];
  return `rgb(${low.map((value, channel) => Math.round(value + (high[channel] - value) * (place % 1)))})`;
}

const extent = (values) =>
  values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

/** The place of each on the map, and the map's pixels to a metre. */
function project(frames) {
  const [{ latitude, longitude }] = frames;
  // A flight may cross the antimeridian.
  const easts = frames.map(
    (frame) => (((frame.longitude - longitude + 540) % 360) - 180) * Math.cos((latitude * Math.PI) / 180),
  );
  const axes = [easts, frames.map((frame) => -frame.latitude)].map((degrees) =>
    degrees.map((each) => each * METRES_PER_DEGREE),
  );
  const [[west, east], [north, south]] = axes.map(extent);
  const scale = Math.min(
    (WIDTH - 2 * MARGIN) / Math.max(east - west, 10),
    (HEIGHT - 2 * MARGIN) / Math.max(south - north, 10),
  );
  const places = frames.map((_, n) => [
    (axes[0][n] - (west + east) / 2) * scale + WIDTH / 2,
    (axes[1][n] - (north + south) / 2) * scale + HEIGHT / 2,
  ]);
  return { places, scale };
}

function ruler(scale) {
  const most = WIDTH / 3 / scale;
  const metres = [5, 2, 1].map((n) => n * 10 ** Math.floor(Math.log10(most))).find((length) => length <= most);
  return [
    shape("path", { class: "rule", d: `M12 ${HEIGHT - 16}v6h${metres * scale}v-6` }),
    shape("text", { x: metres * scale + 20, y: HEIGHT - 9 }, metres >= 1000 ? `${metres / 1000} km` : `${metres} m`),
    shape("text", { x: WIDTH - 10, y: 20, "text-anchor": "end" }, "↑ north"),
  ];
}

export function showMap(items, linkTo) {
  const placed = items.filter(({ latitude }) => latitude !== null);
  $("#map").hidden = !placed.length;
  if (!placed.length) return;
  placed.sort((a, b) => (a.captured > b.captured) - (a.captured < b.captured));
  const every = Math.ceil(placed.length / MOST_DOTS);
  const frames = placed.filter((item, n) => n % every === 0 || item.doubtful || item.status === "failed");
  const { places, scale } = project(frames);
  const top = Math.floor(10 * extent(frames.map((item) => item.haze_level ?? 0))[1] + 1) / 10;
  const steps = places
    .slice(1)
    .map(([x, y], n) => Math.hypot(x - places[n][0], y - places[n][1]))
    .sort((a, b) => a - b);
  const r = Math.min(Math.max(0.48 * (steps[steps.length >> 1] ?? Infinity), 2), 9);
  const dots = frames.map((item, n) => {
    const look = {
      cx: places[n][0],
      cy: places[n][1],
      r,
      class: item.status === "failed" ? "failed" : item.doubtful ? "doubtful" : "",
    };
    const fill = item.haze_level === null ? "gray" : colour(item.haze_level / top);
    return Object.assign(shape("circle", { ...look, fill }), { item });
  });
  $("#map svg").replaceChildren(
    shape("polyline", { class: "track", points: places.join(" ") }),
    ...dots,
    ...ruler(scale),
  );
  // With thousands of dots, a link and a title for each would slow the view's opening.
  $("#map svg").onclick = ({ target: { item } }) => item && location.assign(linkTo(item));
  $("#map svg").onpointerover = ({ target }) =>
    target.item && target.replaceChildren(shape("title", {}, `${target.item.name}: ${briefOutcome(target.item)}`));
  $("#map .ramp").style.background = `linear-gradient(90deg, ${RAMP.map((each) => `rgb(${each})`)})`;
  $("#map .top").textContent = percent(top);
  const unplaced = items.filter(({ latitude, haze_level: level }) => latitude === null && level !== null).length;
  $("#map .key").textContent = joined(
    "A dot opens its frame",
    frames.some(({ doubtful }) => doubtful) && "a ring marks doubt",
    unplaced && `${count(unplaced, "picture")} without a GPS position`,
  );
}
