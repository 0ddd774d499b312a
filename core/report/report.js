// Filters the findings. The URL holds the filters, and the controls and the list are both set from it.
const FIRST = 20;
const MORE = 1000;
const FIELDS = ["severity", "status", "check", "scene"];
const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en-US");

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// `values` are what the filters look at. Only a finding that stands has a severity there, as in the verdict.
function findingOf([id, check, severity, status, scenes, count, message, sample, sensor, object, path]) {
  const card = byId(`${status}-${id}`);
  const examples = [...(card?.querySelectorAll("li, .reason") ?? [])].map((part) => part.textContent);
  const where = sample === null ? "" : `sample ${sample}`;
  const words = [id, check, severity, status, ...scenes, message, where, sensor, object, path, ...examples];
  const stands = status === "new" || status === "known";
  const values = { severity: stands ? [severity] : [], status: [status], check: [check], scene: scenes };
  const text = words.join(" ").toLowerCase();
  return { id, check, severity, status, scenes, count, message, sample, sensor, object, path, card, values, text };
}

// The card of a finding that the page does not have written out.
function briefCard(found, advice) {
  const card = byId("brief").content.firstElementChild.cloneNode(true);
  card.id = `${found.status}-${found.id}`;
  card.dataset.check = found.check;
  card.classList.add(found.severity, found.status);
  const texts = {
    ".level": found.severity,
    code: found.check,
    ".status": found.status,
    ".times": found.count > 1 ? `${number(found.count)} times` : "",
    h3: found.message,
    ".path": found.path,
    ".advice": found.status === "resolved" ? "" : advice[found.check],
  };
  for (const [selector, text] of Object.entries(texts)) card.querySelector(selector).textContent = text ?? "";
  const element = (name, textContent, rest) => Object.assign(document.createElement(name), { textContent }, rest);
  const scene = found.scenes.length === 1 ? found.scenes[0] : null;
  const link = scene && element("a", scene, { href: `#${new URLSearchParams({ scene })}` });
  const place = { scene: link, sample: found.sample, sensor: found.sensor, object: found.object };
  for (const [label, value] of Object.entries(place).filter(([, value]) => value !== null)) {
    card.querySelector(".place").appendChild(element("span", "")).append(element("i", label), " ", value);
  }
  return card;
}

// A word that is a scene's name means that scene: `drive_1` is not `drive_10`.
function searchFor(text, sceneNames) {
  const whole = text.trim().toLowerCase();
  const words = sceneNames.has(whole) ? [whole] : whole.split(/\s+/);
  const has = (found, word) => (sceneNames.has(word) ? found.scenes.flatMap(namesOf).includes(word) : found.text.includes(word));
  return (found) => words.every((word) => has(found, word));
}

const namesOf = (scene) => [scene.toLowerCase(), scene.toLowerCase().split("/").at(-1)];

// Each control counts the findings that pass all the other controls.
function filter(findings, chosen, sceneNames) {
  const wanted = FIELDS.map((field) => [field, chosen.getAll(field)]).filter(([, values]) => values.length);
  const counts = Object.fromEntries(FIELDS.map((field) => [field, new Map()]));
  const matches = [];
  for (const found of findings.filter(searchFor(chosen.get("text") ?? "", sceneNames))) {
    const failed = wanted.filter(([field, values]) => !found.values[field].some((value) => values.includes(value)));
    if (!failed.length) matches.push(found);
    for (const field of FIELDS.filter((field) => failed.every(([other]) => other === field))) {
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
  const sceneNames = new Set(index.scenes.flatMap(namesOf));
  const [list, showAll] = [byId("list"), byId("show-all")];
  let matches = [];
  let typing = false;

  const show = (most) => {
    const shown = matches.slice(0, most);
    const cards = new DocumentFragment();
    for (const found of shown) cards.append((found.card ??= briefCard(found, index.advice)));
    list.replaceChildren(cards);
    const left = matches.length - shown.length;
    const filtered = matches.length < findings.length ? `, out of ${number(findings.length)} in all` : "";
    byId("showing").textContent = `Showing ${number(shown.length)} of ${number(matches.length)}${filtered}.`;
    byId("no-match").hidden = matches.length > 0;
    showAll.hidden = !left;
    showAll.textContent = left > MORE ? `Show ${number(MORE)} more` : `Show all ${number(matches.length)}`;
  };
  const readUrl = () => {
    const anchor = location.hash.slice(1);
    const chosen = new URLSearchParams(anchor);
    const result = filter(findings, chosen, sceneNames);
    matches = result.matches;
    setControls(form, chosen, result.counts);
    const linked = matches.findIndex((found) => `${found.status}-${found.id}` === anchor);
    show(Math.max(FIRST, linked + 1));
    if (linked >= 0) byId(anchor).scrollIntoView();
  };
  // A search is one step of the history, however many letters it has.
  const writeUrl = (event) => {
    const chosen = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    const isText = event.target === form.elements.text;
    history[isText && typing ? "replaceState" : "pushState"](null, "", `#${chosen}`);
    typing = isText;
    readUrl();
  };

  form.addEventListener("input", writeUrl);
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("popstate", () => {
    typing = false;
    readUrl();
  });
  // A browser restores controls after Back, whatever the list shows.
  addEventListener("pageshow", (event) => event.persisted && readUrl());
  addEventListener("beforeprint", () => show(Math.max(list.children.length, MORE)));
  showAll.addEventListener("click", () => {
    const before = list.children.length;
    show(before + MORE);
    list.children[before].focus();
  });
  list.addEventListener("click", (event) => event.target.matches("a") && byId("findings").scrollIntoView());
  // Going to a section must not take the filters out of the URL.
  document.querySelector("nav").addEventListener("click", (event) => {
    if (event.target.hash && location.hash.includes("=")) {
      event.preventDefault();
      byId(event.target.hash.slice(1)).scrollIntoView();
    }
  });
  form.hidden = false;
  readUrl();
}

if (document.querySelector(".filters")) start(document.querySelector(".filters"));
