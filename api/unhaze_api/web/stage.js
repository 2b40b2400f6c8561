// A viewer with its caption, for one of several pictures: chosen files, or a job's.

import { $, fromTemplate } from "./page.js";
import { Viewer } from "./viewer.js";

const SLOW_SECONDS = 10;

export class Stage {
  #root;
  #running;
  #again;

  /** `step` is called with -1 or 1, for the picture before or after this one. */
  constructor(root, step) {
    this.#root = root;
    root.append(fromTemplate("viewer"));
    this.viewer = new Viewer($(".viewer", root), (why) => this.say(`Part of the picture is missing: ${why}`, true));
    this.part("previous").onclick = () => step(-1);
    this.part("next").onclick = () => step(1);
    root.onkeydown = (event) => {
      const by = { PageUp: -1, PageDown: 1 }[event.key];
      if (!by) return;
      event.preventDefault();
      step(by);
    };
    $(".message button", root).onclick = () => this.#again();
  }

  part = (name) => $(`.${name}`, this.#root);

  caption(name, index, total, outcome) {
    this.part("name").textContent = this.part("name").title = name;
    this.part("position").textContent = `${(index + 1).toLocaleString()} / ${total.toLocaleString()}`;
    this.part("pager").hidden = total < 2;
    this.part("outcome").textContent = outcome;
  }

  say(message, offersRetry = false) {
    $("p", this.part("message")).textContent = message;
    $("button", this.part("message")).hidden = !offersRetry;
    this.part("message").hidden = !message;
  }

  stop() {
    this.#running?.abort();
  }

  /** Runs `work(signal)` in place of any that is under way. If it fails or hangs, the user can run it again. */
  async load(doing, work) {
    this.stop();
    const { signal } = (this.#running = new AbortController());
    this.#again = () => this.load(doing, work);
    this.say(doing);
    const slow = setTimeout(
      () => signal.aborted || this.say(`${doing} This is taking long.`, true),
      SLOW_SECONDS * 1000,
    );
    try {
      const remark = await work(signal);
      if (!signal.aborted) this.say(remark ?? "");
    } catch (error) {
      if (!signal.aborted) this.say(error.message, true);
    } finally {
      clearTimeout(slow);
    }
  }
}
