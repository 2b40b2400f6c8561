// Trying the settings on the chosen pictures, one at a time, before any job.

import { call } from "./api.js";
import { isReadable, UNREADABLE } from "./choose.js";
import { $, reporting, save } from "./page.js";
import { decodedPicture, sizeIn } from "./pictures.js";
import { formatOf, server } from "./server.js";
import { Stage } from "./stage.js";
import { fullOutcome, resultName, size } from "./words.js";

const WIDEST_PREVIEW = 8192;
const AS_A_JOB =
  "This file is too large to try here, but a job takes it. You can then zoom into the result, and run it again with other settings.";

function outcomeIn(headers) {
  return fullOutcome({
    status: headers.get("Unhaze-Outcome"),
    message: headers.get("Unhaze-Reason-Text"),
    haze_level: Number(headers.get("Unhaze-Haze-Level")),
    confidence: Number(headers.get("Unhaze-Confidence")),
    warnings: JSON.parse(headers.get("Unhaze-Warnings") ?? "[]"),
  });
}

async function send(path, picture, query, signal) {
  if (!(await isReadable(picture))) throw new Error(`This file ${UNREADABLE}. Choose it again.`);
  return call("POST", path, { query: { ...query, name: picture.file.name }, body: picture.file, signal });
}

export class Trial {
  #settings;
  #stage;
  #pictures = [];
  #index = 0;
  /** The present picture as the browser decodes it, or null if it cannot. */
  #decoded;
  /** Otherwise the server shows it, and these are the options of its format with which it last did. */
  #shownWith;

  constructor(settings) {
    this.#settings = settings;
  }

  choose(pictures) {
    this.#pictures = pictures;
    $("#stage").classList.toggle("empty", !pictures.length);
    this.#stage?.stop();
    if (!pictures.length) return;
    this.#stage ??= new Stage($("#stage"), (by) => this.#turnTo(this.#index + by));
    this.#turnTo(0);
  }

  /** Dehazes the present picture with the present settings. */
  refresh() {
    const [stage, picture] = [this.#stage, this.#pictures[this.#index]];
    if (!picture) return;
    stage.caption(picture.path, this.#index, this.#pictures.length, "");
    stage.part("save").hidden = true;
    stage.load("Dehazing…", async (signal) => {
      try {
        return await this.#try(picture, this.#settings.forPicture(), signal);
      } catch (error) {
        if (signal.aborted) throw error;
        stage.viewer.show("after", null); // It was made with other settings.
        if (error.code === "too_large" && server.jobs && formatOf(picture.path)?.streamed) return AS_A_JOB;
        throw error;
      }
    });
  }

  #turnTo(index) {
    this.#index = (index + this.#pictures.length) % this.#pictures.length;
    this.#decoded = this.#shownWith = undefined;
    this.#stage.viewer.clear();
    this.refresh();
  }

  async #try(picture, options, signal) {
    const stage = this.#stage;
    if (picture.size > server.max_bytes) {
      throw Object.assign(new Error(`This server takes pictures of up to ${size(server.max_bytes)}.`), {
        code: "too_large",
      });
    }
    function show(side, shown) {
      signal.throwIfAborted();
      stage.viewer.show(side, shown);
    }
    if (this.#decoded === undefined) {
      const decoded = await decodedPicture(picture.file).catch(() => null);
      show("before", decoded);
      this.#decoded = decoded;
    }
    let response, result, after;
    if (this.#decoded) {
      response = await send("v1/dehaze", picture, options, signal);
      after = await decodedPicture((result = await response.blob()));
    } else {
      const preview = async (side) => {
        response = await send("v1/preview", picture, { ...options, side, width: WIDEST_PREVIEW }, signal);
        return decodedPicture(await response.blob(), sizeIn(response));
      };
      // A format's options can change the side before too, as they say which bands are shown.
      const ofFormats = JSON.stringify(server.options.map(({ name, formats }) => formats.length && options[name]));
      if (ofFormats !== this.#shownWith) show("before", await preview("before"));
      this.#shownWith = ofFormats;
      after = await preview("after");
    }
    show("after", after);
    stage.part("outcome").textContent =
      outcomeIn(response.headers) + (after.isReduced ? " · shown smaller here: a job shows it in full" : "");
    stage.part("save").hidden = response.headers.get("Unhaze-Outcome") !== "dehazed";
    stage.part("save").onclick = reporting(async () => {
      save(result ?? (await (await send("v1/dehaze", picture, options)).blob()), resultName(picture.path));
    });
  }
}
