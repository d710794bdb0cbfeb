// The audit log, newest first.

import { get } from "./api.js";
import { byTable, field, form, h, heading, input, moment, pager, select, show, table, value } from "./ui.js";

const ACTIONS = [
  "archive", "purge", "restore", "destroy", "erase", "hold", "release", "pause", "resume", "cancel", "compact", "adopt",
];
const COLUMNS = [
  ["Time", (entry) => moment(entry.time)],
  ["Who", (entry) => value(entry.actor)],
  ["Action", (entry) => (entry.option ? `${entry.action} (${entry.option})` : entry.action)],
  ["Rule or hold", (entry) => value(entry.subject ?? "", true)],
  ["Records", (entry) => entry.records],
  ["Rows", (entry) => byTable(entry.rows)],
  ["Reason", (entry) => value(entry.reason ?? "")],
  ["Run", (entry) => h("code.name", entry.run)],
];

export function auditPage() {
  const results = h("section.card");
  const list = (filter, starts) =>
    show(results, async () => {
      const { entries, more } = await get("log", { ...filter, before: starts.at(-1) });
      const next = more ? entries.at(-1).id : null;
      return [table(COLUMNS, entries, "No entries."), pager(starts, next, (to) => list(filter, to))];
    });
  // The days are the reader's own, like the times in the list.
  const at = (day, time) => day && new Date(`${day}T${time}`).toISOString();
  const apply = ({ since, until, ...rest }) =>
    list({ ...rest, since: at(since, "00:00"), until: at(until, "23:59:59.999") }, [null]);
  const day = (name) => input(name, { type: "date", max: "9998-12-31" });
  const fields = [
    field("Action", select("action", [["", "any"], ...ACTIONS])),
    field("Rule or hold", input("subject")),
    field("Who", input("actor")),
    field("From", day("since")),
    field("To", day("until")),
  ];
  list({}, [null]);
  const filters = form(apply, h("div.row", fields, h("button.primary", "Filter")));
  return [heading("h1", "Audit log", "Who did what, when and why. It holds no values or keys."), filters, results];
}
