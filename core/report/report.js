const form = document.querySelector(".filters");
if (form) {
  const findings = [...document.querySelectorAll(".finding")].map((element) => {
    const parts = element.querySelectorAll(".tags, h3, .place, .path, .reason, li");
    return { element, text: [...parts].map((part) => part.textContent).join(" ").toLowerCase() };
  });
  const apply = () => {
    const chosen = new FormData(form);
    const words = chosen.get("text").toLowerCase().split(/\s+/);
    const allows = (element, field) => !chosen.has(field) || chosen.getAll(field).includes(element.dataset[field]);
    for (const { element, text } of findings) {
      element.hidden = !(allows(element, "severity") && allows(element, "status") && words.every((word) => text.includes(word)));
    }
    document.getElementById("no-match").hidden = findings.some(({ element }) => !element.hidden);
  };
  form.addEventListener("input", apply);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.hidden = false;
}
