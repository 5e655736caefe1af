// Dragging an organ's range. It fills in that organ's form and sends it, as typing would.

const SHORTEST_MM = 5;
const view = document.querySelector(".along-z");

for (const lane of document.querySelectorAll(".along-z .lane")) {
  const form = document.getElementById(`range-${lane.dataset.organ}`);
  const bar = lane.querySelector(".range");
  const guide = view.querySelector(".guide");
  const topMm = Number(view.dataset.highMm);
  const pxPerMm = Number(view.dataset.pxPerMm);
  const withinLane = (px) => Math.min(Math.max(px, 0), lane.clientHeight);
  const zAt = (event) => topMm - withinLane(event.clientY - lane.getBoundingClientRect().top) / pxPerMm;
  let drag = null;

  function draw() {
    const [low, high] = [form.low_mm.valueAsNumber, form.high_mm.valueAsNumber];
    const [top, bottom] = [high, low].map((z) => withinLane((topMm - z) * pxPerMm));
    bar.hidden = guide.hidden = !(bottom > top);
    for (const { style } of [bar, guide]) Object.assign(style, { top: `${top}px`, height: `${bottom - top}px` });
    guide.style.setProperty("--organ", lane.style.getPropertyValue("--organ"));
  }

  function rangeAt(z) {
    const { grip, onBar, from, low, high } = drag;
    if (grip === "low_mm") return [Math.min(z, high - SHORTEST_MM), high];
    if (grip === "high_mm") return [low, Math.max(z, low + SHORTEST_MM)];
    return onBar ? [low + z - from, high + z - from] : [Math.min(from, z), Math.max(from, z)];
  }

  function cancel() {
    drag = null;
    form.reset();
    draw();
  }

  lane.addEventListener("pointerenter", draw);
  lane.addEventListener("pointerleave", () => { guide.hidden = true; });
  form.addEventListener("input", draw);
  form.addEventListener("focusout", () => { guide.hidden = true; });
  lane.addEventListener("pointercancel", cancel);
  lane.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    lane.setPointerCapture(event.pointerId);
    drag = {
      grip: event.target.dataset.end,
      onBar: event.target === bar,
      from: zAt(event),
      low: form.low_mm.valueAsNumber,
      high: form.high_mm.valueAsNumber,
    };
  });
  lane.addEventListener("pointermove", (event) => {
    // A click with an unsteady hand must not change a range.
    if (!drag || (!drag.moved && Math.abs(zAt(event) - drag.from) * pxPerMm < 3)) return;
    drag.moved = true;
    [form.low_mm.value, form.high_mm.value] = rangeAt(zAt(event)).map(Math.round);
    draw();
  });
  lane.addEventListener("pointerup", () => {
    const longEnough = form.high_mm.valueAsNumber - form.low_mm.valueAsNumber >= SHORTEST_MM;
    if (!drag?.moved || !longEnough) return cancel();
    drag = null;
    form.requestSubmit();
  });
}
