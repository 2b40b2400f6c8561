// What the buttons on a job's card do.

import { allItems, call, callJson, jobPath, linkTo } from "./api.js";
import { $, ask, follow } from "./page.js";
import { refresh } from "./polling.js";
import { Settings } from "./settings.js";
import { forget, resume, uploads } from "./uploads.js";
import { datesOf, nameOf, settingsOf } from "./words.js";

export const ACTIONS = {
  resume: (job) => resume(job.id),

  // Fetching the zip here would hold all of it in memory.
  download: async (job) => follow(await linkTo(job.id, "archive")),

  async retry(job) {
    if ((await callJson("POST", jobPath(job.id, "retry"))).awaiting_uploads) await resume(job.id);
  },

  async cancel(job) {
    uploads.get(job.id)?.stop?.abort();
    await call("POST", jobPath(job.id, "cancel"));
  },

  rename(job) {
    $("#new-name").value = nameOf(job);
    ask($("#rename-dialog"), async () => {
      await call("PATCH", jobPath(job.id), { query: { name: $("#new-name").value.trim() } });
      refresh();
    });
    $("#new-name").select();
  },

  async rerun(job) {
    const settings = new Settings($("#rerun-dialog .settings"));
    settings.offerFor((await allItems(job.id)).map(({ name }) => name));
    settings.set(job);
    const headers = { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
    ask($("#rerun-dialog"), async () => {
      const { id } = await callJson("POST", jobPath(job.id, "rerun"), { query: settings.forJob(), headers });
      location.hash = `#/jobs/${id}`;
    });
  },

  async delete(job) {
    const what = job.destination ? "Its results in S3 are kept." : "Its results go with it.";
    if (!confirm(`Delete “${nameOf(job)}”? ${what}\n\n${datesOf(job)}\n${settingsOf(job)}`)) return;
    await call("DELETE", jobPath(job.id));
    forget(job.id);
    location.hash = "#/";
  },
};
