const FIRST = 20;
const form = document.querySelector(".filters");
if (form) {
  const findings = [...document.querySelectorAll(".finding")].map((element) => {
    const parts = element.querySelectorAll(".tags, h3, .place, .path, .reason, li");
    return { element, text: [...parts].map((part) => part.textContent).join(" ").toLowerCase() };
  });
  const showAll = document.getElementById("show-all");
  const apply = (most) => {
    const chosen = new FormData(form);
    const words = chosen.get("text").toLowerCase().split(/\s+/);
    const allows = (element, field) => !chosen.get(field) || chosen.getAll(field).includes(element.dataset[field]);
    let matches = 0;
    for (const { element, text } of findings) {
      const fits = ["severity", "status", "check"].every((field) => allows(element, field)) && words.every((word) => text.includes(word));
      element.hidden = !fits || ++matches > most;
    }
    document.getElementById("no-match").hidden = matches > 0;
    showAll.hidden = matches <= most;
    showAll.textContent = `Show all ${matches}`;
  };
  form.addEventListener("input", () => apply(FIRST));
  form.addEventListener("submit", (event) => event.preventDefault());
  showAll.addEventListener("click", () => apply(Infinity));
  addEventListener("beforeprint", () => apply(Infinity));
  form.hidden = false;
  apply(document.getElementById(location.hash.slice(1))?.matches(".finding") ? Infinity : FIRST);
}
