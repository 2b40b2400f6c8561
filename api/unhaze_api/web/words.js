// How the page puts numbers and states into words. They are the words of the flight report.

import { server } from "./server.js";

const STATUSES = {
  queued: "Queued",
  running: "Dehazing",
  succeeded: "Finished",
  completed_with_errors: "Finished with errors",
  failed: "Failed",
  cancelled: "Cancelled",
};
const STAGES = { listing: "Listing", surveying: "Surveying", steadying: "Steadying" };

export const percent = (fraction) => `${Math.round(fraction * 100)}%`;
export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const baseName = (path) => path.split("/").pop();
export const some = (names) => names.slice(0, 3).join(", ") + (names.length > 3 ? ", …" : "");
export const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export function size(bytes) {
  const [scale, unit] = bytes >= 1e9 ? [1e9, "GB"] : bytes >= 1e6 ? [1e6, "MB"] : [1e3, "kB"];
  return `${(bytes / scale).toFixed(1)} ${unit}`;
}

/** So that it cannot be saved over its original. */
export const resultName = (path) => baseName(path).replace(/(\.[^.]*)?$/, "-dehazed$1");

/** How a model compares with the default, by what their cards say. */
export function adviceOn(name) {
  const [model, usual] = [name, server.default].map((wanted) => server.models.find((each) => each.name === wanted));
  if (!model || !usual) return model?.description ?? "";
  if (model === usual) return "Recommended. Try another only where this one’s result disappoints.";
  const gains = Object.entries(model.scores ?? {})
    .map(([set, { psnr }]) => psnr - usual.scores?.[set]?.psnr)
    .filter(Number.isFinite);
  const gain = gains.reduce((sum, each) => sum + each, 0) / gains.length;
  const ratio = model.parameters / usual.parameters;
  return [
    `A second opinion on ${usual.name}.`,
    gains.length &&
      `On test pictures it came ${Math.abs(gain).toFixed(1)} dB ${gain > 0 ? "closer to" : "further from"} the clear view.`,
    ratio > 0 && ratio < Infinity && `Its network is ${ratio.toFixed(1)} times as large.`,
  ]
    .filter(Boolean)
    .join(" ");
}

export const isActive = (job) => ["queued", "running"].includes(job.status);
export const nameOf = (job) => job.name ?? job.source ?? `Job ${job.id.slice(0, 6)}`;

export function statusOf(job) {
  if (job.awaiting_uploads) return "Waiting for uploads";
  return (job.status === "running" && STAGES[job.stage]) || STATUSES[job.status];
}

export const datesOf = (job) =>
  joined(
    job.captured && `Captured ${moment(job.captured)}`,
    `Sent ${moment(job.created_at)}`,
    `Job ${job.id.slice(0, 6)}`,
  );

export function settingsOf(job) {
  const options = server.options.map(({ name, schema }) => {
    const value = job[name] ?? false;
    if (value === false) return "";
    return value === true ? name : `${name} ${schema.maximum === 1 ? percent(value) : value}`;
  });
  const places = [job.source && `from ${job.source}`, job.destination && `to ${job.destination}`];
  return capitalised(joined(...options, job.independent ? "each frame on its own" : "steadied", ...places));
}

/** Of a job's item, or of anything with the same fields. */
export function briefOutcome({ status, haze_level: level, message, doubtful, may_be_hazy: mayBeHazy }) {
  if (status === "dehazed") return joined(doubtful && "Doubtful", `Haze level ${percent(level)}`);
  const what = mayBeHazy ? "Copied, and still as hazy as before" : capitalised(status);
  return joined(doubtful && "Doubtful", message ? `${what}: ${message}` : what);
}

export const fullOutcome = (item) =>
  joined(
    briefOutcome(item),
    item.confidence && `confidence ${percent(item.confidence)}`,
    item.steadied && "steadied",
    ...item.warnings,
    item.captured && `captured ${moment(item.captured)}`,
  );
