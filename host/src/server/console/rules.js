// The rules, with their backlog and schedules, and what has moved lately.

import { get, inquire, post, start } from "./api.js";
import { chart } from "./chart.js";
import { fates } from "./runs.js";
import {
  adminButton, ask, badge, button, card, checkbox, counted, dialog, figures, fill, h, heading, link, live, moment,
  notice, select, show, table,
} from "./ui.js";

export function rulesPage() {
  const pausing = h("div");
  const load = async () => {
    const [{ rules, reload_error }, status] = await Promise.all([get("rules"), get("status")]);
    const counts = new Map(status.rules.map((rule) => [rule.rule, rule]));
    return { paused: status.paused, reload_error, rules: rules.map((rule) => ({ ...counts.get(rule.rule), ...rule })) };
  };
  const board = live(3, load, ({ paused, reload_error, rules }) => {
    fill(pausing, adminButton(paused ? "Resume" : "Pause all", () => setPaused(!paused, board)));
    return [
      paused && notice("warn", "Paused: every run waits at its next chunk."),
      reload_error && notice("bad", `The configuration was changed, but the old one stays in force: ${reload_error}`),
      rules.length ? rules.map(ruleCard) : card(h("p.empty", "The configuration has no rules.")),
    ];
  });
  const subtitle = "What waits, what is archived and what is due";
  return [heading("h1", "Rules", subtitle, button("Verify", verify), pausing), throughput(), board];
}

function throughput() {
  const span = select("span", [["1", "Last hour"], ["24", "Last day"]], { ariaLabel: "Period" });
  const load = async () => {
    const [{ minutes, since }, perBar] = [await get("throughput"), Number(span.value)];
    const now = Math.floor(Date.now() / 60_000) * 60_000;
    const isCut = Date.parse(since) > now - (perBar * 60 - 5) * 60_000;
    return { minutes, now, perBar, cut: isCut && since };
  };
  const plot = live(5, load, ({ minutes, now, perBar, cut }) => [
    chart(minutes, perBar, now),
    cut && h("p.muted", "The audit log is too long to chart before ", moment(cut), "."),
  ]);
  span.onchange = plot.refresh;
  return card(heading("h2", "Throughput", "Records, by all rules", span), plot);
}

function ruleCard(rule) {
  const { ticks, destroy_ticks, retention } = rule;
  const errors = [rule.error, ticks?.error, destroy_ticks?.error].filter(Boolean);
  let state = errors.length ? badge("failing", "bad") : badge("scheduled", "good");
  if (ticks?.running) state = badge("running", "busy");
  if (!rule.active) state = badge("inactive");
  let keeps = retention ? `kept for ${retention.for} from ${retention.from ?? "archiving"}` : "kept for ever";
  if (rule.purge) keeps = "deleted with no archive";
  const when = (what, schedule, ticks) =>
    ticks && h("div", `${what} on schedule `, h("code", schedule), ticks.next && [", next at ", moment(ticks.next)]);
  const { backlog = 0, archived = 0, due = 0, held = 0, restored = 0, destroyed = 0 } = rule;
  return card(
    heading(
      "h2",
      [rule.purge ? rule.rule : link(rule.rule, "archive", rule.rule), " ", state],
      `${[rule.table, ...rule.related].join(", ")} · ${keeps}`,
      button("Plan", () => plan(rule)),
      adminButton("Run now", () => run(rule), "primary"),
    ),
    figures({ Backlog: backlog, Archived: archived, Due: due, Held: held, Restored: restored, Destroyed: destroyed }),
    [...new Set(errors)].map((error) => notice("bad", error)),
    ticks?.warning && notice("warn", ticks.warning),
    ticks && h("div.muted", when("Runs", rule.schedule, ticks), when("Destroys", rule.destroy_schedule, destroy_ticks)),
  );
}

function run({ rule, purge, backlog = 0 }) {
  ask({
    title: `Run ${rule}`,
    text: `About ${counted(backlog, "record")} will be ${purge ? "deleted for good, with no archive" : "archived"}.`,
    content: checkbox("once", "Make only one pass"),
    verb: "Run",
    word: purge ? "purge" : null,
    act: ({ once, reason }) => start("runs", { rules: [rule], once: Boolean(once), reason }),
  });
}

function setPaused(paused, board) {
  ask({
    title: paused ? "Pause all runs" : "Resume all runs",
    text: paused && "Archiving, restoring and destroying wait on every node until someone resumes them.",
    verb: paused ? "Pause" : "Resume",
    act: ({ reason }) => post(paused ? "pause" : "resume", { reason }).then(board.refresh),
  });
}

function report(title, load) {
  const place = h("div.stack");
  const box = dialog(title, place, h("div.row", button("Close", () => box.close())));
  show(place, load);
}

function plan({ rule }) {
  report(`What a run of ${rule} would do`, async () => {
    const [plan] = (await inquire("plan", { rules: [rule] })).plan.rules;
    const columns = [
      ["Related table", (relation) => relation.table],
      ["Of", (relation) => relation.parent],
      ["Action", (relation) => relation.action],
    ];
    return [
      fates(plan, plan.store ? "To archive" : "To purge"),
      table(columns, plan.relations),
      [...plan.obstacles, ...plan.missing_privileges].map((text) => notice("bad", text)),
      plan.missing_indexes.map((text) => notice("warn", `An index is missing: ${text}`)),
      plan.notes.map((text) => notice("busy", text)),
    ];
  });
}

function verify() {
  report("The archive against its catalog", async () => {
    const { records, rows, batches, differences } = (await inquire("verify")).verification;
    return [
      figures({ Records: records, Rows: rows, Batches: batches }),
      differences.length ? differences.map(({ message }) => notice("bad", message)) : notice("good", "They agree."),
      differences.some(({ code }) => code === "not_owner") && h("div.row", adminButton("Adopt…", adopt, "danger")),
    ];
  });
}

function adopt() {
  document.querySelector("dialog").close();
  ask({
    title: "Make this database the owner of its stores",
    text: "Only if it has replaced their owner for good, or came back from a backup. Never on a copy whose original is in use.",
    verb: "Adopt",
    word: "adopt",
    act: ({ confirm, reason }) => post("verify/adopt", { confirm, reason }).then(verify),
  });
}
