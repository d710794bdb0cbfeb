// Legal holds.

import { get, post } from "./api.js";
import { tableAndFilter } from "./filter.js";
import {
  adminButton, ask, badge, card, counted, field, h, heading, input, live, moment, notice, table, value,
} from "./ui.js";

// What the latest hold covered, to be shown once.
let placed = null;

export async function holdsPage() {
  const { rules } = await get("rules");
  const release = ({ name }) =>
    ask({
      title: `Release ${name}`,
      text: "Its records can then be archived, destroyed and erased again. The hold stays on record.",
      verb: "Release",
      act: ({ reason }) => post("holds/release", { name, reason }).then(list.refresh),
    });
  const columns = [
    ["Hold", (hold) => value(hold.name)],
    ["State", (hold) => (hold.released_at ? badge("released") : badge("in force", "good"))],
    ["Table", (hold) => hold.table],
    ["Covers", (hold) => h("code", hold.wording)],
    ["Placed", (hold) => [moment(hold.placed_at), h("div.muted", hold.placed_by)]],
    ["Reason", (hold) => hold.reason],
    ["Released", (hold) => moment(hold.released_at) ?? adminButton("Release", () => release(hold))],
  ];
  const draw = ({ holds }) => card(table(columns, holds.toReversed(), "There is no hold."));
  const list = live(5, () => get("holds"), draw);
  const add = () => {
    const [source, rows] = tableAndFilter(rules);
    ask({
      title: "Place a hold",
      text: "It covers the rows that match now or later, live or archived.",
      content: [nameField(), field("Table", source), rows],
      verb: "Place hold",
      act: ({ name, reason }) => place({ name, table: source.value, ...rows.selection(), reason }),
    });
  };
  const subtitle = "A held record is neither archived, destroyed nor erased";
  const news = placed && coverage(placed);
  placed = null;
  return [heading("h1", "Holds", subtitle, adminButton("Place a hold", add, "primary")), news, list];
}

export function askHold(subject, which) {
  const act = ({ name, reason }) => place({ name, ...which, reason });
  ask({ title: `Place a hold on ${subject}`, content: nameField(), verb: "Place hold", act });
}

function nameField() {
  return field("Name, such as that of the case", input("name", { required: true, maxLength: 100 }));
}

async function place(hold) {
  placed = await post("holds", hold);
  if (location.hash === "#/holds") dispatchEvent(new Event("hashchange"));
  else location.hash = "#/holds";
}

function coverage({ name, live_rows, archived_rows }) {
  const covers = `${name} covers ${counted(live_rows, "live row")} and ${counted(archived_rows, "archived row")}.`;
  return live_rows + archived_rows ? notice("good", covers) : notice("warn", `${covers} Check what you entered.`);
}
