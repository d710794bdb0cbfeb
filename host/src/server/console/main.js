// Signing in, and which page to show.

import { get, session } from "./api.js";
import { archivePage, recordPage } from "./archive.js";
import { auditPage } from "./audit.js";
import { destroyPage, erasePage } from "./destroy.js";
import { holdsPage } from "./holds.js";
import { rulesPage } from "./rules.js";
import { runPage, runsPage } from "./runs.js";
import { fill, h, show } from "./ui.js";

const find = (selector) => document.querySelector(selector);

const PAGES = new Map([
  ["rules", rulesPage],
  ["runs", (run) => (run ? runPage(run) : runsPage())],
  ["archive", (rule, record) => (record ? recordPage(rule, record) : archivePage(rule))],
  ["holds", holdsPage],
  ["destroy", destroyPage],
  ["erase", erasePage],
  ["audit", auditPage],
]);

function route() {
  const [, wanted, ...parts] = location.hash.split("/");
  const name = PAGES.has(wanted) ? wanted : "rules";
  for (const entry of document.querySelectorAll("nav a")) {
    entry.ariaCurrent = entry.hash === `#/${name}` ? "page" : null;
    if (entry.ariaCurrent) document.title = `${entry.textContent} · rowvault`;
  }
  find("dialog")?.close();
  show(find("main"), async () => {
    // The parts go into the paths of requests, and anyone can send a link.
    if (!parts.every((part) => /^[\w-]*$/.test(part))) throw new Error("There is no such page.");
    return h("div.stack", await PAGES.get(name)(...parts));
  });
}

async function enter() {
  try {
    session.token = await get("token");
  } catch (error) {
    const text = error.status === 401 ? "That token is not valid." : error.message;
    fill(find("#sign-in .notice"), text).hidden = false;
    find("#sign-in").hidden = false;
    return;
  }
  find("#sign-in").remove();
  find("#console").hidden = false;
  fill(find("#who"), `Signed in as ${session.token.name}`, session.token.role !== "admin" && " (read-only)");
  addEventListener("hashchange", route);
  route();
}

find("#sign-out").onclick = session.end;
find("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  session.begin(encodeURIComponent(event.target.token.value.trim()));
  enter();
};
if (session.secret) enter();
else find("#sign-in").hidden = false;
