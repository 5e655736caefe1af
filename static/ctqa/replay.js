// Steps a replay's charts through its updates, by slider or by itself.

const panel = document.getElementById("replay");
const frames = JSON.parse(document.getElementById("frames").textContent);
const [button, slider, words] = ["button", "input", "output"].map((tag) => panel.querySelector(tag));
let timer = null;

function show() {
  const frame = frames[slider.value];
  words.textContent = frame.words;
  panel.querySelectorAll(".chart").forEach((chart, index) => {
    const traces = frame.charts[index];
    const update = { x: traces.map((trace) => trace.x), y: traces.map((trace) => trace.y) };
    if (chart.data) Plotly.restyle(chart, update, [...traces.keys()]);
  });
}

function stop() {
  timer = clearInterval(timer);
  button.textContent = "Play";
}

function advance() {
  slider.value = slider.value === slider.max ? 0 : slider.valueAsNumber + 1;
  show();
  if (slider.value === slider.max) stop();
}

button.addEventListener("click", () => {
  if (timer) return stop();
  timer = setInterval(advance, 600);
  button.textContent = "Pause";
  advance();
});
slider.addEventListener("input", () => {
  stop();
  show();
});
