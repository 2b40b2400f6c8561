// The first view: choosing files and settings, trying them, and sending them as a job.

import { whenChosen } from "./choose.js";
import { cardOf } from "./jobs.js";
import { $, element, notify, reporting } from "./page.js";
import { refresh } from "./polling.js";
import { formatOf, server } from "./server.js";
import { Settings } from "./settings.js";
import { Trial } from "./trial.js";
import { submit, unfinishedSettings } from "./uploads.js";
import { baseName, count, size } from "./words.js";

const MOST_NAMES = 100;
let chosen = { files: [] };
let settings;

/** Why a file is not tried on this page, if it is not. */
function whyNotTried({ path }, isAlone) {
  const format = formatOf(path);
  if (format?.copied_because) return `will be copied unchanged: ${format.copied_because}`;
  if (format?.name === "video") return "cannot be shown here: only a job dehazes videos";
  // The server knows a picture by its content, so a file by itself is worth a try.
  if (!isAlone && (!format || baseName(path).startsWith("."))) return "will be copied unchanged: not a picture";
  return null;
}

function explain(why, paths) {
  const names = paths.slice(0, MOST_NAMES).map((path) => element("li", {}, path));
  const summary = `${count(paths.length, "file")} ${why}`;
  return element("details", {}, element("summary", {}, summary), element("ul", {}, ...names));
}

function take(selection, trial) {
  const { files, leftOut } = (chosen = selection);
  location.hash = "#/";
  $("#chosen").textContent = `${count(files.length, "file")}, ${size(files.reduce((sum, each) => sum + each.size, 0))}`;
  const groups = Map.groupBy(files, (each) => whyNotTried(each, files.length === 1));
  const untried = [...groups]
    .filter(([why]) => why)
    .map(([why, group]) =>
      explain(
        why,
        group.map(({ path }) => path),
      ),
    );
  if (leftOut.length)
    untried.push(explain("will be left out: a name cannot have a backslash or a control character", leftOut));
  $("#not-shown").replaceChildren(...untried);

  const earlier = unfinishedSettings(selection);
  settings.offerFor(files.map(({ path }) => path));
  if (earlier) settings.set(earlier);
  else if (files.length === 1) settings.set({ video: true }); // A video chosen by itself is meant.
  $("#launch").hidden = !server.jobs || !files.length;
  offer(Boolean(earlier));
  trial.choose(groups.get(null) ?? []);
}

function offer(isResumed) {
  const { length } = chosen.files;
  $("#submit").textContent = isResumed
    ? "Resume the upload"
    : length > 1
      ? `Dehaze all ${count(length, "file")}`
      : "Run as a job";
}

async function send() {
  notify("");
  $("#submit").disabled = true;
  try {
    const job = await submit(chosen, settings.forJob());
    offer(false);
    await refresh();
    if (job.stage === "receiving") cardOf(job.id)?.scrollIntoView({ behavior: "smooth", block: "nearest" });
    else location.hash = `#/jobs/${job.id}`; // These files were sent before, with these settings.
  } finally {
    $("#submit").disabled = false;
  }
}

export function prepareBench() {
  settings = new Settings($("#settings"));
  const trial = new Trial(settings);
  trial.choose([]);
  $("#settings").onsubmit = (event) => event.preventDefault();
  $("#settings").onchange = ({ target }) => {
    offer(false);
    if (target.type !== "checkbox" || target.name in settings.forPicture()) trial.refresh();
  };
  $("#submit").onclick = reporting(send);
  whenChosen((selection) => take(selection, trial));
}
