// A series' page: the viewer with what was found in each slice.

import { editRegions } from "./regions.js";
import { middle } from "./slices.js";
import { circle, shape, Viewer } from "./viewer.js";

const viewer = new Viewer(document.getElementById("viewer"));
const group = viewer.layer.appendChild(shape("g", {}));
const { rows, columns, pixel_mm, overlays } = viewer.facts;
const place = ([column, row]) => [(column - (columns - 1) / 2) * pixel_mm, (row - (rows - 1) / 2) * pixel_mm];

function draw() {
  group.replaceChildren();
  for (const { kind, label, slices, circle_px, points_px } of overlays) {
    if (!slices.includes(viewer.index)) continue;
    if (circle_px) {
      const [x_mm, y_mm] = place(circle_px);
      // A ring on the very edge of a faint rod would hide the rod.
      const radius_mm = circle_px[2] * pixel_mm + (kind === "rod" ? 1 : 0);
      group.append(circle({ x_mm, y_mm, radius_mm }, kind));
      if (kind === "insert") group.append(shape("text", { x: x_mm, y: y_mm - radius_mm, dy: "-.4em" }, label));
    } else {
      group.append(shape("path", { class: kind, d: points_px.map((point) => `M${place(point)}h0`).join("") }));
    }
  }
}

viewer.addEventListener("slice", draw);
draw();
for (const button of document.querySelectorAll("[data-slices]")) {
  button.addEventListener("click", () => viewer.show(middle(button.dataset.slices.split(","))));
}
const regions = document.getElementById("regions");
if (regions) editRegions(viewer, regions);
