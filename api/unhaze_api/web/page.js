// What every part of the page uses. Text from files and the server is only ever set as textContent.

export const $ = (selector, within = document) => within.querySelector(selector);
export const fromTemplate = (name) => $(`#${name}-template`).content.cloneNode(true);
export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function notify(message) {
  $("#notice span").textContent = message;
  $("#notice").hidden = !message;
}

/** Wraps an event handler, so that its failure is shown to the user. */
export const reporting =
  (action, tell = notify) =>
  async (event) => {
    try {
      await action(event);
    } catch (error) {
      if (error.name !== "AbortError") tell(error.message);
    }
  };

/** Opens a dialog that holds a form. It stays open, and shows the error, if `submit` throws or gives false. */
export function ask(dialog, submit) {
  const tell = (message) => ($(".error", dialog).textContent = message);
  tell("");
  $("[data-close]", dialog).onclick = () => dialog.close();
  $("form", dialog).onsubmit = reporting(async (event) => {
    event.preventDefault();
    if ((await submit(event.submitter?.value)) !== false) dialog.close();
  }, tell);
  dialog.showModal();
}

export const follow = (href) => element("a", { href, download: "" }).click();

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

$("#notice button").onclick = () => notify("");
