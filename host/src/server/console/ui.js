// The parts that pages are made of. Strings only ever become text nodes: nothing here parses HTML,
// and the content security policy would refuse it.

import { session } from "./api.js";

const SHORT_LETTERS = 200;

// h("td.number", { title }, ...children). Children that are null or false are left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const number = (count) => count.toLocaleString();
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (counts) => counts.reduce((total, count) => total + count.records, 0);
export const badge = (text, tone) => h(tone ? `span.badge.${tone}` : "span.badge", text);
export const notice = (tone, ...text) => h(`p.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, text);
export const link = (text, ...path) => h("a", { href: `#/${path.map(encodeURIComponent).join("/")}` }, text);
export const card = (...children) => h("section.card", children);
export const byTable = (rows) => Object.entries(rows).map(([name, count]) => `${name} ${number(count)}`).join(", ");

export function heading(tag, title, subtitle, ...controls) {
  return h("header", h("div", h(tag, title), subtitle && h("p.muted", subtitle)), controls);
}

// In the reader's own time zone.
export function moment(time) {
  const text = time && new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  return time && h("time", { dateTime: time, title: time }, text);
}

export function figures(counts) {
  const figure = ([name, count]) => h("div", h("dt", name), h("dd", number(count)));
  return h("dl.figures", Object.entries(counts).map(figure));
}

// A value from the database. A short one fits a line of a list.
export function value(cell, short) {
  if (cell === null) return h("span.null", "NULL");
  const text = String(cell);
  return short ? h("span.value.short", text.slice(0, SHORT_LETTERS)) : h("span.value", text);
}

// A column is [heading, row => content]. Numbers are aligned right.
export function table(columns, rows, whenEmpty) {
  if (!rows.length) return whenEmpty && h("p.empty", whenEmpty);
  const cells = rows.map((row) => columns.map(([, content]) => content(row)));
  const isNumber = (content) => typeof content === "number";
  const head = columns.map(([name], at) => h(isNumber(cells[0][at]) ? "th.number" : "th", { scope: "col" }, name));
  const cell = (content) => (isNumber(content) ? h("td.number", number(content)) : h("td", [content]));
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", cells.map((row) => h("tr", row.map(cell))))));
}

export const input = (name, properties) => h("input", { name, autocomplete: "off", ...properties });
export const field = (label, control, wide) => h(wide ? "label.wide" : "label", label, control);
export const checkbox = (name, label) => h("label", input(name, { type: "checkbox" }), label);

// A choice is a value, or [value, label].
export function options(choices) {
  return choices.map((choice) => [choice].flat()).map(([value, label]) => h("option", { value }, label ?? value));
}

export const select = (name, choices, properties) => h("select", { name, ...properties }, options(choices));

export function button(label, onclick, style) {
  return h(style ? `button.${style}` : "button", { type: "button", onclick }, label);
}

// The service enforces roles. This only spares a reader the refusal.
export function adminButton(label, onclick, style) {
  const disabled = session.token.role !== "admin";
  return Object.assign(button(label, onclick, style), { disabled, title: disabled ? "Your token is read-only" : "" });
}

// Shows what `load` gives, or why it failed. An answer that a later one has overtaken is dropped.
export async function show(place, load) {
  const waiting = h("p.empty", "Loading…");
  fill(place, waiting);
  const content = await load().catch((error) => notice("bad", error.message));
  if (place.contains(waiting)) fill(place, content);
}

// Keeps itself up to date while it is on the page, or until `isFinal`. It is drawn again only when the
// data differs, which leaves focus and selection alone.
export function live(seconds, load, draw, isFinal = () => false) {
  const [problem, content] = [h("div.stack"), h("div.stack", h("p.empty", "Loading…"))];
  const place = h("div.stack", problem, content);
  let [shown, timer, latest] = [null, null, 0];
  place.refresh = async () => {
    const turn = ++latest;
    clearTimeout(timer);
    try {
      const data = await load();
      if (turn !== latest) return;
      if (JSON.stringify(data) !== shown) fill(content, draw(data));
      shown = JSON.stringify(data);
      fill(problem);
      if (isFinal(data)) return;
    } catch (error) {
      fill(problem, notice("bad", error.message));
      if (shown === null) fill(content);
    }
    const again = () => place.isConnected && (document.hidden ? (timer = setTimeout(again, 1000)) : place.refresh());
    if (turn === latest) timer = setTimeout(again, seconds * 1000);
  };
  place.refresh();
  return place;
}

// Pages differ in length, so `starts` remembers where each earlier one began. `next` is null on the last.
export function pager(starts, next, go) {
  const step = (label, to, disabled) => Object.assign(button(label, () => go(to)), { disabled });
  if (starts.length === 1 && next === null) return null;
  return h(
    "div.row",
    step("Previous", starts.slice(0, -1), starts.length === 1),
    step("Next", [...starts, next], next === null),
    h("span.muted", `Page ${starts.length}`),
  );
}

export function dialog(title, ...content) {
  const form = h("form", h("h2", title), content);
  const box = h("dialog", { onclose: () => box.remove() }, form);
  document.body.append(box);
  box.showModal();
  return box;
}

// Asks before acting, and takes a reason for the audit log. What cannot be undone has a `word` to type.
export function ask({ title, text, content, verb, word, act }) {
  const problem = h("div.stack");
  const submit = h(word ? "button.danger" : "button.primary", { disabled: Boolean(word) }, verb);
  const typed = input("confirm", { oninput: () => (submit.disabled = typed.value !== word) });
  const box = dialog(
    title,
    text && h("p", text),
    content,
    field("Reason, for the audit log", input("reason", { maxLength: 1000, required: Boolean(word) })),
    word && field(`Type “${word}” to confirm`, typed),
    problem,
    h("div.row", button("Back", () => box.close()), submit),
  );
  box.onsubmit = async (event) => {
    event.preventDefault();
    const { reason, ...values } = Object.fromEntries(new FormData(event.target));
    submit.disabled = true;
    try {
      await act({ ...values, reason: reason.trim() || null });
      box.close();
    } catch (error) {
      fill(problem, notice("bad", error.message));
      submit.disabled = false;
    }
  };
}

// A form that stays on the page.
export function form(onsubmit, ...children) {
  const submit = (event) => {
    event.preventDefault();
    onsubmit(Object.fromEntries(new FormData(event.target)));
  };
  return h("form.card", { onsubmit: submit }, children);
}
