// A job's own view, at #/jobs/ID. Its tab, order and open file are in the address too, so all can be linked to.

import { allItems, call, callJson, jobPath, linkTo } from "./api.js";
import { createCard, updateCard } from "./card.js";
import { hideFrame, showFrame } from "./frame.js";
import { showGallery, sorted } from "./gallery.js";
import { showMap } from "./map.js";
import { $, reporting, save } from "./page.js";
import { keepFresh } from "./polling.js";
import { isActive, nameOf } from "./words.js";

/** The job that is open: {id, place, card, job, items, state, drawn}. */
let open = null;

const stateOf = (job) =>
  [job.status, job.stage, job.total, job.done, job.failed, job.to_survey, job.finished_at].join();

function addressWith(changes) {
  const query = Object.entries({ ...open.place, ...changes }).filter(([, value]) => value);
  return `#/jobs/${open.id}${query.length ? `?${new URLSearchParams(query)}` : ""}`;
}

const goTo = (changes) => location.replace(addressWith(changes));

async function load({ id, state, items }) {
  try {
    const job = await callJson("GET", jobPath(id), { attempts: 1 });
    return { job, state: stateOf(job), items: stateOf(job) === state ? items : await allItems(id) };
  } catch (error) {
    if (error.code === "job_not_found") return {};
    throw error;
  }
}

function show(loaded) {
  const { job } = Object.assign(open, { job: null }, loaded);
  $("#no-job").hidden = Boolean(job);
  $("#review-body").hidden = $("#review-head").hidden = !job;
  if (!job) return hideFrame();
  document.title = `${nameOf(job)} · unhaze`;
  updateCard(open.card, job);
  if (!open.card.isConnected) $("#review-head").replaceChildren(open.card);
  draw();
  return isActive(job);
}

function draw() {
  const { id, job, place } = open;
  const { tab, sort = "name", side = "after", file } = place;
  const isReport = tab === "report";
  Object.assign($("#files-tab"), { href: addressWith({ tab: null, file: null }), ariaCurrent: !isReport });
  Object.assign($("#report-tab"), { href: addressWith({ tab: "report", file: null }), ariaCurrent: isReport });
  $("#flight").hidden = $("#gallery-tools").hidden = isReport;
  $("#report").hidden = $("#save-report").hidden = !isReport;
  [$("#sort").value, $("#side").value] = [sort, side];

  // A report is not reloaded under its reader for each file that ends.
  const drawing = isReport ? job.status : [open.state, sort, side].join();
  if (drawing !== open.drawn) {
    open.drawn = drawing;
    open.sorted = sorted(open.items, sort);
    const linkToItem = (item) => addressWith({ file: item.name });
    if (isReport) {
      reporting(async () =>
        $("#report").contentWindow.location.replace(new URL(await linkTo(id, "report"), location)),
      )();
    } else {
      showMap(open.items, linkToItem);
      showGallery({ id, items: open.sorted, side, hasFiles: job.stage !== "receiving", linkTo: linkToItem });
    }
  }
  showFrame(job, open.sorted, file, (item) => goTo({ file: item?.name }));
}

/** `place` holds the address's query. */
export function review(id, place) {
  if (open?.id === id) {
    open.place = place;
    return open.job && draw();
  }
  leaveReview();
  const opened = (open = { id, place, card: createCard() });
  scrollTo(0, 0);
  keepFresh(() => load(opened), show);
}

export function leaveReview() {
  open = null;
  document.title = "unhaze";
  hideFrame();
  showGallery({ items: [] });
  $("#review-head").replaceChildren();
  $("#review-body").hidden = $("#no-job").hidden = true;
}

$("#sort").onchange = ({ target }) => goTo({ sort: target.value });
$("#side").onchange = ({ target }) => goTo({ side: target.value });
// The report runs no script of its own, so its thumbnails are made to open their frames from here.
$("#report").onload = ({ target: { contentDocument: report } }) => {
  for (const card of report?.querySelectorAll("figure[data-name]") ?? []) {
    card.style.cursor = "zoom-in";
    card.onclick = () => (location.hash = addressWith({ file: card.dataset.name }));
  }
};
$("#save-report").onclick = reporting(async () => {
  const { job } = open;
  save(await (await call("GET", jobPath(job.id, "report"))).blob(), `${nameOf(job)}-${job.id.slice(0, 6)}-report.html`);
});
