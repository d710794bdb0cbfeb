// Destroying what is due, and erasing on request. The button comes only with a preview, and sends
// the very request that was previewed.

import { get, inquire, start } from "./api.js";
import { tableAndFilter } from "./filter.js";
import { fates, receipt } from "./runs.js";
import { adminButton, ask, card, checkbox, counted, field, fill, form, h, heading, show } from "./ui.js";

function forGood(word, verb, records, request) {
  const title = `${verb} ${counted(records, "record")}`;
  const late = word === "destroy" ? " Records that have fallen due since the preview go too." : "";
  const act = ({ confirm, reason }) => start(word, { ...request, confirm, reason });
  const confirm = () => ask({ title, text: `This cannot be undone.${late}`, verb: `${verb} for good`, word, act });
  return records > 0 && adminButton(`${title}…`, confirm, "danger");
}

export function destroyPage() {
  const previews = h("div.stack");
  const preview = (shorten) =>
    show(previews, async () => {
      const { rules } = (await inquire("destroy/preview", { shorten })).report;
      const ruleCard = (rule) =>
        card(
          heading("h2", rule.rule, null, forGood("destroy", "Destroy", rule.moved, { rules: [rule.rule], shorten })),
          fates(rule, "To destroy"),
        );
      return rules.length ? rules.map(ruleCard) : card(h("p.empty", "No active rule has a retention."));
    });
  const shorten = checkbox("shorten", "Go by today's retention alone, also for records archived under a longer one");
  shorten.onchange = (event) => preview(event.target.checked);
  preview(false);
  const subtitle = "A preview of the archived records whose retention has ended";
  return [heading("h1", "Destroy", subtitle), previews, card(shorten)];
}

export async function erasePage() {
  const [source, rows] = tableAndFilter((await get("rules")).rules.filter((rule) => !rule.purge));
  const result = h("div.stack");
  const preview = ({ override }) =>
    show(result, async () => {
      const request = { table: source.value, ...rows.selection(), override_retention: Boolean(override) };
      const found = (await inquire("erase/preview", request)).receipt;
      return [
        card(heading("h2", "Preview", null, forGood("erase", "Erase", found.erased, request)), receipt(found)),
        found.report.rules.map((rule) => card(h("h2", rule.rule), fates(rule, "To erase"))),
      ];
    });
  rows.prepend(field("Table", source));
  const override = checkbox("override", "Also erase what a rule retains for longer. Holds still apply.");
  const choice = form(preview, rows, override, h("div.row", h("button.primary", "Preview")));
  choice.oninput = () => fill(result);
  const subtitle = "Destroy archived records before they are due, as for an erasure request";
  return [heading("h1", "Erase", subtitle), choice, result];
}
