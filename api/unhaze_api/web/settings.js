// A control for each option that the server declares, so that a new option needs no change here.

import { element } from "./page.js";
import { formatOf, server } from "./server.js";
import { adviceOn, capitalised, percent } from "./words.js";

const STEADY = {
  name: "steady",
  help: "Match each frame to its neighbours, so that the flight does not become a patchwork.",
  schema: { type: "boolean" },
  default: true,
  formats: [],
  batch_only: true,
};
let made = 0;

/** A model with a version option of its own works beside the one that is chosen, and not in its place. */
const isChoice = (model) => !server.options.some(({ name }) => name === `${model}_version`);

function inputFor({ name, schema }) {
  const choices = name === "model" ? server.models.map((model) => model.name).filter(isChoice) : schema.enum;
  if (choices) return element("select", {}, ...choices.map((choice) => new Option(choice)));
  if (schema.type === "boolean") return element("input", { type: "checkbox" });
  if (schema.maximum === 1) return element("input", { type: "range", min: schema.minimum, max: 1, step: 0.01 });
  return element("input", { type: "text" });
}

function controlFor(option) {
  const input = Object.assign(inputFor(option), { id: `option-${++made}`, name: option.name });
  const label = element(
    "label",
    { className: "label", htmlFor: input.id },
    capitalised(option.name.replaceAll("_", " ")),
  );
  const words = input.type === "range" ? option.help.replace(/\b[01]\b(?![.\d]\d)/g, percent) : option.help;
  const help = element("p", { className: "muted", id: `${input.id}-help` }, words);
  const examples = element(
    "datalist",
    { id: `${input.id}-examples` },
    ...(option.schema.examples ?? []).map((each) => new Option(each)),
  );
  const shown = element("span", { className: "value" });
  if (examples.options.length) input.setAttribute("list", examples.id);
  input.setAttribute("aria-describedby", help.id);
  const isSwitch = input.type === "checkbox";
  const field = element("div", { className: `field ${input.type}` }, label, shown, input, examples, help);
  const read = () => (isSwitch ? input.checked : input.type === "range" ? Number(input.value) : input.value.trim());
  const describe = () => {
    if (input.type === "range") shown.textContent = input.ariaValueText = percent(read());
    if (option.name === "model") help.textContent = adviceOn(input.value);
  };
  input.oninput = describe;
  const write = (value) => {
    input[isSwitch ? "checked" : "value"] = value ?? "";
    describe();
  };
  write(option.default);
  return { option, input, field, read, write };
}

export class Settings {
  #controls;

  constructor(parent) {
    const options = server.jobs ? [...server.options, STEADY] : server.options.filter((option) => !option.batch_only);
    this.#controls = new Map(options.map((option) => [option.name, controlFor(option)]));
    // A version is one model's.
    this.#controls.get("model").input.onchange = () => this.#controls.get("version").write(null);
    parent.replaceChildren(...[...this.#controls.values()].map(({ field }) => field));
    this.offerFor([]);
  }

  /** Shows the options that can change one of these files. Those of a format start afresh: bands are a file's. */
  offerFor(names) {
    const found = [...new Set(names.map(formatOf))].filter((format) => format && !format.copied_because);
    // An option may name a format by one of its endings, such as jp2.
    const formats = new Set(found.flatMap(({ name, suffixes }) => [name, ...suffixes.map((each) => each.slice(1))]));
    for (const { option, field, write } of this.#controls.values()) {
      if (option.formats.length) write(option.default);
      field.hidden = option.formats.length
        ? !option.formats.some((name) => formats.has(name))
        : option === STEADY && names.length < 2;
    }
  }

  /** Takes a job, or what `forJob` gave. */
  set({ independent, ...values }) {
    if (server.models.some(({ name, version }) => name === values.model && version === values.version))
      values.version = null;
    for (const [name, value] of Object.entries({ ...values, steady: !independent }))
      this.#controls.get(name)?.write(value);
  }

  forPicture = () => this.#values((option) => !option.batch_only);

  forJob() {
    const { steady = true, ...options } = this.#values(() => true);
    return { ...options, independent: !steady };
  }

  #values(isWanted) {
    const given = [...this.#controls.values()].filter(
      ({ option, field, read }) => isWanted(option) && !field.hidden && read() !== "",
    );
    return Object.fromEntries(given.map(({ option, read }) => [option.name, read()]));
  }
}
