// Filters the findings, and offers what to do about each. The URL holds the filters, and the controls and the list are both set from it.
// It also steps between the enlarged cameras.
const FIRST = 20;
const MORE = 1000;
const OTHER_SCENES = 3;
const FIELDS = ["severity", "status", "check", "scene"];
const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en-US");

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const element = (name, textContent, rest) => Object.assign(document.createElement(name), { textContent }, rest);
const keyOf = (found) => `${found.status}-${found.id}`;
const stands = (found) => found.status === "new" || found.status === "known";

// Adds to an indexed finding its `card`, if the page has it written out, and the `values` and `text` for the filters.
function findingOf(found) {
  const { id, check, severity, status, scenes, message, sensor, object, path, reason } = found;
  const card = byId(keyOf(found));
  const examples = [...(card?.querySelectorAll("li") ?? [])].map((part) => part.textContent);
  const words = [id, check, severity, status, ...scenes, message, sensor, object, path, reason, ...examples];
  const values = { severity: [severity], status: [status], check: [check], scene: scenes };
  return Object.assign(found, { card, values, text: words.join(" ").toLowerCase() });
}

// Text in which backticks mark code, as nodes.
function withCode(text) {
  const parts = text.split("`");
  return parts.length % 2 ? parts.map((part, position) => (position % 2 ? element("code", part) : part)) : [text];
}

const sceneLink = (scene) => element("a", scene, { href: `#${new URLSearchParams({ scene })}` });

function addToPlace(card, label, value) {
  card.querySelector(".place").appendChild(element("span", "")).append(element("i", label), " ", value);
}

// The card of a finding that the page does not have written out.
function briefCard(found, advice) {
  const card = byId("brief").content.firstElementChild.cloneNode(true);
  card.id = keyOf(found);
  card.dataset.check = found.check;
  card.classList.add(found.severity, found.status);
  const contents = {
    ".level": [found.severity],
    code: [found.check],
    ".status": [found.status],
    ".times": found.count > 1 ? [`${number(found.count)} times`] : [],
    h3: withCode(found.message),
    ".path": [found.path ?? ""],
    ".reason": found.reason ? [`Accepted: ${found.reason}`] : [],
    ".advice": found.reason || found.status === "resolved" ? [] : withCode(advice[found.check]),
  };
  for (const [selector, nodes] of Object.entries(contents)) card.querySelector(selector).append(...nodes);
  const place = { scene: found.scene && sceneLink(found.scene), sample: found.sample, sensor: found.sensor, object: found.object };
  for (const [label, value] of Object.entries(place)) if (value !== null) addToPlace(card, label, value);
  return card;
}

// A finding's card as it is listed, which is made once.
function cardOf(found, advice) {
  if (found.isComplete) return found.card;
  const card = found.card ?? briefCard(found, advice);
  for (const [label, figure] of Object.entries(found.figures)) addToPlace(card, label, figure);
  const others = found.scenes.filter((scene) => scene !== found.scene);
  for (const scene of others.slice(0, OTHER_SCENES)) addToPlace(card, "involves", sceneLink(scene));
  if (others.length > OTHER_SCENES) addToPlace(card, "and", `${number(others.length - OTHER_SCENES)} more`);
  card.querySelector("summary").replaceChildren(stands(found) ? "What to do " : "More ", element("code", found.id));
  return Object.assign(found, { card, isComplete: true }).card;
}

// The blocks and commands to copy are added when a card is first opened. `alike` counts the findings of its check.
function addActions(found, alike) {
  if (found.hasActions) return;
  const isInTable = stands(found) || found.status === "accepted";
  const wanted = [...found.remedies, found.status, found.show && "show", alike > 1 && "several", isInTable && found.count > 1 && "occurrences"];
  const actions = byId("actions").content.cloneNode(true);
  for (const part of actions.querySelectorAll("[data-for]")) if (!wanted.includes(part.dataset.for)) part.remove();
  for (const slot of actions.querySelectorAll("[data-field]")) slot.replaceWith(found[slot.dataset.field]);
  found.card.querySelector("summary").after(actions);
  found.hasActions = true;
}

// A page that is served over plain HTTP has no clipboard, so there the text is only selected.
async function copy(button) {
  getSelection().selectAllChildren(button.previousElementSibling);
  const copying = navigator.clipboard?.writeText(button.previousElementSibling.textContent);
  button.textContent = (await copying?.then(() => "Copied").catch(() => null)) ?? "Selected";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

// A word that is a scene's name means that scene: `drive_1` is not `drive_10`. "sample 3" means that sample.
function searchFor(text, sceneNames) {
  const whole = text.trim().toLowerCase();
  const words = sceneNames.has(whole) ? [whole] : (whole.match(/sample\s+\d+(?=,?(\s|$))|[^\s,]\S*/g) ?? []);
  const tests = words.map((word) => {
    const sample = word.match(/^sample\s+(\d+)$/)?.[1];
    if (sceneNames.has(word)) return (found) => found.scenes.flatMap(namesOf).includes(word);
    return sample ? (found) => found.samples.includes(Number(sample)) : (found) => found.text.includes(word);
  });
  return (found) => tests.every((test) => test(found));
}

const namesOf = (scene) => [scene.toLowerCase(), scene.toLowerCase().split("/").at(-1)];

// Each control counts the findings that pass all the other controls. Until a status is chosen, a severity means the
// findings that stand, as it does in the verdict.
function filter(findings, chosen, sceneNames) {
  const wanted = FIELDS.map((field) => [field, chosen.getAll(field)]).filter(([, values]) => values.length);
  const counts = Object.fromEntries(FIELDS.map((field) => [field, new Map()]));
  const matches = [];
  for (const found of findings.filter(searchFor(chosen.get("text") ?? "", sceneNames))) {
    const failed = wanted.filter(([field, values]) => !found.values[field].some((value) => values.includes(value)));
    const hasSeverity = stands(found) || chosen.has("status");
    if (!hasSeverity && chosen.has("severity")) failed.push(["status"]);
    if (!failed.length) matches.push(found);
    for (const field of FIELDS.filter((field) => failed.every(([other]) => other === field))) {
      if (field === "severity" && !hasSeverity) continue;
      for (const value of found.values[field]) counts[field].set(value, (counts[field].get(value) ?? 0) + 1);
    }
  }
  return { matches, counts };
}

function setControls(form, chosen, counts) {
  for (const box of form.querySelectorAll("[type=checkbox]")) {
    box.checked = chosen.getAll(box.name).includes(box.value);
    box.parentElement.querySelector("b").textContent = number(counts[box.name].get(box.value) ?? 0);
  }
  const inOrder = new Intl.Collator("en", { numeric: true }).compare;
  for (const select of form.querySelectorAll("select")) {
    const options = new DocumentFragment();
    for (const value of [...new Set([...counts[select.name].keys(), ...chosen.getAll(select.name)])].sort(inOrder)) {
      options.append(new Option(`${value} (${number(counts[select.name].get(value) ?? 0)})`, value));
    }
    select.replaceChildren(select.options[0], options);
    select.value = chosen.get(select.name) ?? "";
  }
  const text = chosen.get("text") ?? "";
  if (form.elements.text.value !== text) form.elements.text.value = text;
}

async function start(form) {
  const index = await unpack(byId("brief").dataset.index);
  const findings = index.findings.map(findingOf);
  const byKey = new Map(findings.map((found) => [keyOf(found), found]));
  const sceneNames = new Set(index.scenes.flatMap(namesOf));
  const [list, showAll] = [byId("list"), byId("show-all")];
  let matches = [];
  let typing = false;
  let scrolling;

  const open = (found) => addActions(found, findings.filter((other) => stands(other) && other.check === found.check).length);
  const show = (most) => {
    const shown = matches.slice(0, most);
    const cards = new DocumentFragment();
    for (const found of shown) cards.append(cardOf(found, index.advice));
    list.replaceChildren(cards);
    const left = matches.length - shown.length;
    const filtered = matches.length < findings.length ? `, out of ${number(findings.length)} in all` : "";
    byId("showing").textContent = `Showing ${number(shown.length)} of ${number(matches.length)}${filtered}.`;
    byId("no-match").hidden = matches.length > 0;
    showAll.hidden = !left;
    showAll.textContent = left > MORE ? `Show ${number(MORE)} more` : `Show all ${number(matches.length)}`;
  };
  // Each step of the history keeps the reader's place: how many cards are listed, which are open, and the scroll.
  const place = () => {
    const opened = [...list.querySelectorAll("details[open]")].map((details) => details.closest(".finding").id);
    return { listed: list.children.length, opened, top: scrollY };
  };
  const keepPlace = () => history.replaceState(place(), "");
  const readUrl = () => {
    const anchor = location.hash.slice(1);
    const chosen = new URLSearchParams(anchor);
    const result = filter(findings, chosen, sceneNames);
    matches = result.matches;
    setControls(form, chosen, result.counts);
    const kept = history.state;
    show(Math.max(FIRST, kept?.listed ?? 0, matches.indexOf(byKey.get(anchor)) + 1));
    if (!kept) return byId(anchor)?.scrollIntoView();
    for (const card of list.children) {
      if ((card.querySelector("details").open = kept.opened.includes(card.id))) open(byKey.get(card.id));
    }
    scrollTo(0, kept.top);
  };
  // A search is one step of the history, however many letters it has.
  const choose = (chosen, isText = false) => {
    keepPlace();
    history[isText && typing ? "replaceState" : "pushState"](null, "", `#${chosen}`);
    typing = isText;
    readUrl();
  };
  // A link to a scene or a check narrows the present filters, and one to a section leaves them alone.
  const follow = (link) => {
    const anchor = link.hash.slice(1);
    const filters = location.hash.includes("=") ? location.hash.slice(1) : "";
    if (anchor.includes("=")) {
      const chosen = new URLSearchParams(link.closest(".finding") ? filters : "");
      for (const [field, value] of new URLSearchParams(anchor)) chosen.set(field, value);
      choose(chosen);
      form.scrollIntoView();
    } else {
      keepPlace();
      history.pushState(place(), "", `#${filters || anchor}`);
      byId(anchor).scrollIntoView();
    }
  };

  form.addEventListener("input", (event) => {
    choose(new URLSearchParams([...new FormData(form)].filter(([, value]) => value)), event.target === form.elements.text);
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("popstate", () => {
    typing = false;
    readUrl();
  });
  // A browser restores controls after Back, whatever the list shows.
  addEventListener("pageshow", (event) => event.persisted && readUrl());
  addEventListener("beforeprint", () => show(Math.max(list.children.length, MORE)));
  addEventListener("scroll", () => {
    clearTimeout(scrolling);
    scrolling = setTimeout(keepPlace, 400);
  });
  showAll.addEventListener("click", () => {
    const before = list.children.length;
    show(before + MORE);
    list.children[before].focus();
    keepPlace();
  });
  list.addEventListener("click", ({ target }) => {
    if (target.closest("summary")) open(byKey.get(target.closest(".finding").id));
    if (target.matches(".copyable button")) copy(target);
  });
  list.addEventListener("toggle", keepPlace, true);
  document.addEventListener("click", (event) => {
    const link = event.target.closest("nav a, #findings a");
    if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
      event.preventDefault();
      follow(link);
    }
  });
  history.scrollRestoration = "manual";
  form.hidden = false;
  readUrl();
}

// Buttons and arrow keys go from an enlarged camera to its neighbour on the page, and from the last to the first.
function linkCameras(views) {
  const move = (step) => {
    const position = views.findIndex((view) => view.matches(":popover-open"));
    if (position < 0) return false;
    const next = views.at((position + step) % views.length);
    views[position].hidePopover();
    next.previousElementSibling.focus({ preventScroll: true }); // Closing a popover gives the focus back.
    next.showPopover();
    next.querySelector(`[data-step="${step}"]`).focus();
    return true;
  };
  for (const button of document.querySelectorAll(".camera [data-step]")) {
    button.addEventListener("click", () => move(Number(button.dataset.step)));
    button.hidden = false;
  }
  document.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const isPlain = !(event.altKey || event.ctrlKey || event.metaKey || event.shiftKey);
    if (step && isPlain && move(step)) event.preventDefault();
  });
}

if (document.querySelector(".filters")) start(document.querySelector(".filters"));
if (document.querySelector(".camera [data-step]")) linkCameras([...document.querySelectorAll(".camera [popover]")]);
