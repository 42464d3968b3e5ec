// Draws a `Stepper`. The user's text only ever becomes text nodes and titles, never markup.

const MOST_VARIABLES = 40;
const WIDEST_WITH_NUMBERS = 16; // columns of a shared array; a wider one shows its values as tooltips

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function button(label, title, action) {
  const made = Object.assign(element("button", "", label), { title, onclick: action });
  made.setAttribute("aria-label", title);
  return made;
}

// The variables of the function that step `now` is in, each with its values by lane and the step that assigned them.
function variablesAt(trace, now) {
  const frames = [];
  trace.steps.slice(0, now + 1).forEach((step, number) => {
    frames.length = step.depth + 1;
    if (frames[step.depth]?.name !== step.function) frames[step.depth] = { name: step.function, variables: new Map() };
    const { variables } = frames[step.depth];
    for (const [name, assigned] of step.values) {
      const earlier = number < trace.detailed ? variables.get(name)?.values : {};
      variables.set(name, { values: { ...earlier, ...assigned }, assigned, number });
    }
  });
  const all = [...frames.at(-1).variables];
  const latest = new Set([...all].sort((a, b) => b[1].number - a[1].number).slice(0, MOST_VARIABLES));
  return all.filter((each) => latest.has(each));
}

function lanesTable(trace, now) {
  const lanes = [...Array(trace.lanes).keys()];
  const look = (lane) => `${(trace.steps[now].active >>> lane) & 1 ? "" : "idle"} ${lane === trace.lane ? "own" : ""}`;
  const row = (heading, values, fresh) => {
    const cells = lanes.map((lane) => element("td", `${look(lane)} ${lane in fresh ? "fresh" : ""}`, values[lane] ?? ""));
    return element("tr", "", element("th", "", heading), ...cells);
  };
  const rows = variablesAt(trace, now).map(([name, { values, assigned, number }]) =>
    row(name, values, number === now ? assigned : {}),
  );
  return element("table", "", row("(lane)", lanes, {}), ...rows);
}

function sharedGrid(array, step, now) {
  const cells = Array.from({ length: array.size }, () => ({ parts: new Map(), since: -1 }));
  for (const [since, at, name, value] of array.stores) {
    if (since > now) break;
    cells[at].parts.set(name, value);
    cells[at].since = since;
  }
  const read = new Set(step.reads.filter(([name]) => name === array.array).map(([, at]) => at));
  const hasNumbers = array.columns <= WIDEST_WITH_NUMBERS;
  const boxes = cells.map(({ parts, since }, at) => {
    const state = since === now ? "fresh" : since < 0 ? "" : "set";
    const box = element("span", `${state} ${read.has(at) ? "read" : ""}`, hasNumbers ? [...parts.values()].join() : "");
    box.title = [...parts].map((part) => part.join(" = ")).join(", ") || "not written yet";
    return box;
  });
  const grid = element("div", hasNumbers ? "grid" : "grid small", ...boxes);
  grid.style.gridTemplateColumns = `repeat(${array.columns}, ${hasNumbers ? "58px" : "11px"})`;
  return element("div", "array", `__shared__ ${array.name}`, grid);
}

function stepper(trace) {
  const last = trace.steps.length - 1;
  const slider = Object.assign(element("input", ""), { type: "range", min: 0, max: last, value: 0 });
  slider.setAttribute("aria-label", "Step");
  const lines = trace.source.map(([place, code]) => element("div", "line", element("span", "place", place), code));
  const source = element("div", "source", ...lines);
  const [count, facts, lanes, shared, note] = ["count", "facts", "lanes", "shared", "note"].map((name) =>
    element("div", name),
  );

  function go(wanted) {
    const now = Math.max(0, Math.min(wanted, last));
    const step = trace.steps[now];
    const isDetailed = now < trace.detailed;
    slider.value = now;
    count.textContent = `step ${now + 1} of ${last + 1}`;
    lines.forEach((line, row) => line.classList.toggle("current", row === step.row));
    source.scrollTop = lines[step.row].offsetTop - source.clientHeight / 2;
    facts.textContent = `${step.function}, line ${trace.source[step.row][0]}: ${step.facts}`;
    lanes.replaceChildren(lanesTable(trace, now));
    const own = lanes.querySelector(".own");
    if (own.offsetLeft + own.offsetWidth > lanes.scrollLeft + lanes.clientWidth && !lanes.scrollLeft) {
      lanes.scrollLeft = own.offsetLeft - lanes.clientWidth / 2;
    }
    shared.replaceChildren(...(isDetailed ? trace.shared.map((array) => sharedGrid(array, step, now)) : []));
    note.textContent = [
      "The traced lane is outlined, lanes that skip the step are faded, and orange was just written.",
      isDetailed && trace.shared.length ? "In shared memory, a frame marks a read." : "",
      isDetailed && trace.shared.length ? "Other warps' writes appear at the next barrier." : "",
      isDetailed ? "" : `Other lanes and shared memory are kept for the first ${trace.detailed} steps only.`,
      trace.note,
    ].join(" ");
  }

  slider.oninput = () => go(slider.valueAsNumber);
  lines.forEach((line, row) => {
    line.title = "Go to the next step on this line";
    line.onclick = () => {
      const visits = trace.steps.flatMap((step, number) => (step.row === row ? [number] : []));
      if (visits.length) go(visits.find((number) => number > slider.valueAsNumber) ?? visits[0]);
    };
  });
  const back = button("◀", "Step back", () => go(slider.valueAsNumber - 1));
  const forward = button("▶", "Step forward", () => go(slider.valueAsNumber + 1));
  go(0);
  return element("div", "", element("div", "controls", back, slider, forward, count), source, facts, lanes, shared, note);
}

function render({ model, el }) {
  const traces = model.get("traces");
  const body = element("div", "", stepper(traces[0]));
  const choice = element("select", "", ...traces.map((trace) => element("option", "", trace.title)));
  choice.onchange = () => body.replaceChildren(stepper(traces[choice.selectedIndex]));
  const title = traces.length > 1 ? choice : element("b", "", traces[0].title);
  el.append(element("div", "cudamagic-stepper", title, body));
}

export default { render };
