// A job's uploads, one request a file. Whatever interrupts them, they go on from the files that are missing.

import { allItems, call, callJson, jobPath } from "./api.js";
import { isReadable, pick, UNREADABLE } from "./choose.js";
import { $, ask, pause } from "./page.js";
import { refresh } from "./polling.js";
import { baseName, count, some } from "./words.js";

const PARALLEL_UPLOADS = 4;
const LONGEST_PAUSE = 5;
const MOST_CUTS = 3;

/** By job id, what this tab uploads: {files, sent, total, stop, isCutOff, trouble}. `stop` is set while it does. */
export const uploads = new Map();
export const progress = new EventTarget();

function report(upload, news) {
  Object.assign(upload, news);
  progress.dispatchEvent(new Event("change"));
}

/** FNV-1a. Outside HTTPS a page has no crypto.subtle. */
function digest(value) {
  let hash = 0xcbf29ce484222325n;
  for (const byte of new TextEncoder().encode(JSON.stringify(value))) {
    hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  }
  return hash.toString(16);
}

/** Another card can have the same names and even sizes, but not the same times. */
const identify = (selection) =>
  (selection.identity ??= digest([
    selection.name,
    selection.files.map(({ path, size, file }) => [path, size, file.lastModified]),
  ]));

// What outlives a reload: for each unfinished upload, its job, its settings, and whether only its start is left.
const remembered = () => JSON.parse(localStorage.getItem("uploads") ?? "{}");
function remember(id, facts) {
  const all = remembered();
  localStorage.setItem("uploads", JSON.stringify({ ...all, [id]: facts ? { ...all[id], ...facts } : undefined }));
}

/** The settings with which these files were being uploaded, if that was left unfinished. */
export const unfinishedSettings = (selection) =>
  Object.values(remembered()).findLast(({ identity }) => identity === identify(selection))?.options;

export function forget(id) {
  uploads.get(id)?.stop?.abort();
  uploads.delete(id);
  remember(id, null);
}

/** Makes the job, and begins its upload. The same files and settings always give the same job. */
export async function submit(selection, options) {
  const identity = identify(selection);
  const job = await callJson("POST", "v1/jobs", {
    headers: { "Idempotency-Key": `page-${identity}-${digest(options)}` },
    json: {
      name: selection.name,
      ...options,
      uploads: selection.files.map(({ path, size }) => ({ name: path, size })),
    },
  });
  if (job.stage === "receiving") {
    if (!job.awaiting_uploads) await call("POST", jobPath(job.id, "retry"));
    remember(job.id, { identity, options });
    send(job.id, new Map(selection.files.map((each) => [each.path, each])));
  }
  return job;
}

/** For a job that was left, by a reload or a lost connection, between its last file and its start. */
export function startIfLeft(job) {
  if (!job.awaiting_uploads || uploads.has(job.id) || !remembered()[job.id]?.isWhole) return;
  send(job.id, new Map());
}

/** Goes on with a job's upload, asking for its files if this tab does not have them. */
export async function resume(id) {
  const { uploads: missing } = await callJson("GET", jobPath(id, "uploads"));
  const files = uploads.get(id)?.files ?? new Map();
  if (missing.every(({ name }) => files.has(name))) return void send(id, files);
  const dialog = $("#resume-dialog");
  $(".missing", dialog).textContent =
    `This job still needs ${count(missing.length, "file")}: ${some(missing.map(({ name }) => name))}`;
  ask(dialog, async (choice) => {
    if (choice === "without") return start(id, { partial: true });
    const selection = await pick(choice);
    if (!selection) return false;
    send(id, matched(await allItems(id), selection.files));
  });
}

/** The chosen files under the job's names for them. Cards reuse names, so most must have the right size too. */
function matched(items, chosen) {
  const byPath = new Map(chosen.map((each) => [each.path, each]));
  const byLooks = new Map(chosen.map((each) => [`${each.size} ${baseName(each.path)}`, each]));
  const looksOf = ({ name, size }) => `${size} ${baseName(name)}`;
  const alike = Map.groupBy(items, looksOf);
  const pairs = items
    .map((item) => [
      item,
      byPath.get(item.name) ?? (alike.get(looksOf(item)).length === 1 && byLooks.get(looksOf(item))),
    ])
    .filter(([, found]) => found);
  const same = pairs.filter(([item, found]) => item.size === found.size).length;
  if (!same || 2 * same < pairs.length) throw new Error("These are not the files that this job was made from.");
  return new Map(pairs.map(([item, found]) => [item.name, found]));
}

export const replaceFile = (id, name, { file }) =>
  call("PUT", jobPath(id, "files", name), { query: { replace: true }, body: file });

async function start(id, query, signal) {
  await call("POST", jobPath(id, "start"), { query, signal });
  forget(id);
  refresh();
}

/** Never rejects: what went wrong is kept as the upload's `trouble`. */
async function send(id, files) {
  if (uploads.get(id)?.stop) return;
  const upload = { files, sent: 0, total: 0, stop: new AbortController() };
  const { signal } = upload.stop;
  uploads.set(id, upload);
  try {
    const { uploads: missing } = await persist(upload, () => callJson("GET", jobPath(id, "uploads"), { signal }));
    report(upload, { total: missing.reduce((sum, { size }) => sum + size, 0) });
    const waiting = missing.values();
    const sendEach = async () => {
      for (const wanted of waiting) {
        if (!files.has(wanted.name) || (await persist(upload, fileSender(id, upload, wanted)))) continue;
        files.delete(wanted.name);
        (upload.unreadable ??= []).push(wanted.name);
      }
    };
    await Promise.all(Array.from({ length: PARALLEL_UPLOADS }, sendEach));
    if (upload.unreadable)
      throw new Error(`${count(upload.unreadable.length, "file")} ${UNREADABLE}: ${some(upload.unreadable)}`);
    if (missing.every(({ name }) => files.has(name))) remember(id, { isWhole: true });
    await persist(upload, () => start(id, undefined, signal));
  } catch (error) {
    if (!signal.aborted && error.code !== "job_state") upload.trouble = error.message;
  } finally {
    upload.stop.abort();
    report(upload, { stop: null });
    refresh();
  }
}

/** A function that tries one file, and gives false if the fault is in the file. */
function fileSender(id, upload, wanted) {
  const [chosen, { signal }] = [upload.files.get(wanted.name), upload.stop];
  const query = chosen.size === wanted.size ? undefined : { replace: true };
  const body = chosen.size ? chosen.file : "";
  let [cuts, sent] = [0, 0];
  function onProgress(bytes) {
    report(upload, { sent: upload.sent + bytes - sent, isCutOff: false });
    sent = bytes;
  }
  return async () => {
    try {
      return await call("PUT", jobPath(id, "files", wanted.name), { query, body, signal, onProgress, attempts: 1 });
    } catch (error) {
      if (!signal.aborted && !(await isReadable(chosen))) return false;
      if (error.code !== "unreachable") throw error;
      // A server that refuses a large file hangs up on it, and a browser then shows none of its answer.
      const { awaiting_uploads: isWanted } = await callJson("GET", jobPath(id), { signal, attempts: 1 });
      if (!isWanted) throw Object.assign(error, { code: "job_state", temporary: false });
      if (++cuts >= MOST_CUTS) throw new Error(`The upload of ${wanted.name} keeps being cut off.`);
      throw error;
    }
  };
}

/** Tries for as long as the server is busy or away. */
async function persist(upload, attempt) {
  const { signal } = upload.stop;
  for (let failures = 1; ; failures++) {
    try {
      const result = await attempt();
      upload.isCutOff = false;
      return result;
    } catch (error) {
      if (!error.temporary) throw error;
      report(upload, { isCutOff: true });
      await pause(Math.min(failures, LONGEST_PAUSE));
      signal.throwIfAborted();
    }
  }
}

window.addEventListener("beforeunload", (event) => {
  if ([...uploads.values()].some(({ stop }) => stop)) event.preventDefault();
});
