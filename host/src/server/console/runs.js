// Runs and their chunks, as they happen.

import { get, post, start } from "./api.js";
import {
  adminButton, ask, badge, button, byTable, card, counted, figures, h, heading, link, live, moment, notice, pager,
  select, sum, table, value,
} from "./ui.js";

const MOVED = { archive: "Archived", restore: "Restored", destroy: "Destroyed", erase: "Erased", compact: "Merged" };
const STOPS = { pass_limit: "one pass done", time_limit: "out of time", outside_window: "outside its hours" };
const CHUNK_TONES = { waiting: null, running: "busy", done: "good", error: "bad", cancelled: "warn" };

const hasFailed = (rule) => rule.error !== null || rule.failed.length > 0;

function state(report) {
  if (!report.stopped) return badge("running", "busy");
  if (report.rules.some(hasFailed)) return badge("failed", "bad");
  const tone = ["finished", "pass_limit"].includes(report.stopped) ? "good" : "warn";
  return badge(STOPS[report.stopped] ?? report.stopped, tone);
}

function took({ started, ended }) {
  return started && ended && `${((Date.parse(ended) - Date.parse(started)) / 1000).toFixed(1)}\u00a0s`;
}

// What became of a rule's candidates, and why.
export function fates(tally, moved, extra = {}) {
  const why = (tone, how) => (count) => notice(tone, `${counted(count.records, "record")} ${how}: ${count.message}`);
  const rows = (label, counts) => byTable(counts) && h("div", `${label}: ${byTable(counts)}`);
  const tables = [rows("Rows", tally.rows), rows("Deleted for good", tally.deleted), rows("Links", tally.links)];
  return [
    figures({ ...extra, [moved]: tally.moved, Kept: sum(tally.kept), Failed: sum(tally.failed) }),
    tables.some(Boolean) && h("div.muted", tables),
    tally.error && notice("bad", tally.error),
    tally.failed.map(why("bad", "failed")),
    tally.kept.map(why("warn", "kept")),
    tally.warnings?.map((warning) => notice("warn", warning)),
    tally.already_running && notice("warn", "Another run had this rule already."),
  ];
}

// It names no key or query, so it can be printed and filed after the data is gone.
export function receipt({ preview, complete, erased, held, retained, still_live, unresolved }) {
  const verdict = complete
    ? notice("good", preview ? "Nothing that matches would remain." : "Nothing that matches remains.")
    : notice("warn", preview ? "The erasure would be incomplete." : "The erasure is incomplete.");
  return [
    figures({ [preview ? "To erase" : "Erased"]: erased, Held: held, Retained: retained, "Still live": still_live }),
    unresolved.map((count) => notice("bad", `${counted(count.records, "record")}: ${count.message}`)),
    verdict,
  ];
}

export function runsPage() {
  const columns = [
    ["Run", (run) => link(h("code.name", run.run), "runs", run.run)],
    ["Operation", (run) => run.operation],
    ["Rules", (run) => run.rules.map(({ rule }) => rule).join(", ")],
    ["Started", (run) => moment(run.started)],
    ["Took", took],
    ["Records", (run) => run.total.moved],
    ["Kept", (run) => sum(run.total.kept)],
    ["Failed", (run) => sum(run.total.failed)],
    ["State", state],
  ];
  return [
    heading("h1", "Runs", "The latest ones. The audit log has all that moved a record."),
    live(2, () => get("runs"), ({ runs }) => card(table(columns, runs, "Nothing has run yet."))),
  ];
}

export function runPage(id) {
  let [starts, done] = [[0], false];
  const go = (to) => {
    starts = to;
    list.refresh();
  };
  const states = [["", "All states"], ...Object.keys(CHUNK_TONES)];
  const only = select("state", states, { ariaLabel: "State", onchange: () => go([0]) });
  // `done` is read first, so that the last answer is from after the run's end.
  const load = async () => {
    const wanted = { state: only.value, offset: starts.at(-1) };
    return { done, offset: wanted.offset, ...(await get(`runs/${id}/chunks`, wanted)) };
  };
  const draw = ({ chunks, offset, more }) => [
    chunkTable(chunks),
    pager(starts, more ? offset + chunks.length : null, go),
  ];
  const list = live(1, load, draw, (page) => page.done);
  return [
    live(1, () => get(`runs/${id}`), summary, (run) => (done = run.done)),
    card(heading("h2", "Chunks", null, only), list),
  ];
}

function summary({ run, done, report, receipt: erasure, error }) {
  const isUnfinished = (rule) => hasFailed(rule) || report.stopped === "crashed";
  const failed = report?.rules.filter(isUnfinished).map(({ rule }) => rule) ?? [];
  const ruleCard = (rule) => {
    const served = rule.moved + rule.gone + sum(rule.kept) + sum(rule.failed);
    return card(
      h("h2", rule.rule),
      !done && h("progress", { max: rule.queued || 1, value: served }),
      fates(rule, MOVED[report.operation], { Queued: rule.queued }),
    );
  };
  return [
    heading(
      "h1",
      [`Run ${run} `, report && state(done ? report : { stopped: null })],
      report && [`${report.operation}, started `, moment(report.started), report.ended && `, took ${took(report)}`],
      !done && adminButton("Cancel run", () => cancel(run)),
      done && failed.length > 0 && adminButton("Retry", () => retry(report, failed), "primary"),
    ),
    error && notice("bad", error.message),
    erasure && card(heading("h2", "Receipt", null, button("Print", () => print())), receipt(erasure)),
    report?.rules.map(ruleCard),
  ];
}

function chunkTable(chunks) {
  const columns = [
    ["Chunk", (chunk) => chunk.id],
    ["Rule", (chunk) => [h("span.name", chunk.rule), chunk.node && h("div.muted", chunk.node)]],
    ["State", (chunk) => badge(chunk.state, CHUNK_TONES[chunk.state])],
    ["Attempt", (chunk) => chunk.attempt],
    ["Records", (chunk) => chunk.records],
    ["Moved", (chunk) => chunk.moved],
    ["Kept", (chunk) => chunk.kept],
    ["Failed", (chunk) => chunk.failed],
    ["Took", took],
    ["Keys", (chunk) => [h("div.keys", value(chunk.keys, true)), chunk.error && notice("bad", chunk.error)]],
  ];
  return table(columns, chunks, "No chunks.");
}

function cancel(run) {
  const text = "It ends after the chunks under way. What has moved stays moved.";
  const act = ({ reason }) => post(`runs/${run}/cancel`, { reason });
  ask({ title: "Cancel this run", text, verb: "Cancel run", act });
}

// A record that failed is still a candidate, so a new run finds it. Other operations are chosen and
// confirmed afresh on their own pages, since the ledger does not keep what they were asked for.
async function retry({ operation, run }, rules) {
  if (operation !== "archive") {
    location.hash = operation === "restore" ? `#/archive/${rules[0]}` : `#/${operation}`;
    return;
  }
  const purges = (await get("rules")).rules.some((rule) => rule.purge && rules.includes(rule.rule));
  ask({
    title: `Retry ${rules.join(", ")}`,
    text: "A new run takes the records that failed, with the rest of the backlog.",
    verb: "Retry",
    word: purges ? "purge" : null,
    act: ({ reason }) => start("runs", { rules, reason: reason ?? `retry of run ${run}` }),
  });
}
