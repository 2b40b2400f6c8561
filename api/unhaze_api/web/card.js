// A job's card, in the list and above its own view. It is updated in place, so that focus survives each poll.

import { ACTIONS } from "./actions.js";
import { $, fromTemplate, notify, reporting } from "./page.js";
import { showThumbnail } from "./pictures.js";
import { refresh } from "./polling.js";
import { progress, startIfLeft, uploads } from "./uploads.js";
import { count, datesOf, isActive, joined, nameOf, settingsOf, size, statusOf } from "./words.js";

export function createCard() {
  const card = fromTemplate("job").firstElementChild;
  for (const button of card.querySelectorAll("[data-action]")) {
    button.onclick = reporting(async (event) => {
      // By the second click of two, another button may have taken this one's place.
      if (event.detail > 1) return;
      notify("");
      await ACTIONS[button.dataset.action](card.job);
      await refresh();
    });
  }
  return card;
}

function countsOf(job, upload) {
  if (upload?.isCutOff) return "The connection is lost. The upload will go on when it is back.";
  if (upload) return `${size(upload.sent)} of ${size(upload.total)} uploaded. Keep this page open.`;
  if (job.stage === "receiving") return `${count(job.total, "file")}, not all uploaded`;
  if (isActive(job) && job.to_survey) return `${count(job.to_survey, "frame")} still to survey`;
  return `${job.done.toLocaleString()} of ${count(job.total, "file")} done${job.failed ? `, ${job.failed} failed` : ""}`;
}

export function updateCard(card, job) {
  startIfLeft(job);
  const known = job.awaiting_uploads ? uploads.get(job.id) : null;
  const upload = known?.stop ? known : null;
  if (job.cover && !card.job?.cover) showThumbnail($("img", card), job.id, job.cover, "before");
  card.job = job;
  card.dataset.status = job.status;
  $(".name", card).href = $(".cover", card).href = `#/jobs/${job.id}`;
  const texts = {
    ".name": nameOf(job),
    ".status": upload ? "Uploading" : statusOf(job),
    ".verdict": joined(job.verdict, job.doubtful && `${job.doubtful.toLocaleString()} doubtful`),
    ".dates": datesOf(job),
    ".chosen-settings": settingsOf(job),
    ".counts": countsOf(job, upload),
    ".error": job.message ?? known?.trouble ?? "",
    "[data-action=download]": job.status === "succeeded" ? "Download" : `Download ${job.done} of ${job.total}`,
  };
  for (const [selector, text] of Object.entries(texts)) {
    if ($(selector, card).textContent !== text) $(selector, card).textContent = text;
  }
  Object.assign($("progress", card), {
    value: upload ? upload.sent / (upload.total || 1) : job.progress,
    hidden: !isActive(job),
  });
  const offered = {
    resume: job.awaiting_uploads && !upload,
    download: !isActive(job) && job.done > 0,
    retry: !isActive(job) && job.status !== "succeeded",
    rerun: job.stage !== "receiving",
    cancel: isActive(job),
    delete: !isActive(job),
  };
  for (const [action, shown] of Object.entries(offered)) $(`[data-action=${action}]`, card).hidden = !shown;
}

progress.addEventListener("change", () => {
  for (const card of document.querySelectorAll(".job")) if (uploads.has(card.job.id)) updateCard(card, card.job);
});
