// Lists of slices as people type them: counted from 1, with ranges.

/** [0, 1, 2, 5] gives [[0, 2], [5, 5]]. */
export function runs(slices) {
  const found = [];
  for (const index of slices) {
    if (found.at(-1)?.[1] === index - 1) found.at(-1)[1] = index;
    else found.push([index, index]);
  }
  return found;
}

export const asText = (slices) => runs(slices).map(([a, b]) => (a === b ? a + 1 : `${a + 1}-${b + 1}`)).join(", ");

/** "1-3, 6" gives [0, 1, 2, 5]. Anything else gives null. */
function fromText(text, count) {
  const slices = new Set();
  for (const part of text.split(",")) {
    const [, first, last = first] = part.match(/^\s*(\d+)\s*(?:[-–]\s*(\d+)\s*)?$/) ?? [];
    if (!(first >= 1 && +first <= +last && last <= count)) return null;
    for (let number = +first; number <= last; number++) slices.add(number - 1);
  }
  return [...slices].sort((a, b) => a - b);
}

/** The slices in an input, or null, in which case the input says what is wrong. */
export function readSlices(input, count) {
  const slices = fromText(input.value, count);
  input.setCustomValidity(slices ? "" : `Give slices from 1 to ${count}, such as 3-9, 12.`);
  return slices;
}

export const middle = (slices) => Number(slices[slices.length >> 1]);

export const span = ([first, last]) => Array.from({ length: last - first + 1 }, (_, step) => first + step);
