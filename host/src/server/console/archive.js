// Searching the archive, and one record with all its rows.

import { get, post, start } from "./api.js";
import { filter } from "./filter.js";
import { askHold } from "./holds.js";
import {
  adminButton, ask, card, counted, field, fill, form, h, heading, link, notice, options, pager, select, show, table,
  value,
} from "./ui.js";

const PAGE = 50;

// Kept for the way back from a record. Searches stay out of the address, and so out of the browser's history.
let kept = null;

export async function archivePage(wanted) {
  if (kept && (!wanted || wanted === kept.rule.value)) {
    kept.refresh();
    return kept.page;
  }
  const rules = (await get("rules")).rules.filter((rule) => !rule.purge);
  const title = heading("h1", "Archive", "Find archived records, read them and bring them back");
  if (!rules.length) return [title, card(h("p.empty", "No rule keeps an archive."))];

  const [rows, results] = [filter({ optional: true }), h("section.card")];
  const rule = select("rule", rules.map(({ rule }) => rule), { onchange: chooseRule });
  const source = select("table", [], { onchange: chooseTable });
  if (rules.some((each) => each.rule === wanted)) rule.value = wanted;
  kept = { rule };

  function chooseRule() {
    const { table, related } = rules[rule.selectedIndex];
    fill(source, options([...new Set([table, ...related])]));
    chooseTable();
  }
  function chooseTable() {
    rows.describe(rule.value, source.value);
    search({}, [0]);
  }
  function search(selection, starts) {
    const [name, isOwn] = [rule.value, source.selectedIndex === 0];
    const request = { table: isOwn ? null : source.value, ...selection, offset: starts.at(-1), limit: PAGE };
    kept.refresh = () => search(selection, starts);
    show(results, async () => {
      const page = await post(`rules/${name}/search`, request);
      const found = page.rows.filter((row) => row.table === page.table);
      const canRestore = isOwn && found.length > 0 && Object.keys(selection).length > 0;
      const restore = adminButton("Restore all matches", () => askRestore(name, selection, "all matches"));
      const amount = counted(found.length, "row") + (page.more ? ", and more" : "");
      const doubt = (count) => notice("bad", `${counted(count.records, "record")} not shown: ${count.message}`);
      const open = ["Record", (row) => link(row.record, "archive", name, row.record)];
      const nothing = page.undecidable.length ? null : "Nothing in the archive matches.";
      return [
        heading("h2", page.table, found.length > 0 && amount, canRestore && restore),
        page.undecidable.map(doubt),
        table([open, ...columnsOf(page.tables[0], true)], found, nothing),
        pager(starts, page.more ? starts.at(-1) + page.count : null, (to) => search(selection, to)),
      ];
    });
  }
  chooseRule();
  rows.append(h("button.primary", "Search"));
  const where = h("div.row", field("Rule", rule), field("Table", source));
  kept.page = [title, form(() => search(rows.selection(), [0]), where, rows), results];
  return kept.page;
}

function columnsOf({ columns }, short) {
  return columns.map(({ name }) => [name, (row) => value(row.values[name], short)]);
}

export function recordPage(rule, record) {
  const place = h("div.stack");
  const go = (starts) =>
    show(place, async () => {
      const page = await get(`rules/${rule}/records/${record}`, { offset: starts.at(-1), limit: 500 });
      const root = starts.length === 1 && page.rows[0].table === page.table ? page.rows[0] : null;
      const key = root && page.key.length > 0 && keyOf(page.key, root);
      const name = key ? `${page.table} ${key}` : `record ${record}`;
      const related = page.tables.map((each) => {
        const rows = page.rows.filter((row) => row !== root && row.table === each.name);
        const title = heading("h2", each.name, counted(rows.length, "row"));
        return rows.length > 0 && card(title, table(columnsOf(each), rows));
      });
      const fields = root && columnsOf(page.tables[0]).map(([name, cell]) => [h("dt", name), h("dd", cell(root))]);
      return [
        heading(
          "h1",
          value(name),
          [`Record ${record} in the archive of `, link(rule, "archive", rule)],
          Boolean(key) && adminButton("Place a hold", () => askHold(name, { table: page.table, keys: [key] })),
          adminButton("Restore", () => askRestore(rule, { record: Number(record) }, name), "primary"),
        ),
        root && card(h("dl.fields", fields)),
        related,
        pager(starts, page.more ? starts.at(-1) + page.count : null, go),
      ];
    });
  go([0]);
  return place;
}

// A key of several columns is one line of CSV. One with a NULL names no row.
function keyOf(columns, row) {
  if (columns.some((column) => row.values[column] === null)) return null;
  const parts = columns.map((column) => String(row.values[column]));
  const quoted = (part) => (/[",\r\n]/.test(part) ? `"${part.replaceAll('"', '""')}"` : part);
  return parts.length === 1 ? parts[0] : parts.map(quoted).join(",");
}

function askRestore(rule, which, name) {
  ask({
    title: `Restore ${name}`,
    text: "A record goes back to the live tables with all its rows. No live row is overwritten.",
    verb: "Restore",
    act: ({ reason }) => start(`rules/${rule}/restore`, { ...which, reason }),
  });
}
