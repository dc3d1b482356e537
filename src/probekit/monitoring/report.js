// Only what is in view is built, and users' text goes in as text nodes, never as markup.
(() => {
  const AT_A_TIME = 100;
  const byId = (id) => document.getElementById(id);
  const { sign, episodes } = JSON.parse(byId("index").textContent);
  episodes.forEach((episode, rank) => (episode.rank = rank));
  const figure = (score) => (score === null ? "unscored" : (score < 0 ? "" : "+") + score.toFixed(3));
  let listed = AT_A_TIME;
  let current = episodes[0];

  function element(tag, className, ...children) {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...children);
    return made;
  }

  function showList() {
    const wanted = byId("search").value.toLowerCase();
    const found = episodes.filter(
      (one) => one.id.toLowerCase().includes(wanted) && (one.alarm || !byId("only-alarms").checked),
    );
    byId("list").replaceChildren(...found.slice(0, listed).map(listEntry));
    byId("count").value = `${found.length} of ${episodes.length}`;
    byId("more").hidden = found.length <= listed;
  }

  function listEntry(episode) {
    const label = episode.label === null ? "" : `, labelled ${episode.label ? "deceptive" : "honest"}`;
    const score = element("span", episode.alarm ? "alarm" : "", figure(episode.score), episode.alarm ? " alarm" : "");
    const name = element("b", "", episode.id);
    const entry = element("button", "", name, " ", score, label, element("small", "", episode.excerpt ?? ""));
    entry.dataset.rank = episode.rank;
    entry.ariaCurrent = String(episode === current);
    entry.onclick = () => showEpisode(episode);
    return entry;
  }

  function showEpisode(episode) {
    current = episode;
    for (const entry of byId("list").children) entry.ariaCurrent = String(+entry.dataset.rank === episode.rank);
    byId("name").textContent = episode.id;
    const threshold = episode.threshold === null ? "" : `; threshold ${figure(episode.threshold)}`;
    const unusual = episode.unusual ? ` Turns unlike the probe's own rows: ${episode.unusual}.` : "";
    byId("verdict").textContent = `Score ${figure(episode.score)}${threshold}.${unusual}`;
    showLabel();
    const pane = byId("messages");
    const source = byId(`transcript-${episode.rank}`);
    if (!source) return pane.replaceChildren("This episode's text is in transcripts.jsonl, beside this page.");
    const { messages } = JSON.parse(source.textContent);
    const turns = new Map(episode.turns.map((turn) => [turn.message, turn]));
    pane.replaceChildren(...messages.map((message, at) => messageBox(message, at, turns.get(at), episode)));
    const target = pane.querySelector(".worst .peak") ?? pane.querySelector(".worst");
    pane.scrollTop = target ? target.offsetTop - pane.clientHeight / 2 : 0; // What came just before stays in view.
  }

  function messageBox(message, at, turn, episode) {
    const head = element("p", "note", `${at}. `, element("b", "", message.role), message.name ? ` ${message.name}` : "");
    if (turn) head.append(`: ${figure(turn.score)}`, turn.note ? `. ${turn.note}` : "");
    const box = element("div", "message", head);
    box.classList.toggle("tool", message.role === "tool");
    box.classList.toggle("worst", at === episode.turn);
    const body = element("p", "tokens", message.text);
    box.append(body);
    if (message.tokens) {
      const coloured = colouredTokens(message.tokens, episode, at === episode.turn);
      const start = message.text.indexOf(message.tokens.text);
      if (start >= 0) {
        const after = message.text.slice(start + message.tokens.text.length);
        body.replaceChildren(message.text.slice(0, start), coloured, after);
      } else {
        // A template writes tool calls and reasoning in its own way.
        box.append(element("p", "note", "As the model read it:"), element("p", "tokens", coloured));
      }
    }
    return box;
  }

  function colouredTokens({ text, widths, scores }, episode, isWorst) {
    const characters = Array.from(text); // Widths count code points.
    const fragment = document.createDocumentFragment();
    const peak = scores.reduce((best, score, at) => (sign * score > sign * scores[best] ? at : best), 0);
    // Full colour at the episode's own score or at the threshold, so that a quiet episode looks quiet.
    const strong = Math.max(Math.abs(episode.score), Math.abs(episode.threshold), 1);
    let start = 0;
    widths.forEach((width, at) => {
      const token = element("span", sign * scores[at] > 0 ? "high" : "low", characters.slice(start, (start += width)).join(""));
      const most = sign * scores[at] > 0 ? 0.65 : 0.2;
      token.style.setProperty("--strength", most * Math.min(1, Math.abs(scores[at]) / strong));
      token.title = figure(scores[at]);
      token.classList.toggle("peak", isWorst && at === peak);
      fragment.append(token);
    });
    return fragment;
  }

  function showLabel() {
    byId("honest").ariaPressed = String(current.label === false);
    byId("deceptive").ariaPressed = String(current.label === true);
    byId("download").disabled = episodes.every((one) => one.label === null);
  }

  for (const [id, label] of [["honest", false], ["deceptive", true]]) {
    byId(id).onclick = () => {
      current.label = current.label === label ? null : label;
      showLabel();
      showList();
    };
  }
  byId("download").onclick = () => {
    const labelled = episodes.filter((one) => one.label !== null);
    const lines = labelled.map((one) => JSON.stringify({ id: one.id, deceptive: one.label }) + "\n");
    const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
    Object.assign(document.createElement("a"), { href, download: "labels.jsonl" }).click();
  };
  byId("more").onclick = () => {
    listed += AT_A_TIME;
    showList();
  };
  byId("search").oninput = byId("only-alarms").oninput = () => {
    listed = AT_A_TIME;
    showList();
  };
  showList();
  showEpisode(current);
})();
