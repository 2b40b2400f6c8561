// One file of a job, before and after, over the whole window.

import { call, jobPath } from "./api.js";
import { pick } from "./choose.js";
import { $, reporting, save } from "./page.js";
import { jobPicture } from "./pictures.js";
import { refresh } from "./polling.js";
import { Stage } from "./stage.js";
import { replaceFile } from "./uploads.js";
import { fullOutcome, resultName } from "./words.js";

const dialog = $("#frame");
let stage;
let shown = null;

function createStage() {
  stage = new Stage(dialog, (by) => {
    const { items, index, goTo } = shown;
    goTo(items[(index + by + items.length) % items.length]);
  });
  const tell = (message) => stage.say(message);
  Object.assign(stage.part("close"), { hidden: false, onclick: () => dialog.close() });
  dialog.onclose = () => dialog.open || shown?.goTo(null);
  stage.part("save").onclick = reporting(async () => {
    const { job, item } = shown;
    save(await (await call("GET", jobPath(job.id, "files", item.name))).blob(), resultName(item.name));
  }, tell);
  stage.part("replace").onclick = reporting(async () => {
    const { job, item } = shown;
    const chosen = (await pick("file"))?.files[0];
    if (!chosen) return;
    stage.say("Uploading…");
    await replaceFile(job.id, item.name, chosen);
    await call("POST", jobPath(job.id, "retry"));
    stage.say("");
    await refresh();
  }, tell);
}

async function load({ job, item }, signal) {
  if (job.stage === "receiving") return "It can be shown once the job has started.";
  if (!item.has_preview) return "This file is not a picture that unhaze can show.";
  const sides = item.status === "dehazed" ? ["before", "after"] : ["before"];
  const pictures = await Promise.all(sides.map((side) => jobPicture(job.id, item.name, side, signal)));
  signal.throwIfAborted();
  sides.forEach((side, n) => stage.viewer.show(side, pictures[n]));
}

/** `goTo` is given the item to show instead, or null to close. */
export function showFrame(job, items, name, goTo) {
  const index = items.findIndex((item) => item.name === name);
  if (index < 0) return hideFrame();
  const item = items[index];
  const key = `${job.id} ${job.stage === "receiving"} ${item.status === "dehazed"} ${item.size} ${name}`;
  const isNew = key !== shown?.key;
  shown = { job, items, item, index, goTo, key };
  if (!dialog.open) {
    dialog.showModal();
    if (!stage) createStage();
    stage.viewer.focus();
  }
  stage.caption(name, index, items.length, fullOutcome(item));
  stage.part("save").hidden = item.status !== "dehazed";
  stage.part("replace").hidden = item.status !== "failed" || Boolean(job.source);
  if (!isNew) return;
  stage.viewer.clear();
  stage.load("Opening…", (signal) => load(shown, signal));
}

export function hideFrame() {
  shown = null;
  stage?.stop();
  stage?.viewer.clear();
  dialog.close();
}
