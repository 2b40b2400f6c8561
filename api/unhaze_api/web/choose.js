// Files from the pickers and from a drop, as {name, files: [{path, size, file}], leftOut: [path]}.

import { $, element, reporting } from "./page.js";
import { count } from "./words.js";

// What the server refuses in a name. macOS's own "Icon\r" is left out without a word.
const UNPORTABLE = /[\x00-\x1f\x7f\\]|^[A-Za-z]:/;
const MACOS_ICON = /(^|\/)Icon\r$/;

async function walk(entry) {
  if (entry.isFile) {
    return [{ path: entry.fullPath.slice(1), file: await new Promise(entry.file.bind(entry)) }];
  }
  const reader = entry.createReader();
  const found = [];
  // A folder is read in batches, of 100 in Chromium, until one comes back empty.
  for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length;) {
    found.push(...(await Promise.all(batch.map(walk))));
  }
  return found.flat();
}

/** A single folder names the selection, and paths are taken from inside it. */
function selection(found) {
  const { compare } = new Intl.Collator(undefined, { numeric: true });
  found = found.filter(({ path }) => !MACOS_ICON.test(path)).sort((a, b) => compare(a.path, b.path));
  const top = found[0]?.path.split("/")[0] ?? "";
  const isFolder = found.every(({ path }) => path.startsWith(`${top}/`));
  // The size is read now: that of a file which has since vanished would be 0.
  const all = found.map(({ path, file }) => ({
    path: isFolder ? path.slice(top.length + 1) : path,
    size: file.size,
    file,
  }));
  const name = isFolder || all.length === 1 ? top : `${top} and ${count(all.length - 1, "other")}`;
  return {
    name: [...name.replace(/[\x00-\x1f\x7f]/g, "")].slice(0, 200).join(""),
    files: all.filter(({ path }) => !UNPORTABLE.test(path)),
    leftOut: all.map(({ path }) => path).filter((path) => UNPORTABLE.test(path)),
  };
}

const picked = (input) =>
  selection([...input.files].map((file) => ({ path: file.webkitRelativePath || file.name, file })));

/** Opens a picker for a "file", "files" or a "folder". Resolves to null if the user leaves it. */
export const pick = (kind) =>
  new Promise((resolve) => {
    const input = element("input", { type: "file", multiple: kind === "files", webkitdirectory: kind === "folder" });
    input.onchange = () => resolve(picked(input));
    input.oncancel = () => resolve(null);
    input.click();
  });

export function whenChosen(handle) {
  $("#pick-files").onclick = $("#welcome").onclick = () => $("#files").click();
  $("#pick-folder").onclick = () => $("#folder").click();
  $("#files").onchange = $("#folder").onchange = ({ target }) => {
    handle(picked(target));
    target.value = "";
  };
  document.ondragover = (event) => {
    event.preventDefault();
    document.body.classList.add("dragging");
  };
  document.ondragleave = () => document.body.classList.remove("dragging");
  document.ondrop = reporting(async (event) => {
    event.preventDefault();
    document.body.classList.remove("dragging");
    const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    if (entries.length) handle(selection((await Promise.all(entries.map(walk))).flat()));
  });
}

/** A browser reports a file that has changed or gone as a failure of the network. This tells the two apart. */
export const isReadable = ({ file, size }) =>
  file
    .slice(Math.max(size - 1, 0))
    .arrayBuffer()
    .then(
      (end) => end.byteLength === Math.min(size, 1),
      () => false,
    );

export const UNREADABLE = "changed or went missing on this computer after being chosen";
