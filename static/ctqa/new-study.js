// A curve's own box ticks all of its series.

for (const group of document.querySelectorAll("fieldset")) {
  const [all, ...boxes] = group.querySelectorAll("[type=checkbox]");
  const follow = () => {
    all.checked = boxes.every((box) => box.checked);
    all.indeterminate = !all.checked && boxes.some((box) => box.checked);
  };
  group.addEventListener("change", ({ target }) => {
    if (target === all) boxes.forEach((box) => (box.checked = all.checked));
    follow();
  });
  follow();
}
