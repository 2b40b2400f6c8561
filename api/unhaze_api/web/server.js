// What this server offers: its models, options, formats and limits.

import { callJson } from "./api.js";

export const server = {};

export const describeServer = async () => Object.assign(server, await callJson("GET", "v1/models"));

export function formatOf(name) {
  const suffix = name.toLowerCase().match(/\.[^./]*$/)?.[0];
  return server.formats.find(({ suffixes }) => suffixes.includes(suffix));
}
