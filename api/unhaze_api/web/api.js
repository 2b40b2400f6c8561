// Calls to the gateway: the key, problem documents, and waiting when the server is busy.

import { $, pause } from "./page.js";

const SILENT_SECONDS = 60;
let asking = null;

/** Its message is for the user. `code` is the server's, and `temporary` means that trying again may help. */
class CallError extends Error {
  constructor(message, code, temporary) {
    super(message);
    Object.assign(this, { code, temporary });
  }
}

function askForKey(note) {
  asking ??= new Promise((resolve) => {
    $("#key-note").textContent = note;
    $("#key-dialog").onclose = () => {
      sessionStorage.setItem("key", $("#key").validity.valid ? $("#key").value.trim() : "");
      $("#key").value = "";
      asking = null;
      resolve();
    };
    $("#key-dialog").showModal();
  });
  return asking;
}

async function errorOf(response) {
  if (!response) return new CallError("The server cannot be reached.", "unreachable", true);
  const { detail = `The server answered ${response.status}.`, code } = await response.json().catch(() => ({}));
  return new CallError(detail, code, [408, 429, 502, 503, 504].includes(response.status));
}

/** Like fetch, which cannot tell how much of a body has left. A connection that goes silent is given up. */
const upload = (url, { method, body, signal, headers, onProgress }) =>
  new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const request = new XMLHttpRequest();
    const abort = () => request.abort();
    let silence = setTimeout(abort, SILENT_SECONDS * 1000);
    request.upload.onprogress = ({ loaded, total }) => {
      clearTimeout(silence);
      // Once it has all, the server may need long to pass a mosaic on to its storage.
      silence = setTimeout(abort, (loaded < total ? 1 : 10) * SILENT_SECONDS * 1000);
      onProgress(loaded);
    };
    request.onloadend = () => {
      clearTimeout(silence);
      signal?.removeEventListener("abort", abort);
      if (request.status) resolve(new Response(request.response || null, { status: request.status }));
      else reject(new Error("The connection was lost."));
    };
    signal?.addEventListener("abort", abort);
    request.open(method, url);
    for (const header of Object.entries(headers)) request.setRequestHeader(...header);
    request.send(body);
  });

/** Sends a request and resolves to its Response, or throws a CallError. */
export async function call(method, path, { query, json, headers = {}, attempts = 4, ...request } = {}) {
  if (json) [request.body, headers] = [JSON.stringify(json), { ...headers, "Content-Type": "application/json" }];
  const send = request.onProgress ? upload : fetch;
  const url = query ? `${path}?${new URLSearchParams(query)}` : path;
  for (let attempt = 1; ; attempt++) {
    const key = sessionStorage.getItem("key");
    $("#change-key").hidden = !key;
    const authorization = key ? { Authorization: `Bearer ${key}` } : {};
    const response = await send(url, { ...request, method, headers: { ...headers, ...authorization } }).catch(
      () => null,
    );
    request.signal?.throwIfAborted();
    if (response?.ok) return response;
    if (response?.status === 401) {
      await askForKey(key ? "That key was not accepted." : "It is kept only until you close this tab.");
      continue;
    }
    const error = await errorOf(response);
    if (!error.temporary || attempt >= attempts) throw error;
    await pause(Number(response?.headers.get("Retry-After") ?? attempt));
  }
}

export const callJson = async (...request) => (await call(...request)).json();

export const jobPath = (id, what, name) =>
  ["v1/jobs", encodeURIComponent(id), what, name && encodeURIComponent(name)].filter(Boolean).join("/");

/** A link cannot carry the key, so it carries a token. */
export async function linkTo(id, what) {
  const { token } = await callJson("POST", jobPath(id, `${what}-link`));
  return `${jobPath(id, what)}?${new URLSearchParams({ token })}`;
}

export async function allItems(id) {
  const items = [];
  for (let after; after !== null;) {
    const page = await callJson("GET", jobPath(id, "items"), { query: { limit: 1000, ...(after && { after }) } });
    items.push(...page.items);
    after = page.next;
  }
  return items;
}

$("#change-key").onclick = () => {
  sessionStorage.removeItem("key");
  location.reload();
};
