// Choosing rows by a column, a key or an encoded query, for people who need not know the last.

import { post } from "./api.js";
import { field, fill, h, input, options, select } from "./ui.js";

const OPERATORS = [
  ["=", "is"],
  ["!=", "is not"],
  ["LIKE", "contains"],
  ["STARTSWITH", "starts with"],
  ["<", "is less or earlier than"],
  [">", "is more or later than"],
];

// Each table that the rules archive, with a rule that does.
function archivedTables(rules) {
  const tables = rules.flatMap((rule) => [rule.table, ...rule.related].map((table) => [table, rule.rule]));
  return new Map(tables);
}

// The element has `selection()`, for a request, and `describe(rule, table)`, which offers that table's columns.
// Where it is `optional`, no value means every row.
export function filter({ optional = false } = {}) {
  const modes = [["column", "Column"], ["key", "Key"], ["query", "Encoded query"]];
  const mode = select("mode", modes, { onchange: arrange });
  const [column, operator] = [select("column", []), select("operator", OPERATORS)];
  const text = input("value", { required: !optional });
  const byColumn = [field("Column", column), field("Test", operator)];
  const element = h("div.row", field("Find by", mode), byColumn, field("Value", text, true));

  function arrange() {
    for (const part of byColumn) part.hidden = mode.value !== "column";
    const hints = { column: "Write dates as 2020-12-31", key: "1042", query: "state=closed^priority>2" };
    text.placeholder = hints[mode.value];
  }
  arrange();

  element.selection = () => {
    const typed = text.value.trim();
    if (!typed) return {};
    if (mode.value === "key") return { keys: [typed] };
    if (mode.value === "query") return { query: typed };
    return { query: column.value + operator.value + typed.replaceAll("^", "^^") };
  };
  let latest = 0;
  element.describe = async (rule, table) => {
    const turn = ++latest;
    fill(column);
    const page = await post(`rules/${rule}/search`, { table, limit: 1 }).catch(() => null);
    if (turn !== latest) return;
    fill(column, options(page?.tables[0].columns.map(({ name }) => name) ?? []));
    if (!page && mode.value === "column") mode.value = "query";
    arrange();
  };
  return element;
}

// A choice of table, and a filter that follows it.
export function tableAndFilter(rules) {
  const [tables, rows] = [archivedTables(rules), filter()];
  const describe = () => rows.describe(tables.get(table.value), table.value);
  const table = select("table", [...tables.keys()], { onchange: describe });
  describe();
  return [table, rows];
}
