// Puts the page together.

import { cacheSection } from "./cache.js";
import { costsSection } from "./costs.js";
import { totals } from "./data.js";
import { html } from "./dom.js";
import { functionLink, functionsSection } from "./functions.js";
import { memorySection } from "./memory.js";
import { findingsSection, masthead, subject } from "./overview.js";
import { ranksSection } from "./ranks.js";
import { recordingSection } from "./recording.js";
import { inFlightSection, sitesSection } from "./sites.js";
import { wallSection } from "./wall.js";

const main = html(
  "main",
  {},
  masthead(),
  findingsSection(functionLink),
  inFlightSection(),
  ranksSection(),
  sitesSection(),
  functionsSection(),
  wallSection(),
  memorySection(),
  costsSection(),
  cacheSection(),
  recordingSection(),
);
// A finding may point to a part that had no data.
for (const link of main.querySelectorAll("a")) if (!main.querySelector(link.hash)) link.remove();

const entries = [...main.querySelectorAll("section")].map(({ id, firstChild }) =>
  html("a", { href: `#${id}` }, firstChild?.textContent),
);
const marks = "~ marks an estimate, >= a lower bound, and - an unknown value.";

document.title = `${subject()} – sonde`;
document.body.append(
  html("nav", {}, html("div", {}, html("b", {}, "sonde"), ...entries)),
  main,
  html(
    "footer",
    {},
    `${marks} A click on a heading sorts its table. Written by sonde ${totals.version}.`,
  ),
);
