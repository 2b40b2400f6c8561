// The list of jobs.

import { callJson } from "./api.js";
import { createCard, updateCard } from "./card.js";
import { $ } from "./page.js";
import { keepFresh, refresh } from "./polling.js";
import { isActive } from "./words.js";

const PAGE = 20;
let cards = new Map();
let pages = 1;

async function load() {
  const jobs = [];
  let after = null;
  for (let page = 0; page < pages && (page === 0 || after); page++) {
    const found = await callJson("GET", "v1/jobs", { query: { limit: PAGE, ...(after && { after }) }, attempts: 1 });
    jobs.push(...found.jobs);
    after = found.next;
  }
  return { jobs, more: Boolean(after) };
}

function show({ jobs, more }) {
  const [list, earlier] = [$("#job-list"), cards];
  cards = new Map(jobs.map(({ id }) => [id, earlier.get(id) ?? createCard()]));
  for (const [id, card] of earlier) if (!cards.has(id)) card.remove();
  jobs.forEach((job, position) => {
    const card = cards.get(job.id);
    updateCard(card, job);
    if (list.children[position] !== card) list.insertBefore(card, list.children[position] ?? null);
  });
  $("#jobs").hidden = false;
  $("#no-jobs").hidden = jobs.length > 0;
  $("#older-jobs").hidden = !more;
  return jobs.some(isActive);
}

export const listJobs = () => keepFresh(load, show);
export const cardOf = (id) => cards.get(id);

$("#older-jobs").onclick = () => {
  pages++;
  refresh();
};
