for (const section of document.querySelectorAll(".answers")) {
  const search = section.querySelector("input[type=search]");
  const onlyMarked = section.querySelector("input[type=checkbox]");
  const rows = [...section.querySelectorAll("tbody tr")];
  const update = () => {
    const wanted = search.value.toLowerCase();
    for (const row of rows) {
      row.hidden = (onlyMarked.checked && !("marked" in row.dataset)) || !row.textContent.toLowerCase().includes(wanted);
    }
    section.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
  };
  section.addEventListener("input", update);
  update();
}
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((one) => (one.open = true)));
