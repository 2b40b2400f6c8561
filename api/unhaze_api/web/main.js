// Starts the page, and shows the view that its address names.

import { prepareBench } from "./bench.js";
import { listJobs } from "./jobs.js";
import { $, reporting } from "./page.js";
import { leaveReview, review } from "./review.js";
import { describeServer, server } from "./server.js";

function route() {
  const [, id, query] = (server.jobs && location.hash.match(/^#\/jobs\/(\w+)(?:\?(.*))?$/)) || [];
  $("#home").hidden = Boolean(id);
  $("#review").hidden = !id;
  if (id) return review(id, Object.fromEntries(new URLSearchParams(query)));
  leaveReview();
  if (server.jobs) listJobs();
}

reporting(async () => {
  await describeServer();
  prepareBench();
  addEventListener("hashchange", route);
  route();
})();
